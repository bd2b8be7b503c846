"""Batch evaluation: a pool of model actors goes through any number of videos."""

import hashlib
import json
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

import pyarrow as pa
import torch

from raygest import storage
from raygest.data.dataset import Dataset, read_dataset
from raygest.data.names import loosely, spelling_clashes
from raygest.data.recording import Recording
from raygest.data.video import decode
from raygest.errors import InputError, RaygestError
from raygest.inference.model import Model, joined_with
from raygest.inference.model_folder import CARD, WEIGHTS, read_model
from raygest.inference.writers import as_spreadsheet
from raygest.metrics.scores import headline_mode
from raygest.metrics.tables import score_sequences
from raygest.own_code import source_sha256
from raygest.report import table_formats, tables
from raygest.runs.calibration import as_predicted, reliabilities
from raygest.runs.display import Display
from raygest.runs.evaluated import EvaluatedVideos
from raygest.runs.folder import TO_CORRECT, RunFolder, claim
from raygest.runs.inputs import is_synthetic
from raygest.runs.models import located
from raygest.runs.placing import actors_for
from raygest.runs.scoring import mostly_unfamiliar, summary_of, with_truth
from raygest.text import counted
from raygest.tracking import registry
from raygest.tracking.recorder import Recorder


def evaluate(
    name: str,
    data: str,
    out: str | None,
    display: Display,
    *,
    fresh: bool = False,
    allow_code: Collection[str] = (),
) -> None:
    """Predicts and scores the videos of DATA with a MODEL, or those that are still missing."""
    started = time.time()
    display.stage("Checking the model and the data", total=1)
    with located(name) as (folder, version):
        model = read_model(folder, allow_code, name)
        dataset = read_dataset(
            data,
            model.recipe.camera,
            model.recipe.decoder,
            for_training=False,
            features=model.feature_use,
            progress=lambda done, total: display.progress(done / total),
        )
        if not dataset.recordings:
            dataset.require_sound()
        if model.recipe.reads_video and not all(each.has_video for each in dataset.recordings):
            raise InputError(f"{data}: lacks videos, which {name} needs")
        for note in dataset.notes:
            display.note(note)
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
        if model.recipe.own_classes:
            settings["code_sha256"] = source_sha256(model.recipe.own_classes)
        claimed = claim(out, "evaluate", settings, fresh=fresh, say=display.say)
        with claimed as run, display.log_to(run.name):
            for file in (WEIGHTS, CARD):
                storage.copy(storage.join(folder, file), run.path("model", file))
            videos = EvaluatedVideos(run, model.gestures, model.confidence.temperatures)
            predicted = _predict_missing(videos, model, dataset, display)
            display.stage("Scoring")
            videos.show_segments(predicted, display)
            exact_name = f"models:/{version.name}/{version.version}" if version else folder
            results = _pool(videos, model, dataset, predicted, name=exact_name, started=started)
            display.results(results, run.location)
            _record(run, results, model, version, display)
    dataset.require_sound()


def _compare_gestures(name: str, model: Model, dataset: Dataset, display: Display) -> None:
    spellings = {loosely(gesture): gesture for gesture in model.gestures}
    for label, place in dataset.label_places():
        if label not in model.gestures and loosely(label) in spellings:
            places = [(spellings[loosely(label)], name), (label, place)]
            raise InputError(next(spelling_clashes("label", places)))
    unknown = [gesture for gesture in dataset.gestures if gesture not in model.gestures]
    if not unknown:
        return
    if unknown == dataset.gestures:
        raise InputError(
            f"{dataset.location}: has none of the model's gestures, "
            f"which are {', '.join(model.gestures)}"
        )
    display.note(f"the model does not know {', '.join(unknown)}, so it will miss them.")


@dataclass
class _VideoPredictor:
    """Predicts one video after another into the run folder, loading the model once."""

    videos: EvaluatedVideos
    threads: int
    allow_code: Collection[str]

    @cached_property
    def model(self) -> Model:
        torch.set_num_threads(self.threads)
        return read_model(self.videos.run.path("model"), self.allow_code)

    def __call__(self, recording: Recording) -> dict[str, int]:
        model = self.model
        modes = model.recipe.modes
        if recording.features and not model.recipe.reads_video:
            video, timeline = model.read_features(recording.features)
        else:
            with recording.opened() as path:
                frames = decode(path, recording.video, model.recipe.decoder, self.threads)
                video, timeline = model.predict_frames(frames, modes)
            if recording.features:
                video = joined_with(video, recording.features)
        segments = model.segments(video, timeline, headline_mode(modes))
        storage.write_bytes(self.videos.segments(recording), as_spreadsheet(segments).encode())
        predictions = model.predictions(recording.name, video, modes)
        storage.write_table(self.videos.predictions(recording), predictions)
        return {"frames": video.outputs.frames}


