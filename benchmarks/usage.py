"""The commands that users run on trained models and on files, on small and large inputs."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import av
import numpy as np

from benchmarks.bench import Bench, Row, seconds_for
from benchmarks.jobs import looped_videos, raygest
from benchmarks.networks import UNTRAINED_HMM
from benchmarks.stock import CLASSES
from raygest import storage
from raygest.config import Recipe
from raygest.data.encoding import write_timed
from raygest.data.video import decode
from raygest.decoding.modes import temporal_models
from raygest.decoding.sequence_models import SequenceModels
from raygest.inference.model import Model
from raygest.inference.model_folder import write_model
from raygest.inference.predictor import Predictor
from raygest.models.temporal import TemporalModel
from raygest.models.weights import new_network
from tests.support.runs import write_run

GESTURES = [f"G{number}" for number in range(CLASSES)]


def prediction(bench: Bench) -> Iterator[Row]:
    """Commands start cold. A ratio is to bare decoding or to the bare network, the slower one."""
    recipe = bench.recipe.updated({"modes": [bench.recipe.default_mode]})
    frames = bench.frames(512 if bench.hardware.is_gpu else 64)
    model = _untrained_model(recipe, frames)
    folder = str(bench.scratch / "model")
    write_model(model, folder)

    def network_seconds(batch: int | None) -> float:
        """For a second of video."""
        predictor = Predictor(model.network, recipe, model.hardware, batch)
        return bench.time(partial(predictor.whole, frames)) / len(frames) * recipe.fps

    for length in (10, 60 * bench.minutes):
        data = looped_videos(bench, f"{length} s", count=1, seconds=length)
        video = data / "0.avi"
        decoding = seconds_for(partial(bare_decoding, video))
        yield Row(f"bare decoding, {length:g} s of video", decoding, "s")
        uses = {
            "predict": (partial(raygest, bench, "predict", folder, video), None),
            "model.predict": (partial(model.predict, video), None),
            "evaluate": (partial(raygest, bench, "evaluate", folder, data), None),
            "stream": (partial(_stream, model, video), 1),
        }
        for what, (use, batch) in uses.items():
            # A machine's speed drifts, so the network is timed before and after.
            before = network_seconds(batch)
            spent = seconds_for(use)
            network = length * (before + network_seconds(batch)) / 2
            slower = "decoding" if decoding > network else "the network"
            bare = max(decoding, network)
            ratio = f"{spent / bare:.2f}x the {bare:,.2f} s of {slower}"
            yield Row(f"{what}, {length:g} s of video", spent, "s", ratio)


def files(bench: Bench) -> Iterator[Row]:
    """Videos of two minutes with ten gestures."""
    for count in (40, 400):
        data = looped_videos(bench, f"{count} videos", count=count, seconds=120)
        labels = bench.scratch / f"{count} labels"
        labels.mkdir()
        for number in range(count):
            each_frame = np.repeat(np.roll(GESTURES * 3, number), 120)
            (labels / f"{number}.txt").write_text("\n".join(each_frame))
        run = bench.scratch / f"{count} run"
        write_run(run, {f"video {number}": str(number % 8) for number in range(count)}, GESTURES)
        commands = {
            "check": ["check", data],
            "check again": ["check", data],
            "score": ["score", labels, labels],
            "report": ["report", run],
        }
        for what, command in commands.items():
            yield Row(f"{what}, {count} videos", raygest(bench, *command).seconds, "s")
        yield Row(f"report.html, {count} videos", (run / "report.html").stat().st_size / 1e6, "MB")
        shutil.rmtree(data)


def listing(bench: Bench) -> Iterator[Row]:
    """`check` of tiny videos, put below the S3 prefix in RAYGEST_BENCHMARK_S3 for the time."""
    prefix = f"{os.environ['RAYGEST_BENCHMARK_S3'].rstrip('/')}/{bench.scratch.name}"

    def upload(number: int) -> None:
        noise = np.random.default_rng(number).integers(256, size=(16, 16, 3), dtype=np.uint8)
        with storage.writing(f"{prefix}/{number}.mp4") as path:
            write_timed(path, [(frame / 5, noise) for frame in range(5)], fps=5)

    try:
        storage.write_bytes(f"{prefix}/labels.txt", b"1 5 G1")
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(upload, range(10_000)))
        for count in (1000, 10_000):
            rows = [f"{number}.mp4,labels.txt,{number % 8}" for number in range(count)]
            manifest = "\n".join(["video,annotation,user", *rows])
            storage.write_bytes(f"{prefix}/manifest.csv", manifest.encode())
            seconds = raygest(bench, "check", prefix).seconds
            yield Row(f"check, {count:,} videos on S3", seconds, "s")
    finally:
        storage.remove(prefix)


def _untrained_model(recipe: Recipe, frames: np.ndarray) -> Model:
    model = Model(recipe, GESTURES, new_network(recipe, CLASSES), SequenceModels(UNTRAINED_HMM))
    outputs = Predictor(model.network, recipe, model.hardware).whole(frames[:1])
    for name in temporal_models(recipe):
        temporal = TemporalModel(name, outputs.features.shape[1], CLASSES)
        model.sequence_models.temporal[name] = temporal.eval()
    return model


def bare_decoding(video: Path) -> None:
    """PyAV at its fastest: on all cores, and with nothing done to the frames."""
    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def _stream(model: Model, video: Path) -> None:
    stream = model.stream()
    for frame in decode(video, video.name):
        stream.push(frame.picture, frame.seconds)
    stream.finish()
