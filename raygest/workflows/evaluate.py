"""Batch evaluation: a pool of model actors goes through any number of videos."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import torch

from raygest import storage
from raygest.data.dataset import Dataset, Recording, case_clashes, label_places, read_dataset
from raygest.data.video import decode
from raygest.distributed.cluster import connected
from raygest.distributed.data import map_videos
from raygest.errors import InputError, RaygestError
from raygest.inference.model import CARD, WEIGHTS, Model
from raygest.inference.writers import as_spreadsheet
from raygest.metrics.scores import headline_mode
from raygest.metrics.tables import SCHEMA, score_sequences
from raygest.runs.display import Display
from raygest.runs.folder import RunFolder, claim
from raygest.runs.folds import placement_for
from raygest.runs.inputs import is_synthetic
from raygest.runs.models import located
from raygest.runs.scoring import summary_of, with_truth
from raygest.tracking import registry
from raygest.tracking.recorder import Recorder


def evaluate(name: str, data: str, out: str | None, display: Display) -> None:
    started = time.time()
    display.stage("Checking the model and the data")
    with located(name) as (folder, version):
        model = Model.read(folder)
        dataset = read_dataset(data, model.recipe.camera, for_training=False)
        if not dataset.recordings:
            dataset.require_sound()
        _compare_gestures(name, model, dataset, display)
        name = f"models:/{version.name}/{version.version}" if version else folder
        with storage.reading(storage.join(folder, WEIGHTS)) as path:
            settings = {
                "job": "evaluate",
                "model_sha256": storage.sha256(path),
                "data": dataset.location,
            }
        # The videos are not among the settings, so that mending or adding one costs only that one.
        with (
            claim(out, "evaluate", settings | {"recipe": model.recipe.model_dump()}) as run,
            display.log_to(run.name),
        ):
            for file in (WEIGHTS, CARD):
                storage.copy(storage.join(folder, file), run.path("model", file))
            done = _predict_missing(run, model, dataset, display)
            display.stage("Scoring")
            results = _pool(run, name, model, dataset, done, started)
            display.results(results, run.location)
            _record(run, results, model, version, display)
    dataset.require_sound()


def _compare_gestures(name: str, model: Model, dataset: Dataset, display: Display) -> None:
    annotations = (recording.annotation for recording in dataset.recordings if recording.annotation)
    for clash in case_clashes(
        "label", [*((gesture, name) for gesture in model.gestures), *label_places(annotations)]
    ):
        raise InputError(clash)
    unknown = [gesture for gesture in dataset.gestures if gesture not in model.gestures]
    if unknown and unknown == dataset.gestures:
        raise InputError(
            f"{dataset.location}: has none of the model's gestures, which are {', '.join(model.gestures)}"
        )
    if unknown:
        display.say(f"Note: the model does not know {', '.join(unknown)}, so it will miss them.")


@dataclass
class VideoWorker:
    """Predicts one video after another into the run folder, loading the model once."""

    run: RunFolder
    threads: int

    @cached_property
    def model(self) -> Model:
        torch.set_num_threads(self.threads)
        return Model.read(self.run.path("model"))

    def __call__(self, recording: Recording) -> None:
        model, recipe = self.model, self.model.recipe
        with recording.opened() as path:
            frames = recording.verified(decode(path, recording.video, recipe.decoder, self.threads))
            reading = model.read_video(frames, recipe.modes)
        segments = as_spreadsheet(model.segments(reading, headline_mode(recipe.modes)))
        storage.write_bytes(
            self.run.path("segments", f"{recording.name.lstrip('/')}.csv"), segments.encode()
        )
        labels = model.labels(recording.name, reading.outputs, reading.frames, reading.seconds)
        storage.write_table(self.run.path("videos", _file_name(recording)), labels)


def _predict_missing(
    run: RunFolder, model: Model, dataset: Dataset, display: Display
) -> list[Recording]:
    """The recordings that have predictions in the end. Why the others have none joins the dataset's problems."""
    finished = storage.list_files(run.path("videos"))
    missing = sorted(
        (r for r in dataset.recordings if _file_name(r) not in finished), key=lambda r: -r.frames
    )
    display.say(
        f"Predicting {len(missing)} videos; {len(dataset.recordings) - len(missing)} were done earlier."
    )
    failed = set()
    if missing:
        display.stage("Starting Ray")
        with connected():
            like = model.recipe.model_copy(
                update={"batch_size": 4}
            )  # Predicting takes about as much memory.
            actors = placement_for([like] * len(missing), missing, 1, run.location, display)
            display.stage("Predicting", sum(recording.frames for recording in missing))
            for recording, outcome in map_videos(
                VideoWorker(run, actors.cpus), missing, actors=actors
            ):
                display.progress(recording.frames, recording.name)
                if isinstance(outcome, InputError):
                    failed.add(recording.name)
                    dataset.problems.append(str(outcome))
                elif isinstance(outcome, RaygestError):
                    raise outcome
    return [recording for recording in dataset.recordings if recording.name not in failed]


def _pool(
    run: RunFolder,
    name: str,
    model: Model,
    dataset: Dataset,
    done: Sequence[Recording],
    started: float,
) -> dict[str, Any]:
    def scored(recordings: Sequence[Recording]) -> pa.Table:
        tables = (
            with_truth(storage.read_table(run.path("videos", _file_name(r))), {r.name: r}, 0)
            for r in recordings
        )
        return pa.concat_tables([SCHEMA.empty_table(), *tables])

    annotated = [recording for recording in done if recording.annotation]
    new = [recording for recording in annotated if not model.provenance.trained_on(recording)]
    predictions = scored(new)
    entries, seen = (
        score_sequences(predictions),
        score_sequences(scored(list(filter(model.provenance.trained_on, annotated)))),
    )
    results = {
        "summary": summary_of(entries, [model.recipe]),
        "selection_score": any(map(model.provenance.was_chosen_on, new)),
        "synthetic": is_synthetic(dataset),
        "model": name,
        "data": dataset.location,
        "wall_seconds": time.time() - started,
        "folds": [
            {"user": user, "repeat": 0, "model": "model"}
            for user in dict.fromkeys(r.user for r in new)
        ],
        "videos": entries,
        "trained_on": {"summary": summary_of(seen, [model.recipe]), "videos": seen},
        "unannotated": [recording.name for recording in done if not recording.annotation],
        "problems": dataset.problems,
        "hashes": {recording.name: recording.hashes() for recording in done},
    }
    return run.write_results(results, predictions)


def _record(
    run: RunFolder, results: dict[str, Any], model: Model, version: Any, display: Display
) -> None:
    """Other videos or labels are another evaluation, so they get another MLflow run."""
    tags = {"job": "evaluate", "data": results["data"], "folder": run.location}
    if version:
        tags |= {"model": results["model"]}
    key = hashlib.sha256(
        json.dumps([run.key, tags, results["hashes"], results["problems"]]).encode()
    ).hexdigest()
    with (
        Recorder(key, run.name, model.recipe.params(), tags) as recorder,
        recorder.finishing(display.say),
    ):
        if version:
            registry.link_evaluation(version, recorder.parent())
        run.record(recorder.parent(), results, "FAILED" if results["problems"] else "FINISHED")


def _file_name(recording: Recording) -> str:
    return f"{storage.safe_name(recording.name)}-{recording.sha256[:16]}.parquet"
