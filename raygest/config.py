"""Recipes: every setting that shapes a result, in one flat table that checks itself."""

import difflib
import math
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from raygest import storage
from raygest.errors import InputError

SNIPPET_FRAMES = 16
SHIPPED = Path(__file__).parent / "recipes"

# The frames that each network sees, in steps of 1 / snippet_fps from the one that it answers for.
OFFSETS = {"3d": range(1 - SNIPPET_FRAMES, 1), "2d": range(1), "scnn": range(-2, 3)}

Mode = Literal[
    "snippet", "window", "snippet_5fps", "window_5fps", "causal", "lag", "offline",
    "st_cnn", "tcn_causal", "tcn_10", "tcn_75", "tcn_rl", "lstm", "lstm_lag", "ms_tcn", "ms_tcn_offline",
]  # fmt: skip


class Recipe(BaseModel):
    """The defaults are those of the recipe `fast`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    camera: Literal["capture1", "capture2"] = "capture1"
    """Which video of a JIGSAWS trial is used."""
    decoder: Literal["pyav", "decord"] = "pyav"
    """The library that decodes video."""
    size: int = Field(default=112, ge=16, le=512, multiple_of=2)
    """Side of the network's square input, in pixels."""
    store_fps: float = Field(default=10, gt=0, le=120)
    """Frames kept per second of video. A multiple of `fps`; more gives finer pace jitter."""
    fps: float = Field(default=5, gt=0)
    """Predictions per second of video. A multiple of `snippet_fps`."""
    snippet_fps: float = Field(default=5, gt=0)
    """Frame rate within a snippet."""

    network: Literal["3d", "2d", "scnn"] = "3d"
    """The frame model: the dense 3D ResNet-18, the 2D ResNet-18, or Lea's S-CNN."""
    width: int = Field(default=64, ge=4, le=256)
    """Channels in the 3D network's first layer. Pretrained weights need 64."""
    shortcut: Literal["auto", "A", "B"] = "auto"
    """Where a block changes shape, A pads with zeros and B convolves. `auto` follows `init`."""
    init: str = Field(default="imagenet", min_length=1)
    """`imagenet`, `random`, the path or URI of a weights file, or a MODEL."""
    inflation: Literal["mean", "centre"] = "centre"
    """How a 2D kernel becomes 3D: spread evenly over time, or placed in the middle frame."""
    bootstrap: bool = False
    """First train the 2D network on the same fold, and start the 3D one from that."""

    epochs: int = Field(default=35, ge=1, le=100_000)
    """Length of training. The last epoch is the one that is scored."""
    snippets_per_epoch: int = Field(default=3200, ge=1, le=1_000_000)
    """Rounded up to whole batches."""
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
    crop: Literal["anywhere", "corners"] = "anywhere"
    """Where a training crop may lie. `corners` is the paper's 13 positions."""
    jitter: float = Field(default=1, ge=0, le=2)
    """Strength of the random changes to rotation, colour and pace."""
    mixup: float = Field(default=0.5, ge=0, le=0.5)
    """The largest share of another snippet that is blended in."""
    seed: int = Field(default=0, ge=0)
    """With the fold and the repeat, it decides every random choice."""
    precision: Literal["auto", "fp32"] = "auto"
    """`auto` uses 16-bit arithmetic where the device has it."""
    kernels: Literal["torch", "triton"] = "torch"
    """`triton` trains on a GPU with raygest's own kernels for the stem, which have not yet run on one."""

    modes: tuple[Mode, ...] = Field(
        default=("snippet", "window", "causal", "lag", "offline"), min_length=1
    )
    """The ways of turning the network's output into labels that are scored."""
    temporal_effort: float = Field(default=1, gt=0, le=100)
    """Scales the training length of every temporal model that the modes need."""
    chosen_on: tuple[str, ...] = ()
    """Written by a search: short hashes of each video and trial that it saw. Scores on those are marked."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        for high, low in (("store_fps", "fps"), ("fps", "snippet_fps")):
            ratio = getattr(self, high) / getattr(self, low)
            if not math.isclose(ratio, round(ratio)):
                raise ValueError(
                    f"{high} ({getattr(self, high):g}) must be a multiple of {low} ({getattr(self, low):g})"
                )
        if any(mode.endswith("_5fps") for mode in self.modes) and (
            self.fps % 5 or 5 % self.snippet_fps
        ):
            raise ValueError(
                "the 5 fps modes need fps to be a multiple of 5, and 5 a multiple of snippet_fps"
            )
        if len(set(self.modes)) < len(self.modes):
            raise ValueError("modes names a mode twice")
        if self.bootstrap and (self.network, self.width, self.shortcut == "A") != ("3d", 64, False):
            raise ValueError("bootstrap needs network=3d, width=64 and shortcuts of type B")
        return self

    def stages(self) -> list["Recipe"]:
        """The frame models that a fold trains, each starting from the one before."""
        return [self.updated({"network": "2d", "bootstrap": False})] * self.bootstrap + [self]

    @property
    def offsets(self) -> range:
        return OFFSETS[self.network]

    @property
    def labelled_offsets(self) -> range:
        """The frames that the network gives scores for."""
        return self.offsets if self.network == "3d" else range(1)

    @property
    def frames_ahead(self) -> int:
        """Predictions from the frame that the network answers for to the last that it sees."""
        return self.offsets[-1] * self.snippet_stride

    @property
    def stored_side(self) -> int:
        """The short side of stored frames: 256 for a size of 224, and in proportion."""
        return self.size + 2 * round(self.size / 14)

    @property
    def store_stride(self) -> int:
        """Stored frames from one prediction to the next."""
        return round(self.store_fps / self.fps)

    @property
    def snippet_stride(self) -> int:
        """Predictions from one frame of a snippet to the next."""
        return round(self.fps / self.snippet_fps)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.snippets_per_epoch / self.batch_size)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def updated(self, changes: Mapping[str, Any], source: str = "recipe") -> "Recipe":
        """This recipe with some keys changed. `source` is what an error blames."""
        try:
            return Recipe.model_validate({**self.model_dump(), **changes})
        except ValidationError as error:
            raise InputError(f"{source}: " + "; ".join(map(_explain, error.errors()))) from None

    @classmethod
    def check_key(cls, key: str, value: Any, source: str) -> None:
        """Refuses a value that is wrong whatever the other keys are."""
        try:
            cls.model_validate({key: value})
        except ValidationError as error:
            if faults := [_explain(fault) for fault in error.errors() if fault["loc"]]:
                raise InputError(f"{source}: {faults[0]}") from None

    def params(self) -> dict[str, Any]:
        """The keys that are worth showing."""
        return self.model_dump(exclude={"chosen_on"})

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump())


def recipe_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def recipe_name(given: str | None, data: str | None) -> str:
    """The recipe that a job uses. Without DATA, it runs on generated videos."""
    has_data = data or os.environ.get("RAYGEST_DATA")
    return given or os.environ.get("RAYGEST_RECIPE") or ("fast" if has_data else "demo")


def load_recipe(name: str, settings: Sequence[str] = ()) -> Recipe:
    """A shipped recipe or a TOML file, with `KEY=VALUE` settings applied."""
    location = str(SHIPPED / f"{name}.toml") if name in recipe_names() else storage.absolute(name)
    if not storage.is_file(location):
        raise InputError(
            f"{name}: neither a file nor one of the recipes {', '.join(recipe_names())}"
        )
    keys = read_toml(location) | dict(map(_parse_setting, settings))
    return Recipe().updated(keys, f"{name} with --set" if settings else name)


def read_toml(location: str) -> dict[str, Any]:
    try:
        return tomllib.loads(storage.read_text(location, limit=1 << 20))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{location}: not valid TOML: {error}") from None


def _parse_setting(setting: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"--set {setting}: expected KEY=VALUE")
    if isinstance(getattr(Recipe(), key, None), tuple):
        return key, [item.strip("\"' ") for item in text.strip("[]").split(",") if item.strip()]
    return key, text.strip("\"'")


def _explain(error: Any) -> str:
    if not error["loc"]:
        return str(error["ctx"]["error"])
    key = error["loc"][0]
    if error["type"] != "extra_forbidden":
        return f"{key} is {error['input']!r}, but {error['msg'].replace('Input ', '')}"
    close = difflib.get_close_matches(key.lower(), list(Recipe.model_fields), n=1)
    return f"unknown key {key!r}" + (f" (did you mean {close[0]!r}?)" if close else "")
