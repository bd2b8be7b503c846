"""Search spaces: a TOML file that gives recipe keys a list of choices, a range, or one value."""

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from raygest import storage
from raygest.config import Recipe, read_toml
from raygest.errors import InputError

MAX_GRID = 10_000
# These decide what is scored, so candidates must agree on them.
FIXED = ("camera", "fps", "modes", "features", "features_fps", "lag_seconds", "chosen_on")


class Range(BaseModel):
    """The numbers from `low` to `high`, optionally on a log scale or in steps."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    low: float
    high: float
    log: bool = False
    step: float | None = None


@dataclass(frozen=True)
class Space:
    """The recipe keys that a search varies, each with its choices or its range."""

    location: str
    keys: dict[str, list[Any] | Range]

    def grid(self) -> list[dict[str, Any]]:
        """Every combination of the choices. Refuses ranges, and grids that are too large."""
        ranges = [key for key, values in self.keys.items() if isinstance(values, Range)]
        if ranges:
            raise InputError(
                f"{self.location}: a grid needs lists of choices, but {ranges[0]} is a range"
            )
        if self.size > MAX_GRID:
            raise InputError(
                f"{self.location}: a grid of {self.size:,} is past the limit of {MAX_GRID:,}"
            )
        combinations = itertools.product(*self.keys.values())
        return [dict(zip(self.keys, values, strict=True)) for values in combinations]

    @property
    def size(self) -> float:
        """The number of combinations, which is infinite if any key has a range."""
        return math.prod(
            math.inf if isinstance(values, Range) else len(values) for values in self.keys.values()
        )

    def extremes(self, recipe: Recipe) -> list[Recipe]:
        """The recipe, then its valid variants with one key set to one choice or bound."""
        recipes = [recipe]
        for key, values in self.keys.items():
            for value in _choices_or_bounds(values):
                with suppress(InputError):
                    recipes.append(recipe.updated({key: value}))
        return recipes

    def own_classes(self, recipe: Recipe) -> list[str]:
        """The user's own modules that the recipe or a choice names."""
        return sorted({name for variant in self.extremes(recipe) for name in variant.own_classes})

    def to_json(self) -> dict[str, Any]:
        """The keys with their choices or ranges, as values that JSON can hold."""
        return {
            key: values.model_dump(exclude_none=True) if isinstance(values, Range) else values
            for key, values in self.keys.items()
        }


def read_space(name: str) -> Space:
    """Reads a search space from a TOML file, and checks every choice and bound."""
    location = storage.absolute(name)
    keys: dict[str, list[Any] | Range] = {}
    for key, written in read_toml(location).items():
        require_searchable(key, location)
        values = _values(key, written, location)
        to_check = _choices_or_bounds(values)
        if not to_check:
            raise InputError(f"{location}: {key} has no choices")
        for value in to_check:
            Recipe.check_key(key, value, location)
        keys[key] = values
    if not keys:
        raise InputError(f"{location}: names no key to search")
    return Space(location, keys)


def require_searchable(key: str, source: str) -> None:
    """Refuses a key in which candidates must agree. `source` is what the error blames."""
    if key in FIXED:
        raise InputError(
            f"{source}: {key} decides what is scored, so cannot be searched; use --set"
        )


def is_whole(key: str) -> bool:
    """Whether a recipe key takes integers."""
    return Recipe.model_fields[key].annotation is int


def _values(key: str, written: Any, location: str) -> list[Any] | Range:
    """A table is a range, an array lists choices, and anything else is the only choice."""
    if isinstance(written, dict):
        return _range(key, written, location)
    if isinstance(written, list):
        return written
    return [written]


def _range(key: str, written: dict[str, Any], location: str) -> Range:
    try:
        span = Range.model_validate(written)
    except ValidationError:
        raise InputError(
            f"{location}: {key} is not a range like {{ low = 1e-4, high = 1e-3, log = true }}"
        ) from None
    is_empty = span.low >= span.high
    is_bad_log = span.log and (span.low <= 0 or span.step)
    steps_backwards = span.step is not None and span.step <= 0
    if is_empty or is_bad_log or steps_backwards:
        raise InputError(
            f"{location}: {key} needs low < high and a step above 0; with log, low > 0 and no step"
        )
    if key == "size" and not span.step and not span.log:
        return span.model_copy(update={"step": 2})  # A size must be even.
    return span


def _choices_or_bounds(values: list[Any] | Range) -> list[Any]:
    return [values.low, values.high] if isinstance(values, Range) else values
