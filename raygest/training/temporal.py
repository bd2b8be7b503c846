"""Fits a temporal model to the frame network's features of the training videos."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.optim import Optimizer

from raygest.config import Recipe
from raygest.data.plan import IGNORED
from raygest.device.hardware import without_autotuning
from raygest.models.temporal import OnWholeVideos, OnWindows, TemporalModel
from raygest.training.checkpoints import Checkpoints, restore
from raygest.training.curves import Curve, curve_of
from raygest.training.step import warm_cosine
from raygest.training.validation import Validation

Example = tuple[Tensor, Tensor]
"""A video's standardised features [1, channels, frames] and its classes [frames]."""


class LabelledFeatures(NamedTuple):
    """A video's features [frames, channels], and the class of each frame."""

    features: np.ndarray
    classes: np.ndarray


def new_temporal(
    name: str,
    videos: Sequence[LabelledFeatures],
    gestures: int,
    *,
    file_channels: int,
    seed: int,
    widths: Sequence[int] = (),
) -> TemporalModel:
    """An untrained model, which standardises by these videos. Their last channels are a file's."""
    torch.manual_seed(seed)
    channels = videos[0].features.shape[1]
    model = TemporalModel(name, channels, gestures, widths)
    frames = sum(len(video.features) for video in videos)
    mean = np.sum([video.features.sum(0, dtype=np.float64) for video in videos], axis=0) / frames
    variance = sum(((video.features - mean) ** 2).sum(0) for video in videos) / frames
    of_network, of_file = np.split(variance, [channels - file_channels])
    # A feature that is nearly dead in training must not be blown up where a new video wakes it.
    if len(of_network):
        of_network = of_network + 0.01 * np.mean(of_network) + 1e-12
    # A file's channels each have a unit of their own, so only those that never change can be told.
    rounding = (1e-9 * mean[channels - file_channels :]) ** 2
    of_file = np.where(of_file > rounding, of_file, np.inf)
    model.mean.copy_(torch.from_numpy(mean))
    model.deviation.copy_(torch.from_numpy(np.sqrt(np.r_[of_network, of_file])))
    return model


def temporal_validation(videos: Sequence[LabelledFeatures], recipe: Recipe) -> Validation:
    """Scores a temporal model's answer for each newest frame, before any decoder."""
    if not videos:
        return Validation.none()

    def classify(model: TemporalModel) -> np.ndarray:
        model.eval()
        classes = [model.probabilities(video.features)[:, :, -1].argmax(1) for video in videos]
        model.train()
        return np.concatenate(classes)

    truth = np.concatenate([video.classes for video in videos])
    return Validation(truth, classify, keeps_best=recipe.keep == "best")


def fit_temporal(
    model: TemporalModel,
    videos: Sequence[LabelledFeatures],
    recipe: Recipe,
    *,
    seed: int,
    checkpoints: Checkpoints,
    validation: Validation,
    report: Callable[[float], None],
) -> Curve:
    """Trains a new model on its device, from the newest checkpoint if there is one.

    `report` is given the share that is done.
    """
    random = np.random.default_rng(seed)
    training = model.design.training
    if isinstance(training, OnWindows):
        rounds = math.ceil(recipe.temporal_effort * training.steps)
        optimiser: Optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    else:
        rounds = math.ceil(recipe.temporal_effort * training.epochs)
        optimiser = training.optimiser(model.parameters())
    saved = checkpoints.newest()
    first = len(saved["losses"])
    losses = torch.zeros(rounds, device=model.mean.device)
    if first:
        losses[:first] = saved["losses"]
        restore(model, optimiser, saved)
        validation.restore(saved)
        torch.set_rng_state(saved["random/torch"])
        random.bit_generator.state = json.loads(saved["random/numpy"].numpy().tobytes())
    if isinstance(training, OnWindows):
        # Views of the videos bring their own time warping, where a network is trained.
        warps_time = not recipe.trains_network
        steps = range(first, rounds)
        round_losses = _on_windows(model, optimiser, videos, training, steps, random, warps_time)
    else:
        round_losses = _on_whole_videos(model, optimiser, videos, training, random)
    with without_autotuning():  # It would start anew for every length of video.
        for done in range(first + 1, rounds + 1):
            losses[done - 1] = next(round_losses)
            validation.after(done, rounds, model)
            if done == rounds or checkpoints.is_due():
                others = {"losses": losses[:done]} | validation.tensors() | _random_states(random)
                checkpoints.save(model, None if done == rounds else optimiser, others)
            report(done / rounds)
    validation.finish(model)
    return curve_of(losses, rounds, f"the {model.name} model")


def _random_states(random: np.random.Generator) -> dict[str, Tensor]:
    state = bytearray(json.dumps(random.bit_generator.state).encode())
    return {
        "random/torch": torch.get_rng_state(),
        "random/numpy": torch.frombuffer(state, dtype=torch.uint8),
    }


