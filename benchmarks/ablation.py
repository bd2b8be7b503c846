"""Shows what each part of an ensemble adds, from the saved features of finished `louo` runs.

Nothing is trained again. With several runs, each score is the mean over them all.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas
import torch

import raygest
from raygest import storage
from raygest.config import Recipe
from raygest.decoding.decoder import Outputs
from raygest.decoding.modes import Labeller, Route
from raygest.inference.model import Model
from raygest.metrics.scores import Scores, mean_scores, score
from raygest.models.temporal import TemporalModel
from raygest.storage.tensors import read_tensors

METRICS = ("accuracy", "edit", "f1_10")
WITH_HMM = ("causal", "lag", "offline")
PLAIN_OFFLINE = {"offline_evidence": 1, "offline_ending": False}
PLAIN_CAUSAL = PLAIN_OFFLINE | {"causal_hmm_weight": 1, "causal_caution": 0}
PLAIN_HMM = PLAIN_CAUSAL | {"hmm_balance": 0}


class Variant(NamedTuple):
    """A model with some of its parts."""

    title: str
    member: int | None
    """The one network that it keeps, if not all."""
    keys: Mapping[str, Any]
    modes: tuple[str, ...] = WITH_HMM
    """From the shortest look-ahead on."""


STEPS = (
    Variant("The first network alone", 0, {"temporal": "none"}, ("snippet",)),
    Variant("+ its temporal models", 0, {}, ("snippet", "window")),
    Variant("+ the HMM", 0, PLAIN_HMM),
    Variant("+ the other networks", None, PLAIN_HMM),
    Variant("+ `hmm_balance`", None, PLAIN_CAUSAL),
    Variant("+ `causal_hmm_weight`, `causal_caution`", None, PLAIN_OFFLINE),
    Variant("+ `offline_ending`", None, {"offline_evidence": 1}),
    Variant("+ `offline_evidence`", None, {}),
)


def main() -> None:
    """Prints accuracy / edit / F1@10 of each variant, as a Markdown table."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ablation", description=__doc__)
    parser.add_argument("runs", nargs="+", help="run folders of a recipe such as best_cpu")
    rows = ablation(parser.parse_args().runs)
    print("| | No look-ahead | 3 s | Whole video |\n| --- | --- | --- | --- |")
    for title, by_mode in rows.items():
        cells = [""] * len(WITH_HMM)
        for column, means in enumerate(by_mode.values()):
            cells[column] = " / ".join(f"{means[metric]:.1f}" for metric in METRICS)
        print(f"| {title} | {' | '.join(cells)} |")


def ablation(folders: Sequence[str]) -> dict[str, dict[str, Scores]]:
    """The mean scores of each variant, by its title and then by mode."""
    scores: dict[str, dict[str, list[Scores]]] = defaultdict(lambda: defaultdict(list))
    for folder in folders:
        for model, outputs, truth in _held_out_videos(folder):
            for variant in _variants(model.recipe):
                for mode, labels in _labels(model, outputs, variant):
                    scores[variant.title][mode].append(score(truth, labels[truth.index]))
    return {
        title: {mode: mean_scores(of_videos) for mode, of_videos in by_mode.items()}
        for title, by_mode in scores.items()
    }


def _variants(recipe: Recipe) -> Iterator[Variant]:
    """The steps up to the whole model, and then that with only one of its networks."""
    yield from STEPS
    for number, member in enumerate(recipe.members()):
        yield Variant(f"That with only network {number + 1}, `{member.network}`", number, {})


def _held_out_videos(folder: str) -> Iterator[tuple[Model, Outputs, pandas.Series]]:
    """Each video's model and outputs, and its true labels by their rows in the outputs."""
    run = raygest.open_run(folder)
    recipe = Recipe.from_stored(run.results["settings"]["recipe"], folder)
    if not recipe.ensemble or recipe.temporal != "dilated" or recipe.reads_feature_files:
        sys.exit(f"{folder}: needs an ensemble with temporal=dilated, and no feature files")
    scored = run.predictions[run.predictions["mode"] == "lag"]
    for fold in run.results["folds"]:
        model = run.model(fold["user"], fold["repeat"])
        saved = read_tensors(storage.join(run.folder, fold["model"], "../outputs.safetensors"))
        for (video, repeat), rows in scored.groupby(["video", "repeat"]):
            if repeat != fold["repeat"] or f"{video}/features" not in saved:
                continue
            seconds = run.probabilities(video, "lag", repeat).index
            row_at = pandas.Series(range(len(seconds)), seconds)
            truth = pandas.Series(rows["truth"].to_numpy(), row_at.loc[rows["seconds"]].to_numpy())
            probabilities = saved[f"{video}/probabilities"].numpy()
            yield model, Outputs(probabilities, saved[f"{video}/features"].numpy()), truth


def _labels(model: Model, outputs: Outputs, variant: Variant) -> Iterator[tuple[str, np.ndarray]]:
    """Each of a variant's modes, with its labels for one video."""
    if variant.member is not None:
        model, outputs = _member_alone(model, outputs, variant.member)
    recipe = model.recipe.updated(variant.keys)
    for mode in variant.modes:
        labeller = Labeller(Route.of(mode, recipe), model.sequence_models)
        yield mode, np.array(model.gestures)[labeller.whole(outputs).classes]


@torch.no_grad()
def _member_alone(model: Model, outputs: Outputs, number: int) -> tuple[Model, Outputs]:
    """One network of an ensemble with its own temporal models, and its outputs."""
    temporal = {}
    for name, joint in model.sequence_models.temporal.items():
        widths = joint.network.get_buffer("widths").tolist()
        channels = slice(sum(widths[:number]), sum(widths[: number + 1]))
        alone = TemporalModel(name, widths[number], joint.gestures).eval()
        alone.network = joint.network.get_submodule(f"members.{number}")
        alone.mean = joint.mean[channels]
        alone.deviation = joint.deviation[channels]
        temporal[name] = alone
    network: Any = model.network.get_submodule(f"members.{number}")
    features = outputs.features[:, channels]
    logits = network.classify(torch.tensor(features, dtype=torch.float32))
    member = replace(
        model,
        recipe=model.recipe.members()[number],
        network=network,
        sequence_models=replace(model.sequence_models, temporal=temporal),
    )
    return member, Outputs(logits.softmax(1).numpy(), features)


if __name__ == "__main__":
    main()
