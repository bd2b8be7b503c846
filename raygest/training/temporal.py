"""Fits a temporal model to the frame network's features of the training videos."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from raygest.data.plan import IGNORED
from raygest.device.hardware import without_autotuning
from raygest.models.temporal import OnWholeVideos, OnWindows, TemporalModel
from raygest.training.curves import Curve, curve_of
from raygest.training.step import warm_cosine

Example = tuple[Tensor, Tensor]
"""A video's standardised features [1, channels, frames] and its classes [frames]."""


class LabelledFeatures(NamedTuple):
    """A video's features [frames, channels], and the class of each frame."""

    features: np.ndarray
    classes: np.ndarray


def fit_temporal(
    name: str,
    videos: Sequence[LabelledFeatures],
    gestures: int,
    *,
    effort: float,
    seed: int,
    device: torch.device,
    report: Callable[[float], None],
) -> tuple[TemporalModel, Curve]:
    """Trains a temporal model for `effort` times its usual length.

    `report` is given the share that is done.
    """
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    model = TemporalModel(name, videos[0].features.shape[1], gestures)
    _learn_standardisation(model, videos)
    model.to(device)
    examples = [
        (model.standardised(features), torch.tensor(classes, dtype=torch.long, device=device))
        for features, classes in videos
    ]
    training = model.design.training
    if isinstance(training, OnWindows):
        rounds = math.ceil(effort * training.steps)
        round_losses = _on_windows(model, examples, training, steps=rounds, random=random)
    else:
        rounds = math.ceil(effort * training.epochs)
        round_losses = _on_whole_videos(model, examples, gestures, training, random)
    losses = torch.zeros(rounds, device=device)
    with without_autotuning():  # It would start anew for every length of video.
        for number in range(rounds):
            losses[number] = next(round_losses)
            report((number + 1) / rounds)
    return model.cpu().eval(), curve_of(losses, rounds, f"the {name} model")


def _learn_standardisation(model: TemporalModel, videos: Sequence[LabelledFeatures]) -> None:
    frames = sum(len(video.features) for video in videos)
    mean = sum(video.features.sum(0, dtype=np.float64) for video in videos) / frames
    variance = sum(((video.features - mean) ** 2).sum(0) for video in videos) / frames
    # A feature that is nearly dead in training must not be blown up where a new video wakes it.
    deviation = np.sqrt(variance + 0.01 * np.mean(variance) + 1e-12)
    model.mean.copy_(torch.from_numpy(mean))
    model.deviation.copy_(torch.from_numpy(deviation))


def _on_windows(
    model: TemporalModel,
    examples: Sequence[Example],
    training: OnWindows,
    *,
    steps: int,
    random: np.random.Generator,
) -> Iterator[Tensor]:
    """Trains on windows of the videos, laid end to end, and yields the loss of each step."""
    features = torch.cat([features[0].T for features, _ in examples])
    classes = torch.cat([classes for _, classes in examples])
    labelled = np.flatnonzero(classes.cpu().numpy() != IGNORED)
    if len(labelled) == 0:  # The views have missed every label.
        labelled = np.arange(len(classes))
    window = np.arange(training.frames) - training.frames // 2
    column_offsets = np.arange(1 - model.design.columns, 1)[:, None]
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    for step in range(steps):
        frames = random.choice(labelled, (training.windows_per_step, 1)) + window
        truth = classes[(frames[:, None] + column_offsets) % len(classes)]
        logits = model.network(features[frames % len(classes)].mT)
        total = F.cross_entropy(
            logits, truth, ignore_index=IGNORED, reduction="sum", label_smoothing=0.1
        )
        loss = total / (truth != IGNORED).sum().clamp(min=1)
        optimiser.param_groups[0]["lr"] = training.learning_rate * warm_cosine(step, steps)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.detach()


def _on_whole_videos(
    model: TemporalModel,
    examples: Sequence[Example],
    gestures: int,
    training: OnWholeVideos,
    random: np.random.Generator,
) -> Iterator[Tensor]:
    """Trains for one epoch after another, and yields the mean loss of each."""
    weights = None
    if training.class_weights:
        labelled = torch.cat([classes[classes != IGNORED] for _, classes in examples])
        weights = 1 / labelled.bincount(minlength=gestures).clamp(min=1)
    optimiser = training.optimiser(model.parameters())
    steps = math.ceil(len(examples) / training.videos_per_step)
    while True:
        mean_loss = torch.zeros((), device=model.mean.device)
        for batch in np.array_split(random.permutation(len(examples)), steps):
            optimiser.zero_grad()
            for index in batch.tolist():
                features, classes = examples[index]
                if training.augments:
                    features, classes = _augmented(features, classes, random)
                loss = _video_loss(model.network(features), classes, weights, training.smoothness)
                (loss / len(batch)).backward()
                mean_loss += loss.detach() / len(examples)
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
