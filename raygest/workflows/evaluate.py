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
    """Predicts and scores the videos of DATA with a MODEL, or those that are still missing."""
    started = time.time()
    display.stage("Checking the model and the data")
    with located(name) as (folder, version):
        model = Model.read(folder)
        dataset = read_dataset(data, model.recipe.camera, for_training=False)
        if not dataset.recordings:
            dataset.require_sound()
        _compare_gestures(name, model, dataset, display)
        with storage.reading(storage.join(folder, WEIGHTS)) as path:
            model_sha256 = storage.sha256(path)
        # The videos are not among the settings, so that mending or adding one costs only that one.
        settings = {
            "job": "evaluate",
            "model_sha256": model_sha256,
            "data": dataset.location,
            "recipe": model.recipe.model_dump(),
        }
        with claim(out, "evaluate", settings) as run, display.log_to(run.name):
            for file in (WEIGHTS, CARD):
                storage.copy(storage.join(folder, file), run.path("model", file))
            predicted = _predict_missing(run, model, dataset, display)
            display.stage("Scoring")
            exact_name = f"models:/{version.name}/{version.version}" if version else folder
            results = _pool(run, model, dataset, predicted, name=exact_name, started=started)
            display.results(results, run.location)
            _record(run, results, model, version, display)
    dataset.require_sound()


def _compare_gestures(name: str, model: Model, dataset: Dataset, display: Display) -> None:
    annotations = [each.annotation for each in dataset.recordings if each.annotation]
    places = [(gesture, name) for gesture in model.gestures] + list(label_places(annotations))
    clashes = list(case_clashes("label", places))
    if clashes:
        raise InputError(clashes[0])
    unknown = [gesture for gesture in dataset.gestures if gesture not in model.gestures]
    if not unknown:
        return
    if unknown == dataset.gestures:
        raise InputError(
            f"{dataset.location}: has none of the model's gestures, "
            f"which are {', '.join(model.gestures)}"
        )
    display.say(f"Note: the model does not know {', '.join(unknown)}, so it will miss them.")


@dataclass
class _VideoPredictor:
    """Predicts one video after another into the run folder, loading the model once."""

    run: RunFolder
    threads: int

    @cached_property
    def model(self) -> Model:
        torch.set_num_threads(self.threads)
        return Model.read(self.run.path("model"))

    def __call__(self, recording: Recording) -> None:
        model = self.model
        with recording.opened() as path:
            frames = decode(path, recording.video, model.recipe.decoder, self.threads)
            video = model.predict_frames(recording.verified(frames), model.recipe.modes)
        segments = model.segments(video, headline_mode(model.recipe.modes))
        spreadsheet = self.run.path("segments", f"{recording.name.lstrip('/')}.csv")
        storage.write_bytes(spreadsheet, as_spreadsheet(segments).encode())
        predictions = model.predictions(recording.name, video.outputs, video.frames, video.seconds)
        storage.write_table(self.run.path("videos", _file_name(recording)), predictions)


def _predict_missing(
    run: RunFolder, model: Model, dataset: Dataset, display: Display
) -> list[Recording]:
    """The recordings that have predictions in the end. The others' faults join the problems."""
    finished = storage.list_files(run.path("videos"))
    missing = [each for each in dataset.recordings if _file_name(each) not in finished]
    missing.sort(key=lambda recording: -recording.frames)
    earlier = len(dataset.recordings) - len(missing)
    display.say(f"Predicting {len(missing)} videos; {earlier} were done earlier.")
    if not missing:
        return dataset.recordings
    failed = set()
    display.stage("Starting Ray")
    with connected():
        # Predicting takes about as much memory as a training step on four snippets.
        as_large = model.recipe.model_copy(update={"batch_size": 4})
        actors = placement_for(
            [as_large] * len(missing), missing, workers=1, root=run.location, display=display
        )
        display.stage("Predicting", sum(recording.frames for recording in missing))
        predictor = _VideoPredictor(run, actors.cpus)
        for recording, outcome in map_videos(predictor, missing, actors=actors):
            display.progress(recording.frames, recording.name)
            if isinstance(outcome, InputError):
                failed.add(recording.name)
                dataset.problems.append(str(outcome))
            elif isinstance(outcome, RaygestError):
                raise outcome
    return [recording for recording in dataset.recordings if recording.name not in failed]


def _pool(
    run: RunFolder,
    model: Model,
    dataset: Dataset,
    predicted: Sequence[Recording],
    *,
    name: str,
    started: float,
) -> dict[str, Any]:
    """Scores the videos, writes the run's results and report, and returns the results."""
    annotated = [recording for recording in predicted if recording.annotation]
    seen = [recording for recording in annotated if model.provenance.trained_on(recording)]
    unseen = [recording for recording in annotated if not model.provenance.trained_on(recording)]
    predictions = _with_truth(run, unseen)
    scores = score_sequences(predictions)
    seen_scores = score_sequences(_with_truth(run, seen))
    users = dict.fromkeys(recording.user for recording in unseen)
    results = {
        "summary": summary_of(scores, [model.recipe]),
        "selection_score": any(map(model.provenance.was_chosen_on, unseen)),
        "synthetic": is_synthetic(dataset),
        "model": name,
        "data": dataset.location,
        "wall_seconds": time.time() - started,
        "folds": [{"user": user, "repeat": 0, "model": "model"} for user in users],
        "videos": scores,
        "trained_on": {"summary": summary_of(seen_scores, [model.recipe]), "videos": seen_scores},
        "unannotated": [recording.name for recording in predicted if not recording.annotation],
        "problems": dataset.problems,
        "hashes": {recording.name: recording.hashes() for recording in predicted},
    }
    return run.write_results(results, predictions)


def _with_truth(run: RunFolder, recordings: Sequence[Recording]) -> pa.Table:
    tables = [SCHEMA.empty_table()]
    for recording in recordings:
        unscored = storage.read_table(run.path("videos", _file_name(recording)))
        tables.append(with_truth(unscored, {recording.name: recording}, repeat=0))
    return pa.concat_tables(tables)


def _record(
    run: RunFolder, results: dict[str, Any], model: Model, version: Any, display: Display
) -> None:
    """Writes the MLflow run. Other videos or labels are another evaluation, so get another run."""
    tags = {"job": "evaluate", "data": results["data"], "folder": run.location}
    if version:
        tags["model"] = results["model"]
    identity = json.dumps([run.key, tags, results["hashes"], results["problems"]])
    key = hashlib.sha256(identity.encode()).hexdigest()
    recorder = Recorder(key, run.name, model.recipe.params(), tags)
    with recorder, recorder.finishing(display.say):
        if version:
            registry.link_evaluation(version, recorder.parent())
        run.record(recorder.parent(), results, "FAILED" if results["problems"] else "FINISHED")


def _file_name(recording: Recording) -> str:
    return f"{storage.safe_name(recording.name)}-{recording.sha256[:16]}.parquet"
