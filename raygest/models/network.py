"""What the rest of raygest needs to know of a frame network."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.device.hardware import Hardware
from raygest.models.normalisation import IMAGENET, Normalisation

Weights = Mapping[str, Tensor]


class FrameNetwork(nn.Module):
    """A network that scores the gestures of a frame from a snippet of the frames around it.

    A subclass is built from the recipe and the number of gestures. It sets `head`, defines
    `features`, and has a row in `NETWORKS` or is the user's own. The other methods are places for
    fast paths.
    """

    frame_offsets: ClassVar[Sequence[int]] = (0,)
    """The frames that it sees, oldest first, in steps of 1 / snippet_fps from the current one."""
    columns: ClassVar[int] = 1
    """How many frames it answers for: the current one, and those just before it."""
    normalisation: Normalisation = IMAGENET
    """How RGB bytes become its input."""
    cost: ClassVar[float] = 0.1
    """The rough cost of a snippet, where the 3D ResNet-18's at the same size is 1."""

    head: nn.Module
    """From features to logits, `gestures * columns` for each snippet. `init` never fills it."""

    def __init__(self, recipe: Recipe, gestures: int) -> None:
        super().__init__()
        self.gestures = gestures

    def features(self, snippets: Tensor) -> Tensor:
        """From normalised snippets [batch, 3, frames, size, size] to [batch, channels]."""
        raise NotImplementedError

    def classify(self, features: Tensor) -> Tensor:
        """From features to logits [batch, gestures, columns], the oldest column first."""
        return self.head(features).reshape(-1, self.gestures, self.columns)

    def forward(self, snippets: Tensor) -> Tensor:
        """From normalised snippets to logits."""
        return self.classify(self.features(snippets))

    @classmethod
    def frames_behind(cls, recipe: Recipe) -> int:
        """How many earlier frames its answer depends on, at the recipe's `fps`."""
        return max(0, -cls.frame_offsets[0]) * recipe.snippet_stride

    @classmethod
    def frames_ahead(cls, recipe: Recipe) -> int:
        """How many later frames its answer waits for, at the recipe's `fps`."""
        return max(0, cls.frame_offsets[-1]) * recipe.snippet_stride

    @classmethod
    def shaped_for(cls, weights: Weights, recipe: Recipe, gestures: int) -> Self:
        """A new network whose layers are those that the weights are for."""
        return cls(recipe, gestures)

    @classmethod
    def restored(cls, weights: Weights, recipe: Recipe, gestures: int) -> Self:
        """A trained network from all of its weights. Raises RuntimeError if they do not fit."""
        network = cls.shaped_for(weights, recipe, gestures)
        network.load_state_dict(weights, assign=True)
        return network.eval()

    def adapted(self, backbone: Weights) -> Weights:
        """Initial weights in this network's own names and shapes, if they come in another's."""
        return backbone

    def prepare_for_training(self, recipe: Recipe, hardware: Hardware) -> None:
        """Switches to whatever trains faster on the hardware, with the same weights."""

    def frozen(self) -> Self:
        """A copy that is only for predicting."""
        return copy.deepcopy(self).eval().requires_grad_(False)

    def exportable(self) -> Self:
        """A copy that uses only operations that ONNX has."""
        return copy.deepcopy(self).eval()

    def sliding(self, recipe: Recipe, hardware: Hardware) -> "SlidingNetwork":
        """A copy that predicts along a video."""
        return SlidingSnippets(self.frozen(), recipe)


class SlidingNetwork(nn.Module):
    """A trained network that takes a video's frames in order, in batches of any size.

    It remembers the latest frames. All frames are normalised, [frames, size, size, 3].
    """

    def restart(self, first: Tensor) -> None:
        """Begins a video, as if this one frame had always been on display."""
        raise NotImplementedError

    def remember(self, frames: Tensor) -> Tensor:
        """Takes frames without answering for them. Returns what `forward` would work from."""
        raise NotImplementedError

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the features of the snippet that each frame completes."""
        raise NotImplementedError


class SlidingSnippets(SlidingNetwork):
    """Slides any frame network, by giving it one whole snippet for each frame."""

    recent_frames: Tensor
    places: Tensor

    def __init__(self, network: FrameNetwork, recipe: Recipe) -> None:
        super().__init__()
        self.network = network
        behind = network.frames_behind(recipe)
        span = behind + network.frames_ahead(recipe)
        offsets = torch.tensor(network.frame_offsets) * recipe.snippet_stride
        self.register_buffer("places", behind + offsets)
        self.register_buffer("recent_frames", torch.zeros(span, 3, recipe.size, recipe.size))

    def restart(self, first: Tensor) -> None:
        """Fills the memory with one frame."""
        self.recent_frames.copy_(first.permute(2, 0, 1))

    def remember(self, frames: Tensor) -> Tensor:
        """The remembered frames followed by the new ones, with their colours as planes."""
        return extend(self.recent_frames, frames.permute(0, 3, 1, 2))

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the features of the snippet that each frame completes."""
        known = self.remember(frames)
        places = torch.arange(len(frames), device=frames.device)[:, None] + self.places
        snippets = known.index_select(0, places.flatten()).unflatten(0, places.shape)
        features = self.network.features(snippets.transpose(1, 2))
        return self.network.classify(features), features


def same_under_any_seed(build: Callable[[], Weights]) -> Weights:
    """Those of a new network's tensors that are loaded or constant, and not drawn at random."""
    torch.manual_seed(0)
    first = build()
    torch.manual_seed(1)
    second = build()
    return {name: tensor for name, tensor in first.items() if torch.equal(tensor, second[name])}


def extend(recent: Tensor, new: Tensor) -> Tensor:
    """The two joined. `recent` then holds the end of that: in place, as a CUDA graph needs."""
    joined = torch.cat([recent, new])
    recent.copy_(joined[len(new) :])
    return joined
