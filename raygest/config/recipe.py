"""A recipe: every setting that shapes a result, in one flat table that checks itself."""

import difflib
import math
import re
from collections.abc import Mapping
from typing import Any, Literal, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from raygest.config.later_keys import with_later_keys
from raygest.config.members import MEMBER_NETWORKS, read_members, spell_members
from raygest.errors import InputError
from raygest.region import spell_region

TIMM = "timm:"
OWN_CLASS = re.compile(r"(?!timm:)[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")


class Recipe(BaseModel):
    """The settings of a study. The defaults are those of the recipe `fast`.

    The names of networks and modes are checked against their tables, by `require_known`.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    camera: Literal["capture1", "capture2"] = "capture1"
    """Which video of a JIGSAWS trial is used."""
    decoder: Literal["pyav", "decord"] = "pyav"
    """The library that reads video files."""
    size: int = Field(default=112, ge=16, le=512, multiple_of=2)
    """Side of the network's square input, in pixels."""
    region: str = "whole"
    """The part of the picture that the network sees: `whole`, `centre` or a rectangle."""
    store_fps: float = Field(default=10, gt=0, le=120)
    """Frames kept per second of video. A multiple of `fps`; more gives finer pace jitter."""
    fps: float = Field(default=5, gt=0)
    """Predictions per second of video. A multiple of `snippet_fps`."""
    snippet_fps: float = Field(default=5, gt=0)
    """Frame rate within a snippet."""

    network: str = "3d"
    """`light`, `motion`, `3d`, `2d`, `scnn`, `timm:NAME`, `package.module:Class` or `features`."""
    ensemble: str = ""
    """Further frame networks to train and average, each as the keys in which it differs."""
    frozen: bool = False
    """The frame network keeps its initial weights, and reads each frame once for all folds."""
    features: Literal["auto", "join", "none"] = "auto"
    """Whether feature files join a video network's features. `auto`: if the manifest names any."""
    features_fps: float = Field(default=0, ge=0, le=10_000)
    """Rows a second in feature files, unless the manifest says. At 0, a row is a frame."""
    width: int = Field(default=64, ge=4, le=256)
    """Channels in the first layer of `3d` or `light`. Pretrained weights for `3d` need 64."""
    shortcut: Literal["auto", "A", "B"] = "auto"
    """Where a block changes shape, A pads with zeros and B convolves. `auto` follows `init`."""
    init: str = Field(default="imagenet", min_length=1)
    """`imagenet`, `random`, the path or URI of a weights file, or a MODEL."""
    inflation: Literal["mean", "centre"] = "centre"
    """How a 2D kernel becomes 3D: spread evenly over time, or placed in the middle frame."""
    bootstrap: bool = False
    """First train the 2D network on the same fold, and start the 3D one from that."""

    epochs: int = Field(default=35, ge=1, le=100_000)
    """Length of the frame network's training."""
    keep: Literal["last", "best"] = "last"
    """The weights that are kept: the last, or in `train` those that score best on `val`."""
    snippets_per_epoch: int = Field(default=3200, ge=1, le=1_000_000)
    """Rounded up to whole batches."""
    scale_with_data: bool = False
    """Training lengths are for an hour of labelled video, and follow the square root of that."""
    batch_size: int = Field(default=32, ge=2, le=4096)
    """Snippets in a step, over all workers."""
    learning_rate: float = Field(default=6e-4, gt=0)
    """AdamW's peak rate."""
    schedule: Literal["cosine", "steps"] = "cosine"
    """`cosine` warms up, then decays to zero. `steps` divides by 5 after each fifth of training."""
    weight_decay: float = Field(default=0.05, ge=0)
    """AdamW's decay. At 0 the optimiser is plain Adam."""
    frame_weights: Literal["equal", "recent"] = "equal"
    """How the loss weighs a snippet's frames. `recent` grows with the square of the position."""
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    """Share of each target that is spread over all gestures."""
    balance: float = Field(default=0.5, ge=0, le=1)
    """0 draws gestures as often as they occur, 1 draws all equally often."""
    crop: Literal["anywhere", "corners", "around"] = "anywhere"
    """Where training crops lie: `corners` is the paper's 13 places, `around` near the region."""
    crop_beyond_centre: bool = False
    """With `region=centre`, training crops range over the whole picture, as in the paper."""
    jitter: float = Field(default=1, ge=0, le=2)
    """Strength of the random changes to rotation, colour and pace."""
    mixup: float = Field(default=0.5, ge=0, le=0.5)
    """The largest share of another snippet that is blended in."""
    seed: int = Field(default=0, ge=0)
    """With the fold and the repeat, it decides every random choice."""
    precision: Literal["auto", "fp32"] = "auto"
    """`auto` uses 16-bit arithmetic where the device has it."""
    kernels: Literal["torch", "triton"] = "torch"
    """`triton` trains on a GPU with raygest's own kernels for the stem. Slower on an H100."""

    modes: tuple[str, ...] = Field(
        default=("snippet", "window", "causal", "lag", "offline"), min_length=1
    )
    """The ways of turning the network's output into labels that are scored."""
    temporal: str = "none"
    """`none`, `dilated`, `long` or `package.module:Class`, for modes with no model of their own."""
    temporal_effort: float = Field(default=1, gt=0, le=100)
    """Scales the training length of every temporal model that the modes need."""
    hmm_balance: float = Field(default=0, ge=0, le=1)
    """The HMM divides each answer by its gesture's share of the training time, to this power."""
    causal_evidence: float = Field(default=1, gt=0)
    """In `causal`, the observations that a second counts for. More makes labels change sooner."""
    causal_hmm_weight: float = Field(default=1, ge=0, le=1)
    """In `causal`, 1 goes by the HMM's posterior, and 0 by the newest answer alone."""
    causal_caution: float = Field(default=0, ge=0, le=2)
    """In `causal`, how much surer a label must be to follow one that it seldom follows."""
    offline_evidence: float = Field(default=1, gt=0)
    """In `offline`, the observations that a second counts for. Fewer give fewer segments."""
    offline_ending: bool = False
    """In `offline`, a video is expected to end with a gesture that ends training videos."""
    lag_seconds: float = Field(default=3, ge=0, le=60)
    """How long `lag` waits before it settles a label."""
    calibrate: bool = True
    """Without `val` videos, `train` fits a second model to calibrate the first's confidence."""
    chosen_on: tuple[str, ...] = ()
    """Written by a search: fingerprints of the videos that it saw. Scores on those are marked."""

    @field_validator("region", mode="before")
    @classmethod
    def _spell_region(cls, written: Any) -> str:
        return spell_region(written)

    @field_validator("ensemble", mode="before")
    @classmethod
    def _spell_ensemble(cls, written: Any) -> str:
        return spell_members([_typed(member) for member in read_members(written)])

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.trains_network:
            _require_multiple("store_fps", self.store_fps, "fps", self.fps)
        if self.reads_video:
            _require_multiple("fps", self.fps, "snippet_fps", self.snippet_fps)
        if len(set(self.modes)) < len(self.modes):
            raise ValueError("modes names a mode twice")
        fits_2d_weights = self.network == "3d" and self.width == 64 and self.shortcut != "A"
        if self.bootstrap and not fits_2d_weights:
            raise ValueError("bootstrap needs network=3d, width=64 and shortcuts of type B")
        if self.ensemble:
            self._check_ensemble()
        return self

    def _check_ensemble(self) -> None:
        if self.frozen or self.bootstrap:
            raise ValueError("an ensemble cannot have frozen or bootstrap; add --set ensemble=")
        for member in self.members():
            if member.network not in MEMBER_NETWORKS:
                raise ValueError(
                    f"an ensemble's networks are among {', '.join(MEMBER_NETWORKS)}, "
                    f"which {member.network} is not; --set ensemble= trains one alone"
                )

    def members(self) -> list["Recipe"]:
        """A recipe for each network of the model: the recipe's own, then those of `ensemble`."""
        first = self.model_copy(update={"ensemble": ""})
        others = [first.model_copy(update=_typed(keys)) for keys in read_members(self.ensemble)]
        return [first, *others]

    def stages(self) -> dict[str, "Recipe"]:
        """The frame networks that a fold trains, in order, under names of their own."""
        if not self.trains_network:
            return {}
        if self.bootstrap:
            return {"2d": self.model_copy(update={"network": "2d", "bootstrap": False}), "3d": self}
        first, *others = self.members()
        numbered = {f"{each.network}_{number}": each for number, each in enumerate(others, 2)}
        return {first.network: first} | numbered

    def scaled_to(self, labelled_seconds: float) -> "Recipe":
        """This recipe with its training lengths for so much labelled video."""
        if not self.scale_with_data:
            return self
        factor = math.sqrt(labelled_seconds / 3600)
        lengths = {
            "snippets_per_epoch": math.ceil(factor * self.snippets_per_epoch),
            "temporal_effort": factor * self.temporal_effort,
            "scale_with_data": False,
        }
        return self.model_copy(update=lengths)

    @property
    def default_mode(self) -> str:
        """The mode in which a model predicts if none is named."""
        return "window" if self.temporal_model == "none" else "lag"

    @property
    def reads_video(self) -> bool:
        """Whether a frame network looks at pictures."""
        return self.network != "features"

    @property
    def reads_feature_files(self) -> bool:
        """Whether each video needs a feature file."""
        return not self.reads_video or self.features == "join"

    @property
    def trains_network(self) -> bool:
        """Whether a fold trains a frame network. If not, all folds have the same features."""
        return self.reads_video and not self.frozen

    @property
    def temporal_model(self) -> str:
        """`temporal`, or the least that will do where the frame network cannot answer alone."""
        if self.temporal != "none":
            return self.temporal
        if not self.trains_network:
            return "linear"
        return "dilated" if self.reads_feature_files else "none"

    @property
    def own_classes(self) -> list[str]:
        """The user's own modules that it names."""
        return [name for name in (self.network, self.temporal) if OWN_CLASS.fullmatch(name)]

    @property
    def padded_size(self) -> int:
        """The short side that `centre` is cut from, and the largest crop: 256 for a size of 224."""
        return self.size + 2 * round(self.size / 14)

    @property
    def stores_surroundings(self) -> bool:
        """Whether stored pictures hold more than the region, for training crops to range over."""
        return self.region == "centre" and self.crop_beyond_centre and self.trains_network

    @property
    def stored_side(self) -> int:
        """The short side of stored pictures."""
        return self.padded_size if self.stores_surroundings else self.size

    @property
    def stored_fps(self) -> float:
        """The rate of the store. Features are only needed where there is a prediction."""
        return self.store_fps if self.trains_network else self.fps

    @property
    def store_stride(self) -> int:
        """Stored frames from one prediction to the next."""
        return round(self.stored_fps / self.fps)

    @property
    def snippet_stride(self) -> int:
        """Predictions from one frame of a snippet to the next."""
        return max(1, round(self.fps / self.snippet_fps))

    @property
    def steps_per_epoch(self) -> int:
        """Training steps in an epoch."""
        return math.ceil(self.snippets_per_epoch / self.batch_size)

    @property
    def steps(self) -> int:
        """Training steps in all."""
        return self.epochs * self.steps_per_epoch

    def updated(self, changes: Mapping[str, Any], source: str = "recipe") -> "Recipe":
        """This recipe with some keys changed. `source` is what an error blames."""
        try:
            return Recipe.model_validate({**self.model_dump(), **changes})
        except ValidationError as error:
            faults = "; ".join(map(_explain, error.errors()))
            raise InputError(f"{source}: {faults}") from None

    @classmethod
    def from_stored(cls, keys: Mapping[str, Any], source: str) -> "Recipe":
        """The recipe of a stored run or model, whichever release wrote it."""
        return cls().updated(with_later_keys(keys), source)

    @classmethod
    def check_key(cls, key: str, value: Any, source: str) -> None:
        """Refuses a value that is wrong whatever the other keys are."""
        try:
            cls.model_validate({key: value})
        except ValidationError as error:
            own_faults = [fault for fault in error.errors() if fault["loc"]]
            if own_faults:
                raise InputError(f"{source}: {_explain(own_faults[0])}") from None

    def params(self) -> dict[str, Any]:
        """The keys that are worth showing."""
        return self.model_dump(exclude={"chosen_on"})

    def to_toml(self) -> str:
        """The text of a recipe file."""
        return tomli_w.dumps(self.model_dump())


def _typed(keys: Mapping[str, str]) -> dict[str, Any]:
    """A member's keys, checked and with the types of a recipe's."""
    try:
        return Recipe.model_validate(keys).model_dump(include=set(keys))
    except ValidationError as error:
        raise ValueError(f"in it {_explain(error.errors()[0])}") from None


def _require_multiple(high_key: str, high: float, low_key: str, low: float) -> None:
    ratio = high / low
    if not math.isclose(ratio, round(ratio)):
        raise ValueError(f"{high_key} ({high:g}) must be a multiple of {low_key} ({low:g})")


def _explain(fault: Any) -> str:
    """One of pydantic's errors, in a few words."""
    if not fault["loc"]:
        return str(fault["ctx"]["error"])
    key = fault["loc"][0]
    if fault["type"] != "extra_forbidden":
        wanted = fault["msg"].removeprefix("Value error, ").replace("Input ", "")
        return f"{key} is {fault['input']!r}, but {wanted}"
    close = difflib.get_close_matches(key.lower(), list(Recipe.model_fields), n=1)
    if close:
        return f"unknown key {key!r} (did you mean {close[0]!r}?)"
    return f"unknown key {key!r}"
