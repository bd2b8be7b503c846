"""One fold on one worker: the frame network, the sequence models, the held-out predictions."""

import gc
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from raygest import storage
from raygest.decoding.decoder import Outputs
from raygest.decoding.modes import temporal_models
from raygest.decoding.rl_agent import AGENT_TCN, hidden_features
from raygest.decoding.sequence_models import SequenceModels
from raygest.inference.confidence import Confidence
from raygest.inference.familiarity import Familiarity
from raygest.inference.model import Model, TrainingFiles
from raygest.inference.model_folder import write_model
from raygest.inference.outputs import VideoOutputs
from raygest.inference.predictor import Predictor
from raygest.models.ensemble import Ensemble
from raygest.models.hmm import DurationHmm
from raygest.models.network import FrameNetwork, Weights
from raygest.models.networks import assembled
from raygest.models.temporal import TemporalModel
from raygest.models.weights import backbone_of, new_network, stage_backbone
from raygest.storage.tensors import read_tensors, write_tensors
from raygest.training.checkpoints import Checkpoints
from raygest.training.job import PREDICTION, FoldJob
from raygest.training.loop import train
from raygest.training.prediction import (
    appearance_of,
    fixed_outputs,
    predict_views,
    with_feature_file,
)
from raygest.training.status import Notify, Reporter, finished_fold
from raygest.training.temporal import (
    LabelledFeatures,
    fit_temporal,
    new_temporal,
    temporal_validation,
)
from raygest.training.validation import of_frame_network
from raygest.training.worker import Worker

# The cost of a stage, as `FoldJob.stage_costs` counts it, from which compiling pays.
WORTH_COMPILING_TRAINING = 10_000
WORTH_COMPILING_PREDICTION = 200_000
FAMILIAR_FRAMES = 8000  # About so many training frames say what is familiar.

TrainingFeatures = dict[int, list[LabelledFeatures]]
"""The features of `FoldJob.training_views`."""


def train_fold(job: FoldJob, worker: Worker, notify: Notify = lambda status: None) -> None:
    """Leaves `model/`, the predictions and, last of all, `fold.json` in the job's folder."""
    is_finished = finished_fold(job.folder) is not None
    if any(worker.group.gather(is_finished)):
        return
    if not job.recipe.trains_network and not worker.group.is_leader:
        return
    reporter = Reporter(job.folder, notify)
    network = _fit_frame_network(job, worker, reporter)
    held_out_outputs, training_features = _predict(job, network, worker, reporter)
    if not worker.group.is_leader:
        return
    validation = [
        LabelledFeatures(outputs.features, video.classes[:: job.recipe.store_stride])
        for video, outputs in zip(job.validation, held_out_outputs, strict=False)
    ]
    with worker.hardware.needing_memory_for("the temporal models of the recipe's modes"):
        sequence_models = _fit_sequence_models(
            job, network, training_features, validation, worker, reporter
        )
    model = Model(
        recipe=job.recipe,
        gestures=job.gestures,
        network=network,
        sequence_models=sequence_models,
        provenance=job.provenance,
        confidence=Confidence(familiarity=_learn_familiarity(job)),
        training_files=_training_files(job),
    )
    write_model(model, storage.join(job.folder, "model"))
    reporter.saved(storage.join(job.folder, "model"))
    if job.test:
        _write_predictions(job, model, held_out_outputs)
    reporter.write_record(str(worker.hardware))
    storage.remove(storage.join(job.folder, "checkpoints"))
    reporter.finish()


def _fit_frame_network(job: FoldJob, worker: Worker, reporter: Reporter) -> FrameNetwork:
    """Trains the recipe's stages in turn. With `bootstrap`, the second starts from the first."""
    backbone: Weights | None = None
    if job.initial_weights:
        backbone = read_tensors(job.initial_weights.location)
    if not job.recipe.trains_network:
        torch.manual_seed(job.seed)
        return new_network(job.recipe, len(job.gestures), backbone)
    members: list[FrameNetwork] = []
    for name, stage in job.scaled_recipe.stages().items():
        start = stage_backbone(stage, len(members), backbone)
        if job.recipe.bootstrap and members:
            start = backbone_of(members.pop().state_dict())
        seed = job.seed + len(members)
        torch.manual_seed(seed)
        network = new_network(stage, len(job.gestures), start)
        _train_stage(job, name, network, seed, worker, reporter)
        gc.collect()  # The step and its graph refer to each other, and hold much of a GPU's memory.
        members.append(network)
    return assembled(job.recipe, members)


def _train_stage(
    job: FoldJob, name: str, network: FrameNetwork, seed: int, worker: Worker, reporter: Reporter
) -> None:
    stage = job.scaled_recipe.stages()[name]
    hardware = worker.hardware
    if job.stage_costs()[name] < WORTH_COMPILING_TRAINING:
        hardware = hardware.uncompiled()
    suffix = "" if name == job.recipe.network else f"_{name}"
    need = (
        f"batch_size={stage.batch_size} at size={stage.size}; "
        "lower one, or split the batch with --workers"
    )
    validation = of_frame_network(job.validation, stage, worker)
    checkpoints = _checkpoints(job, name, reporter)
    with checkpoints, hardware.needing_memory_for(need):
        for progress in train(
            network,
            job.train,
            stage,
            seed=seed,
            checkpoints=checkpoints,
            validation=validation,
            worker=replace(worker, hardware=hardware),
            note=reporter.note,
        ):
            reporter.status.shares[name] = progress.share
            reporter.status.curves[f"loss{suffix}"] = progress.curve
            reporter.status.curves |= validation.curves(suffix)
            if name == job.recipe.network:
                reporter.status.snippets_per_second = progress.snippets_per_second
            reporter.send()
    validation.finish(network)


