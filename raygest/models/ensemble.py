"""Several networks as one. Each learns on its own; they only predict together."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.device.hardware import Hardware
from raygest.models.network import FrameNetwork, SlidingNetwork, Weights
from raygest.models.normalisation import Normalisation


class Ensemble(FrameNetwork):
    """Its probabilities are the mean of its members', and its features theirs side by side.

    `ensemble_of` makes the subclass for some kinds of member. None of them may look ahead.
    """

    kinds: ClassVar[Sequence[type[FrameNetwork]]]
    # It takes bytes as they are, since each member has a normalisation of its own.
    normalisation = Normalisation(mean=(0, 0, 0), deviation=(1 / 255, 1 / 255, 1 / 255))

    def __init__(self, recipe: Recipe, gestures: int, members: Sequence[FrameNetwork] = ()) -> None:
        super().__init__(recipe, gestures)
        pairs = zip(self.kinds, recipe.members(), strict=True)
        self.members = nn.ModuleList(members or [kind(each, gestures) for kind, each in pairs])

    def features(self, snippets: Tensor) -> Tensor:
        """The features of all members."""
        return torch.cat([each.features(self._input(each, snippets)) for each in self._each()], 1)

    def forward(self, snippets: Tensor) -> Tensor:
        """The logarithms of the mean probabilities."""
        logits = [member(self._input(member, snippets)) for member in self._each()]
        return _mean(logits, self.columns)

    @classmethod
    def restored(cls, weights: Weights, recipe: Recipe, gestures: int) -> Self:
        """Restores each member from its own weights."""
        members = [
            kind.restored(weights_of_member(weights, number), each, gestures)
            for number, (kind, each) in enumerate(zip(cls.kinds, recipe.members(), strict=True))
        ]
        return cls(recipe, gestures, members).eval()

    def exportable(self) -> Self:
        """A copy of exportable members."""
        network = super().exportable()
        network.members = nn.ModuleList(member.exportable() for member in self._each())
        return network

    def sliding(self, recipe: Recipe, hardware: Hardware) -> SlidingNetwork:
        """A copy in which each member slides in its own way."""
        return _SlidingEnsemble(self._each(), recipe, hardware, self.columns)

    @torch.no_grad()
    def feature_widths(self, size: int) -> list[int]:
        """How many of its features are each member's."""
        widths = []
        for member in self._each():
            snippet = torch.zeros(1, 3, len(member.frame_offsets), size, size)
            widths.append(member.exportable().cpu().features(snippet).shape[1])
        return widths

    def _each(self) -> list[FrameNetwork]:
        return [member for member in self.members if isinstance(member, FrameNetwork)]

    def _input(self, member: FrameNetwork, snippets: Tensor) -> Tensor:
        frames = [self.frame_offsets.index(offset) for offset in member.frame_offsets]
        return member.normalisation(snippets[:, :, frames], axis=1)


class _SlidingEnsemble(SlidingNetwork):
    def __init__(
        self, members: Sequence[FrameNetwork], recipe: Recipe, hardware: Hardware, columns: int
    ) -> None:
        super().__init__()
        pairs = zip(members, recipe.members(), strict=True)
        self._sliding = [member.sliding(each, hardware) for member, each in pairs]
        self.members = nn.ModuleList(self._sliding)
        self._normalisations = [member.normalisation for member in members]
        self._columns = columns

    def restart(self, first: Tensor) -> None:
        for member, frame in self._with_inputs(first):
            member.restart(frame)

    def remember(self, frames: Tensor) -> Tensor:
        for member, normalised in self._with_inputs(frames):
            member.remember(normalised)
        return frames

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        answers = [member(normalised) for member, normalised in self._with_inputs(frames)]
        logits, features = zip(*answers, strict=True)
        return _mean(logits, self._columns), torch.cat(features, 1)

    def _with_inputs(self, frames: Tensor) -> list[tuple[SlidingNetwork, Tensor]]:
        inputs = [normalisation(frames).to(frames.dtype) for normalisation in self._normalisations]
        return list(zip(self._sliding, inputs, strict=True))


class TemporalEnsemble(nn.Module):
    """A temporal network for the features of each member of an ensemble.

    Their mean has a higher edit score than one network on all features.
    Channels beyond the members' are those of a feature file, which every network reads.
    """

    widths: Tensor

    def __init__(
        self, build: Callable[[int], nn.Module], channels: int, widths: Sequence[int]
    ) -> None:
        super().__init__()
        shared = channels - sum(widths)
        self._sections = [*widths, shared]
        self.members = nn.ModuleList(build(width + shared) for width in widths)
        self.register_buffer("widths", torch.tensor(widths))

    def forward(self, x: Tensor) -> Tensor:
        """The logarithms of the mean probabilities, or in training one batch for each member."""
        *parts, shared = x.split(self._sections, 1)
        pairs = zip(self.members, parts, strict=True)
        logits = [member(torch.cat([part, shared], 1)) for member, part in pairs]
        return torch.cat(logits) if self.training else _mean(logits, columns=logits[0].shape[2])


def ensemble_of(*member_kinds: type[FrameNetwork]) -> type[Ensemble]:
    """The class of an ensemble, which sees all frames that any member does."""

    class OfTheseKinds(Ensemble):
        kinds = member_kinds
        frame_offsets = sorted({offset for kind in member_kinds for offset in kind.frame_offsets})
        columns = min(kind.columns for kind in member_kinds)
        cost = sum(kind.cost for kind in member_kinds)

    return OfTheseKinds


def weights_of_member(weights: Weights, number: int) -> Weights:
    """One member's part of an ensemble's weights, under the names that it has alone."""
    prefix = f"members.{number}."
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in weights.items()
        if name.startswith(prefix)
    }


def _mean(logits: Sequence[Tensor], columns: int) -> Tensor:
    """The logarithms of the mean probabilities, for the newest frames that all answer for."""
    probabilities = [each[:, :, -columns:].float().softmax(1) for each in logits]
    return torch.stack(probabilities).mean(0).log()
