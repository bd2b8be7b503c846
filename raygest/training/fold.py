"""One fold on one worker: the frame network, the sequence models, the held-out predictions."""

import gc
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from raygest import storage
from raygest.decoding.decoder import Outputs
from raygest.decoding.modes import temporal_models
from raygest.decoding.rl_agent import AGENT_TCN, hidden_features
from raygest.decoding.sequence_models import SequenceModels
from raygest.inference.model import Model
from raygest.inference.predictor import Predictor
from raygest.models.hmm import DurationHmm
from raygest.models.network import FrameNetwork, Weights
from raygest.models.weights import backbone_of, new_network
from raygest.storage.tensors import read_tensors, write_tensors
from raygest.training.checkpoints import Checkpoints
from raygest.training.job import PREDICTION, FoldJob, augmented_views
from raygest.training.loop import train
from raygest.training.prediction import predict_views
from raygest.training.status import Notify, Reporter, finished_fold
from raygest.training.temporal import LabelledFeatures, fit_temporal
from raygest.training.worker import Worker

# The cost of a stage, as `FoldJob.stage_costs` counts it, from which compiling pays.
WORTH_COMPILING_TRAINING = 10_000
WORTH_COMPILING_PREDICTION = 200_000

TrainingFeatures = dict[int, list[LabelledFeatures]]
"""The features of `FoldJob.training_views`."""


def train_fold(job: FoldJob, worker: Worker, notify: Notify = lambda status: None) -> None:
    """Leaves `model/`, the predictions and, last of all, `fold.json` in the job's folder."""
    is_finished = finished_fold(job.folder) is not None
    if any(worker.group.gather(is_finished)):
        return
    reporter = Reporter(job.folder, notify)

    network = _fit_frame_network(job, worker, reporter)
    gc.collect()  # The step and its graph refer to each other, and hold most of the GPU's memory.
    held_out_outputs, training_features = _predict(job, network, worker, reporter)
    if not worker.group.is_leader:
        return
    with worker.hardware.needing_memory_for("the temporal models of the recipe's modes"):
        sequence_models = _fit_sequence_models(job, training_features, worker, reporter)

    model = Model(job.recipe, job.gestures, network, sequence_models, job.provenance)
    model.save(storage.join(job.folder, "model"))
    reporter.saved(storage.join(job.folder, "model"))
    if job.test:
        _write_predictions(job, model, held_out_outputs)
    reporter.write_record(str(worker.hardware))
    storage.remove(storage.join(job.folder, "checkpoints"))
    reporter.finish()


def _fit_frame_network(job: FoldJob, worker: Worker, reporter: Reporter) -> FrameNetwork:
    """Trains the recipe's stages in turn, each from the weights of the one before."""
    backbone: Weights | None = None
    if job.initial_weights:
        backbone = read_tensors(job.initial_weights.location)
    for stage in job.scaled_recipe.stages():
        torch.manual_seed(job.seed)
        network = new_network(stage, len(job.gestures), backbone)
        hardware = worker.hardware
        if job.stage_costs()[stage.network] < WORTH_COMPILING_TRAINING:
            hardware = hardware.uncompiled()
        curve_name = "loss" if stage.network == job.recipe.network else f"loss_{stage.network}"
        need = (
            f"batch_size={stage.batch_size} at size={stage.size}; "
            "lower one, or split the batch with --workers"
        )
        folder = storage.join(job.folder, "checkpoints", stage.network)
        checkpoints = Checkpoints(folder, announce=reporter.saved)
        with checkpoints, hardware.needing_memory_for(need):
            for progress in train(
                network,
                job.train,
                stage,
                seed=job.seed,
                checkpoints=checkpoints,
                worker=replace(worker, hardware=hardware),
                note=reporter.note,
            ):
                reporter.status.shares[stage.network] = progress.share
                reporter.status.curves[curve_name] = progress.curve
                reporter.status.snippets_per_second = progress.snippets_per_second
                reporter.send()
        backbone = backbone_of(network.state_dict())
    return network


def _predict(
    job: FoldJob, network: FrameNetwork, worker: Worker, reporter: Reporter
) -> tuple[list[Outputs], TrainingFeatures]:
    """The network's outputs for the held-out videos, and its features of the training views."""
    hardware = worker.hardware
    if job.stage_costs()[PREDICTION] < WORTH_COMPILING_PREDICTION:
        hardware = hardware.uncompiled()
    predictor = Predictor(network, job.recipe, hardware, note=reporter.note)
    training_views = job.training_views()
    views = job.test_views()
    for labelled in training_views.values():
        views += [each.view for each in labelled]
    outputs = iter(predict_views(predictor, views, worker, partial(reporter.progress, PREDICTION)))
    held_out = [next(outputs) for _ in job.test]
    features = {
        count: [LabelledFeatures(next(outputs).features, each.classes) for each in labelled]
        for count, labelled in training_views.items()
    }
    return held_out, features


def _fit_sequence_models(
    job: FoldJob, features: TrainingFeatures, worker: Worker, reporter: Reporter
) -> SequenceModels:
    recipe = job.scaled_recipe
    classes = [video.classes[:: recipe.store_stride] for video in job.train]
    learnt = SequenceModels(DurationHmm.learn(classes, len(job.gestures)))
    for name in temporal_models(recipe):
        videos = features[augmented_views(name)]
        model, curve = fit_temporal(
            name,
            videos,
            len(job.gestures),
            effort=recipe.temporal_effort,
            seed=job.seed,
            device=worker.hardware.device,
            report=partial(reporter.progress, name),
        )
        learnt.temporal[name] = model
        reporter.status.curves[f"loss_{name}"] = curve
        if name == AGENT_TCN:
            from raygest.training.rl_agent import fit_policy  # It needs the extra `rl`.

            hidden = [
                video._replace(features=hidden_features(model, video.features)) for video in videos
            ]
            learnt.policy = fit_policy(
                hidden, learnt.hmm, effort=recipe.temporal_effort, seed=job.seed
            )
    return learnt


def _write_predictions(job: FoldJob, model: Model, outputs: Sequence[Outputs]) -> None:
    stride = job.recipe.store_stride
    videos = list(zip(job.test.items(), outputs, strict=True))
    tables = (
        model.predictions(name, output, video.frames[::stride], video.seconds[::stride])
        for (name, video), output in videos
    )
    storage.write_tables(storage.join(job.folder, "predictions.parquet"), tables)
    tensors = {}
    for (name, _), output in videos:
        tensors[f"{name}/probabilities"] = torch.from_numpy(output.probabilities)
        tensors[f"{name}/features"] = torch.from_numpy(output.features)
    write_tensors(storage.join(job.folder, "outputs.safetensors"), tensors)