def _checkpoints(job: FoldJob, stage: str, reporter: Reporter) -> Checkpoints:
    folder = storage.join(job.folder, "checkpoints", storage.safe_name(stage))
    return Checkpoints(folder, announce=reporter.saved)


def _predict(
    job: FoldJob, network: FrameNetwork, worker: Worker, reporter: Reporter
) -> tuple[list[Outputs], TrainingFeatures]:
    """The outputs for the held-out videos, and the features of the training views."""
    training_views = job.training_views()
    views = job.test_views()
    for labelled in training_views.values():
        views += [each.view for each in labelled]
    if job.recipe.trains_network:
        hardware = worker.hardware
        if job.stage_costs()[PREDICTION] < WORTH_COMPILING_PREDICTION:
            hardware = hardware.uncompiled()
        predictor = Predictor(network, job.recipe, hardware, note=reporter.note)
        report = partial(reporter.progress, PREDICTION)
        outputs = iter(predict_views(predictor, views, worker, report))
    else:
        outputs = (fixed_outputs(view, job.recipe) for view in views)
    if job.recipe.reads_feature_files:
        outputs = map(with_feature_file, outputs, views)
    held_out = [next(outputs) for _ in job.test]
    features = {
        count: [LabelledFeatures(next(outputs).features, each.classes) for each in labelled]
        for count, labelled in training_views.items()
    }
    return held_out, features


def _fit_sequence_models(
    job: FoldJob,
    network: FrameNetwork,
    features: TrainingFeatures,
    validation: Sequence[LabelledFeatures],
    worker: Worker,
    reporter: Reporter,
) -> SequenceModels:
    recipe = job.scaled_recipe
    classes = [video.classes[:: recipe.store_stride] for video in job.train]
    learnt = SequenceModels(DurationHmm.learn(classes, len(job.gestures)))
    files = _training_files(job)
    widths = network.feature_widths(recipe.size) if isinstance(network, Ensemble) else []
    for name in temporal_models(recipe):
        videos = features[job.views_for(name)]
        model = new_temporal(
            name,
            videos,
            len(job.gestures),
            file_channels=files.channels if files else 0,
            seed=job.seed,
            widths=widths,
        )
        _fit_temporal_model(job, model, videos, validation, worker, reporter)
        learnt.temporal[name] = model
        if name == AGENT_TCN:
            from raygest.training.rl_agent import fit_policy  # It needs the extra `rl`.

            hidden = [
                video._replace(features=hidden_features(model, video.features)) for video in videos
            ]
            learnt.policy = fit_policy(
                hidden, learnt.hmm, effort=recipe.temporal_effort, seed=job.seed
            )
    return learnt


def _fit_temporal_model(
    job: FoldJob,
    model: TemporalModel,
    videos: Sequence[LabelledFeatures],
    validation_videos: Sequence[LabelledFeatures],
    worker: Worker,
    reporter: Reporter,
) -> None:
    name = model.name
    validation = temporal_validation(validation_videos, job.recipe)
    suffix = "_temporal" if name in job.recipe.own_classes else f"_{name}"

    def report(share: float) -> None:
        reporter.status.curves |= validation.curves(suffix)
        reporter.progress(name, share)

    with _checkpoints(job, name, reporter) as checkpoints:
        reporter.status.curves[f"loss{suffix}"] = fit_temporal(
            model.to(worker.hardware.device),
            videos,
            job.scaled_recipe,
            seed=job.seed,
            checkpoints=checkpoints,
            validation=validation,
            report=report,
        )
    report(1)
    model.cpu().eval()


def _learn_familiarity(job: FoldJob) -> Familiarity:
    videos = [video.stored for video in job.train]
    stride = max(1, sum(len(video.frames) for video in videos) // FAMILIAR_FRAMES)
    rows = [
        appearance_of(video, np.arange(0, len(video.frames), stride), job.recipe)
        for video in videos
    ]
    return Familiarity.learn(np.concatenate(rows), are_pictures=job.recipe.reads_video)


def _training_files(job: FoldJob) -> TrainingFiles | None:
    if not job.recipe.reads_feature_files:
        return None
    files = [video.stored.features for video in job.train if video.stored.features]
    fps = statistics.median_low(file.fps for file in files)
    return TrainingFiles(files[0].channels, fps, files[0].headings)


def _write_predictions(job: FoldJob, model: Model, outputs: Sequence[Outputs]) -> None:
    """Every mode of the model is predicted, so that each can be calibrated."""
    videos = {
        name: VideoOutputs(
            output,
            frames=view.stored.frames[view.positions],
            seconds=view.stored.seconds[view.positions],
            appearance=appearance_of(view.stored, view.positions, job.recipe),
        )
        for name, view, output in zip(job.test, job.test_views(), outputs, strict=True)
    }
    modes = list(dict.fromkeys([*job.recipe.modes, *model.modes]))
    tables = (model.predictions(name, video, modes) for name, video in videos.items())
    storage.write_tables(storage.join(job.folder, "predictions.parquet"), tables)
    if not job.recipe.trains_network:
        return
    tensors = {}
    for name, video in videos.items():
        tensors[f"{name}/probabilities"] = torch.from_numpy(video.outputs.probabilities)
        tensors[f"{name}/features"] = torch.from_numpy(video.outputs.features)
    write_tensors(storage.join(job.folder, "outputs.safetensors"), tensors)