def _predict_missing(
    videos: EvaluatedVideos, model: Model, dataset: Dataset, display: Display
) -> list[Recording]:
    """The recordings that have predictions in the end. The others' faults join the problems."""
    missing = videos.missing(dataset.recordings)
    missing.sort(key=lambda recording: -recording.frames)
    earlier = len(dataset.recordings) - len(missing)
    display.say(f"Predicting {counted(len(missing), 'video')}; {earlier} were done earlier.")
    if not missing:
        return dataset.recordings
    failed = set()
    display.stage("Starting Ray")
    # Ray takes a second to import, which a finished run is spared.
    from raygest.distributed.cluster import connected
    from raygest.distributed.data import map_videos

    with connected(model.recipe.own_classes):
        actors = actors_for(model.recipe, missing, root=videos.run.location, display=display)
        display.stage("Predicting", sum(recording.frames for recording in missing))
        predictor = _VideoPredictor(videos, actors.cpus, model.recipe.own_classes)
        for recording, outcome in map_videos(predictor, missing, actors=actors):
            display.progress(recording.frames, recording.name)
            if isinstance(outcome, InputError):
                failed.add(recording.name)
                dataset.problems.append(str(outcome))
            elif isinstance(outcome, RaygestError):
                raise outcome
    return [recording for recording in dataset.recordings if recording.name not in failed]


def _pool(
    videos: EvaluatedVideos,
    model: Model,
    dataset: Dataset,
    predicted: Sequence[Recording],
    *,
    name: str,
    started: float,
) -> dict[str, Any]:
    """Scores the videos, writes the run's results and report, and returns the results."""
    provenance = model.provenance
    # A video that is there twice is among the problems, and counts once.
    by_pictures = {each.pictures_sha256: each for each in reversed(predicted) if each.is_scorable}
    annotated = [each for each in predicted if by_pictures.get(each.pictures_sha256) is each]
    known_users = provenance.training_users(dataset.recordings)
    seen = [each for each in annotated if provenance.trained_on(each)]
    unseen = [each for each in annotated if not provenance.trained_on(each)]
    by_known_users = [each for each in unseen if each.user in known_users]
    by_new_users = [each for each in unseen if each.user not in known_users]

    def scored(recordings: Sequence[Recording]) -> dict[str, Any]:
        scores = score_sequences(_with_truth(videos, recordings))
        return {"summary": summary_of(scores, [model.recipe]), "videos": scores}

    users = dict.fromkeys(recording.user for recording in by_new_users)
    is_selection = any(each.is_suturing or provenance.was_chosen_on(each) for each in by_new_users)
    unlabelled = [recording for recording in predicted if not recording.is_scorable]
    ranking = videos.to_correct(unlabelled, headline_mode(model.recipe.modes))
    storage.remove(videos.run.path(TO_CORRECT))
    if ranking:
        text = table_formats.as_spreadsheet(tables.to_correct(ranking))
        storage.write_bytes(videos.run.path(TO_CORRECT), text.encode())
    reliability = reliabilities(_unscored(videos, by_new_users), by_new_users)
    results = {
        **scored(by_new_users),
        "calibration": as_predicted(reliability, model.confidence.temperatures),
        "to_correct": ranking,
        "unfamiliar": mostly_unfamiliar(_unscored(videos, predicted, ["probabilities"])),
        "model_labelled": [each.name for each in predicted if each.is_model_labelled],
        "files": {each.name: PurePath(videos.predictions(each)).name for each in predicted},
        "data_notes": dataset.notes,
        "selection_score": is_selection,
        "synthetic": is_synthetic(dataset),
        "model": name,
        "data": dataset.location,
        "wall_seconds": time.time() - started,
        "folds": [{"user": user, "repeat": 0, "model": "model"} for user in users],
        "known_users": scored(by_known_users),
        "trained_on": scored(seen),
        "users_unchecked": "" in users or (bool(users) and provenance.lacks_users),
        "unannotated": [recording.name for recording in predicted if not recording.annotation],
        "problems": dataset.problems,
        "hashes": {recording.name: recording.hashes() for recording in predicted},
    }
    return videos.run.write_results(results, _with_truth(videos, by_new_users))


def _unscored(
    videos: EvaluatedVideos, recordings: Sequence[Recording], without: Collection[str] = ()
) -> Iterator[pa.Table]:
    for recording in recordings:
        yield from storage.read_tables(videos.predictions(recording), without)


def _with_truth(videos: EvaluatedVideos, recordings: Sequence[Recording]) -> Iterator[pa.Table]:
    by_name = {recording.name: recording for recording in recordings}
    return with_truth(_unscored(videos, recordings, ["probabilities"]), by_name, repeat=0)


def _record(
    run: RunFolder, results: dict[str, Any], model: Model, version: Any, display: Display
) -> None:
    """Writes the MLflow run. Other videos or labels are another evaluation, so get another run."""
    tags = {"job": "evaluate", "data": results["data"], "folder": run.location}
    if version:
        tags["model"] = results["model"]
    identity = json.dumps(
        [run.key, tags, results["hashes"], results["problems"], results["videos"]]
    )
    key = hashlib.sha256(identity.encode()).hexdigest()
    recorder = Recorder(key, run.name, model.recipe.params(), tags)
    with recorder, recorder.finishing(display.say):
        if version:
            registry.link_evaluation(version, recorder.parent())
        run.record(recorder.parent(), results, "FAILED" if results["problems"] else "FINISHED")
