"""The table of modes. A mode is a route from the frame network's outputs to labels."""

from dataclasses import dataclass

import numpy as np

from raygest.config import OWN_CLASS, Recipe
from raygest.decoding.decoder import Decoder, Labels, Outputs, Timing
from raygest.decoding.hmm import CausalDecoder, LagDecoder, OfflineDecoder
from raygest.decoding.rl_agent import AGENT_TCN, AgentDecoder
from raygest.decoding.sequence_models import SequenceModels
from raygest.decoding.temporal import temporal_stage
from raygest.decoding.window import SnippetDecoder, WindowDecoder
from raygest.errors import InputError, RecipeError
from raygest.models.networks import network_type, require_network
from raygest.models.temporal import temporal_design


@dataclass(frozen=True)
class Mode:
    """A decoder, and what stands between the frame network and it."""

    decoder: type[Decoder]
    temporal: str | None = None
    """A row of `TEMPORAL_MODELS`, which is trained for the mode. By default, the recipe's."""
    fps: float | None = None
    """The rate of its labels, where that is below the recipe's."""


MODES = {
    "snippet": Mode(SnippetDecoder),
    "window": Mode(WindowDecoder),
    "snippet_5fps": Mode(SnippetDecoder, fps=5),
    "window_5fps": Mode(WindowDecoder, fps=5),
    "causal": Mode(CausalDecoder),
    "lag": Mode(LagDecoder),
    "offline": Mode(OfflineDecoder),
    "st_cnn": Mode(SnippetDecoder, temporal="st_cnn"),
    "tcn_causal": Mode(SnippetDecoder, temporal="tcn_causal"),
    "tcn_10": Mode(SnippetDecoder, temporal="tcn_10"),
    "tcn_75": Mode(SnippetDecoder, temporal="tcn_75"),
    "tcn_51": Mode(SnippetDecoder, temporal=AGENT_TCN),
    "tcn_rl": Mode(AgentDecoder, temporal=AGENT_TCN),
    "lstm": Mode(SnippetDecoder, temporal="lstm"),
    "lstm_lag": Mode(LagDecoder, temporal="lstm"),
    "ms_tcn": Mode(SnippetDecoder, temporal="ms_tcn"),
    "ms_tcn_offline": Mode(OfflineDecoder, temporal="ms_tcn"),
}

# For each value of the recipe key `temporal`: the model for decoders with a bounded look-ahead,
# and the one for those that wait for the whole video.
RECIPE_TEMPORAL_MODELS = {
    "linear": ("linear", "linear"),
    "dilated": ("dilated_causal", "dilated"),
    "long": ("long_causal", "long"),
}


@dataclass(frozen=True)
class Route:
    """A mode as it runs under a recipe."""

    mode: Mode
    recipe: Recipe

    @classmethod
    def of(cls, name: str, recipe: Recipe) -> "Route":
        """The route of the mode with this name."""
        return cls(MODES[name], recipe)

    @property
    def temporal(self) -> str | None:
        """The temporal model that it goes through, if any."""
        name = self.recipe.temporal_model
        if self.mode.temporal or name == "none":
            return self.mode.temporal
        causal, two_sided = RECIPE_TEMPORAL_MODELS.get(name, (name, name))
        waits_for_the_end = self.mode.decoder.look_ahead(self._timing_after(causal)) is None
        return two_sided if waits_for_the_end else causal

    @property
    def needs_features(self) -> bool:
        """Whether it reads the frame network's features, besides its probabilities."""
        return self.temporal is not None or self.mode.decoder.reads_features

    @property
    def thinning(self) -> int:
        """It labels one in so many of the frames that the network answers for."""
        return round(self.recipe.fps / (self.mode.fps or self.recipe.fps))

    @property
    def timing(self) -> Timing:
        """How the decoder's input lies in time."""
        return self._timing_after(self.temporal)

    @property
    def look_ahead_seconds(self) -> float | None:
        """No frame later than this changes a label. None stands for the whole video."""
        network_frames = network_type(self.recipe).frames_ahead(self.recipe)
        temporal_frames = temporal_design(self.temporal).frames_ahead if self.temporal else 0
        decoder_rows = self.mode.decoder.look_ahead(self.timing)
        if temporal_frames is None or decoder_rows is None:
            return None
        frames = network_frames + temporal_frames + decoder_rows * self.thinning
        return round(frames / self.recipe.fps, 6)

    def _timing_after(self, temporal: str | None) -> Timing:
        fps = self.recipe.fps / self.thinning
        if temporal:
            columns = temporal_design(temporal).columns
            stride = 1
        else:
            columns = network_type(self.recipe).columns
            stride = self.recipe.snippet_stride // self.thinning
        return Timing(fps, columns, stride, self.recipe.lag_seconds)


