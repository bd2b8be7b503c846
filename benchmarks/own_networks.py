"""The networks that users bring, through the command and through Python, against bare PyTorch."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

import raygest as api
from benchmarks.bench import Bench, Row, seconds_for
from benchmarks.jobs import looped_videos, raygest
from benchmarks.usage import bare_decoding
from raygest.config import Recipe, load_recipe
from raygest.data.inspection import inspect
from raygest.decoding.modes import temporal_models
from raygest.inference.model import Model
from raygest.models.temporal import OnWindows, temporal_design
from raygest.models.weights import new_network
from tests.support.own_modules import EXAMPLE

VIDEOS = 4
SECONDS = 150
CHANNELS = 2048
KINDS = {
    "own module": ("light", {"network": "my_models:MotionNet", "features": "none"}),
    "timm": ("timm", {"features": "none", "epochs": 2}),
    "timm, frozen": ("timm", {"features": "none", "frozen": True}),
    "features": ("features", {}),
}


def own_networks(bench: Bench) -> Iterator[Row]:
    """`train` from a cold start on four videos of 150 s, then prediction of 10 s and a long video.

    A ratio is to bare decoding plus the networks' own steps and passes, in eager PyTorch.
    """
    data = _with_features(looped_videos(bench, "own", count=VIDEOS, seconds=SECONDS))
    lengths = (10, 60 * bench.minutes)
    clips = [_with_features(looped_videos(bench, f"own {s}", count=1, seconds=s)) for s in lengths]
    (bench.scratch / "my_models.py").write_text(EXAMPLE)
    home = bench.scratch / "home"
    variables = {"RAYGEST_HOME": str(home), "RAYGEST_ALLOW_CODE": "my_models"}
    with patch.dict(os.environ, variables), chdir(bench.scratch):
        for kind, (name, keys) in KINDS.items():
            settings = [f"{key}={value}" for key, value in keys.items()]
            options = ["--split=2:1:1", f"--recipe={name}", *(f"--set={s}" for s in settings)]
            shutil.rmtree(home, ignore_errors=True)
            command = raygest(bench, "train", data, *options).seconds
            shutil.rmtree(home)
            from_python = partial(api.train, data, split="2:1:1", recipe=name, settings=keys)
            python = seconds_for(from_python)
            run = from_python()
            model = run.model()
            bare = _bare_training(bench, load_recipe(name, settings), model, data / "0.avi")
            yield _row(f"{kind}: raygest train", command, bare)
            yield _row(f"{kind}: raygest.train", python, bare)
            for seconds, clip in zip(lengths, clips, strict=True):
                file = clip / ("0.avi" if model.recipe.reads_video else "0.npy")
                bare = _bare_prediction(bench, model, file, seconds)
                command = raygest(bench, "predict", f"{run.folder}/final/model", file).seconds
                yield _row(f"{kind}: raygest predict, {seconds:g} s", command, bare)
                python = seconds_for(partial(model.outputs, file))
                yield _row(f"{kind}: model.outputs, {seconds:g} s", python, bare)


def _row(what: str, seconds: float, bare: float) -> Row:
    return Row(what, seconds, "s", f"{seconds / bare:.2f}x the bare {bare:.3g} s")


def _with_features(folder: Path) -> Path:
    header, *rows = (folder / "manifest.csv").read_text().splitlines()
    for number in range(len(rows)):
        frames = inspect(str(folder / f"{number}.avi"), "pyav").frames
        values = np.random.default_rng(number).random((frames, CHANNELS), np.float32)
        np.save(folder / f"{number}.npy", values)
        rows[number] += f",{number}.npy"
    (folder / "manifest.csv").write_text("\n".join([f"{header},features", *rows]))
    return folder


def _bare_training(bench: Bench, recipe: Recipe, model: Model, video: Path) -> float:
    recipe = recipe.scaled_to(2 * SECONDS)
    seconds = 0.0
    if recipe.reads_video:
        seconds += VIDEOS * seconds_for(partial(bare_decoding, video))
        passes = VIDEOS + 4 * recipe.trains_network  # Two training videos are seen three times.
        seconds += passes * SECONDS * recipe.fps * _pass_seconds(bench, recipe)
    if recipe.trains_network:
        seconds += recipe.steps * _step_seconds(bench, new_network(recipe, 2), _snippets(recipe))
    for name in temporal_models(recipe):
        design = temporal_design(name)
        assert isinstance(design.training, OnWindows)
        channels = len(model.sequence_models.temporal[name].mean)
        windows = torch.randn(design.training.windows_per_step, channels, design.training.frames)
        steps = math.ceil(design.training.steps * recipe.temporal_effort)
        seconds += steps * _step_seconds(bench, design.build(channels, 2), windows)
    return seconds


def _bare_prediction(bench: Bench, model: Model, file: Path, seconds: float) -> float:
    frames = round(seconds * model.recipe.fps)
    temporal = model.sequence_models.temporal["dilated_causal"]
    with torch.no_grad():
        bare = bench.time(partial(temporal.network, torch.randn(1, len(temporal.mean), frames)))
    if not model.recipe.reads_video:
        return bare + seconds_for(partial(np.load, file))
    decoding = seconds_for(partial(bare_decoding, file))
    return bare + decoding + frames * _pass_seconds(bench, model.recipe)


def _snippets(recipe: Recipe) -> Tensor:
    frames = len(new_network(recipe, 2).frame_offsets)
    return torch.randn(recipe.batch_size, 3, frames, recipe.size, recipe.size)


@torch.no_grad()
def _pass_seconds(bench: Bench, recipe: Recipe) -> float:
    network = new_network(recipe, 2).eval().to(bench.hardware.device)
    return (
        bench.time(partial(network, _snippets(recipe).to(bench.hardware.device)))
        / recipe.batch_size
    )


def _step_seconds(bench: Bench, network: nn.Module, batch: Tensor) -> float:
    network.to(bench.hardware.device).train()
    batch = batch.to(bench.hardware.device)
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)

    def step() -> None:
        optimiser.zero_grad()
        network(batch).square().mean().backward()
        optimiser.step()

    return bench.time(step)