class _EndToEnd:
    """Videos laid end to end in a ring, without a copy of their features."""

    def __init__(self, videos: Sequence[LabelledFeatures]) -> None:
        self._videos = videos
        self._starts = np.cumsum([0] + [len(video.classes) for video in videos])
        self.classes = np.concatenate([video.classes for video in videos], dtype=np.int64)

    def features(self, frames: np.ndarray) -> np.ndarray:
        """The features of frames in an array of any shape, with channels last."""
        owners = np.searchsorted(self._starts, frames, "right") - 1
        example = self._videos[0].features
        found = np.empty((*frames.shape, example.shape[1]), example.dtype)
        for owner in np.unique(owners):
            is_own = owners == owner
            found[is_own] = self._videos[owner].features[frames[is_own] - self._starts[owner]]
        return found


def _on_windows(
    model: TemporalModel,
    optimiser: Optimizer,
    videos: Sequence[LabelledFeatures],
    training: OnWindows,
    steps: range,
    random: np.random.Generator,
    warps_time: bool,
) -> Iterator[Tensor]:
    """Trains on windows of the videos, and yields the loss of each step."""
    ring = _EndToEnd(videos)
    labelled = np.flatnonzero(ring.classes != IGNORED)
    if len(labelled) == 0:  # The views have missed every label.
        labelled = np.arange(len(ring.classes))
    columns = model.design.columns
    # The first frames are only there for the older columns' classes.
    window = np.arange(1 - columns, training.frames) - training.frames // 2
    device = model.mean.device
    for step in steps:
        middles = random.choice(labelled, (training.windows_per_step, 1))
        pace = np.exp(random.uniform(-0.4, 0.4, middles.shape)) if warps_time else 1
        frames = (middles + np.rint(pace * window).astype(int)) % len(ring.classes)
        by_column = sliding_window_view(ring.classes[frames], training.frames, axis=1)
        logits = model.network(model.scaled(ring.features(frames[:, columns - 1 :])).mT)
        members = len(logits) // len(frames)
        truth = torch.tensor(by_column, device=device).repeat(members, 1, 1)
        total = F.cross_entropy(
            logits, truth, ignore_index=IGNORED, reduction="sum", label_smoothing=0.1
        )
        loss = total / (truth != IGNORED).sum().clamp(min=1)
        rate = training.learning_rate * warm_cosine(step, steps.stop)
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.detach()


def _on_whole_videos(
    model: TemporalModel,
    optimiser: Optimizer,
    videos: Sequence[LabelledFeatures],
    training: OnWholeVideos,
    random: np.random.Generator,
) -> Iterator[Tensor]:
    """Trains for one epoch after another, and yields the mean loss of each."""
    device = model.mean.device
    truths = [torch.tensor(video.classes, dtype=torch.long, device=device) for video in videos]
    weights = None
    if training.class_weights:
        labelled = torch.cat([classes[classes != IGNORED] for classes in truths])
        weights = 1 / labelled.bincount(minlength=model.gestures).clamp(min=1)
    steps = math.ceil(len(videos) / training.videos_per_step)
    while True:
        mean_loss = torch.zeros((), device=device)
        for batch in np.array_split(random.permutation(len(videos)), steps):
            optimiser.zero_grad()
            for index in batch.tolist():
                features = model.standardised(videos[index].features)
                classes = truths[index]
                if training.augments:
                    features, classes = _augmented(features, classes, random)
                loss = _video_loss(model.network(features), classes, weights, training.smoothness)
                (loss / len(batch)).backward()
                mean_loss += loss.detach() / len(videos)
            optimiser.step()
        yield mean_loss


def _video_loss(
    logits: Tensor, classes: Tensor, weights: Tensor | None, smoothness: float
) -> Tensor:
    """The sum over stages of the mean cross-entropy and MS-TCN's smoothing loss."""
    log_probabilities = logits.log_softmax(1)
    each_stage = classes.expand(len(logits), -1)
    total = F.nll_loss(
        log_probabilities, each_stage, weights, ignore_index=IGNORED, reduction="sum"
    )
    frame_weights = classes != IGNORED
    if weights is not None:
        frame_weights = weights[classes] * frame_weights
    changes = log_probabilities[:, :, 1:] - log_probabilities[:, :, :-1].detach()
    jumps = changes.square().clamp(max=16)
    cross_entropy = total / frame_weights.sum().clamp(min=1e-9)
    return cross_entropy + smoothness * jumps.mean(1).sum() / len(classes)


def _augmented(features: Tensor, classes: Tensor, random: np.random.Generator) -> Example:
    """A video after time warping and channel dropout, with some spans swapped for others.

    The frame network has memorised its training videos, so without such faults there would be
    nothing to learn to mend.
    """
    pace = np.exp(random.uniform(-0.4, 0.4))
    frames = np.arange(0, len(classes), pace).astype(int).clip(max=len(classes) - 1)
    shown = frames.copy()
    for start, source in random.integers(len(frames), size=(len(frames) // 40, 2)):
        span = min(random.integers(2, 16), len(frames) - max(start, source))
        shown[start : start + span] = frames[source : source + span]
    return F.dropout1d(features[:, :, shown], 0.3), classes[frames]