class Labeller:
    """Takes one video along a route. Folds, files and streams all get their labels from here."""

    def __init__(self, route: Route, learnt: SequenceModels) -> None:
        self.thinning = route.thinning
        self._decoder = route.mode.decoder(route.timing, route.recipe, learnt)
        self._temporal = temporal_stage(learnt.temporal[route.temporal]) if route.temporal else None
        self._rows_seen = 0

    def push(self, outputs: Outputs) -> Labels:
        """Takes the frame network's next outputs, and gives the labels that they settle."""
        labels = [self._decoder.no_labels()]
        for part in outputs.parts():
            labels.append(self._decode(self._temporal.push(part) if self._temporal else part))
        return Labels.joined(labels)

    def finish(self) -> Labels:
        """Ends the video, and gives the remaining labels."""
        held_back = self._temporal.finish() if self._temporal else None
        parts = held_back.parts() if held_back else []
        return Labels.joined([*map(self._decode, parts), self._decoder.finish()])

    def whole(self, outputs: Outputs) -> Labels:
        """The labels of a whole video."""
        return Labels.joined([self.push(outputs), self.finish()])

    def _decode(self, outputs: Outputs | None) -> Labels:
        if outputs is None:
            return self._decoder.no_labels()
        if not np.isfinite(outputs.probabilities).all():
            raise RecipeError("the model's outputs are not finite, so they give no label")
        first = -self._rows_seen % self.thinning
        self._rows_seen += outputs.frames
        thinned = outputs.rows(slice(first, None, self.thinning))
        if thinned.frames == 0:
            return self._decoder.no_labels()
        return self._decoder.push(thinned)


def modes_of(recipe: Recipe) -> list[str]:
    """The modes of a trained model: those that need no training of their own, and the recipe's."""
    free = [name for name, mode in MODES.items() if mode.temporal is None and mode.fps is None]
    return list(dict.fromkeys([*free, *recipe.modes]))


def temporal_models(recipe: Recipe) -> list[str]:
    """The temporal models that a fold trains. Modes share them, and they the frame network."""
    needed = {Route.of(name, recipe).temporal for name in modes_of(recipe)}
    return sorted(name for name in needed if name)


def _require_names(recipe: Recipe, source: str) -> None:
    """Refuses a network or a mode that is not in its table. `source` is what the error blames."""
    require_network(recipe, source)
    if OWN_CLASS.fullmatch(recipe.temporal):
        temporal_design(recipe.temporal)
    elif recipe.temporal not in ("none", *RECIPE_TEMPORAL_MODELS):
        raise InputError(
            f"{source}: temporal is {recipe.temporal!r}, but should be none, "
            f"{', '.join(RECIPE_TEMPORAL_MODELS)} or package.module:Class"
        )
    unknown = [name for name in recipe.modes if name not in MODES]
    if unknown:
        raise InputError(
            f"{source}: modes has {unknown[0]!r}, but the modes are {', '.join(MODES)}"
        )


def require_known(recipe: Recipe, source: str) -> None:
    """Refuses a recipe whose network or modes do not exist, or cannot run at its rates."""
    _require_names(recipe, source)
    for name in recipe.modes:
        fps = MODES[name].fps
        if fps is None:
            continue
        if recipe.fps % fps or fps % recipe.snippet_fps:
            raise InputError(
                f"{source}: the mode {name} needs fps to be a multiple of {fps:g}, "
                f"and {fps:g} a multiple of snippet_fps"
            )
        route = Route.of(name, recipe)
        if route.temporal and route.thinning > 1 and route.timing.columns > 1:
            raise InputError(f"{source}: the mode {name} needs fps={fps:g} or temporal=none")
