"""Search spaces: a TOML file that gives recipe keys a list of choices, a range, or one value."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from raygest import storage
from raygest.config import Recipe, read_toml
from raygest.errors import InputError

MAX_GRID = 10_000
FIXED = (
    "camera",
    "modes",
    "chosen_on",
)  # These decide what is scored, so candidates must agree on them.


class Range(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    low: float
    high: float
    log: bool = False
    step: float | None = None


@dataclass(frozen=True)
class Space:
    location: str
    keys: dict[str, list[Any] | Range]

    def grid(self) -> list[dict[str, Any]]:
        if ranges := [key for key, values in self.keys.items() if isinstance(values, Range)]:
            raise InputError(
                f"{self.location}: a grid needs lists of choices, but {ranges[0]} is a range"
            )
        if self.size > MAX_GRID:
            raise InputError(
                f"{self.location}: a grid of {self.size:,} is past the limit of {MAX_GRID:,}"
            )
        return [
            dict(zip(self.keys, values, strict=True))
            for values in itertools.product(*self.keys.values())
        ]

    @property
    def size(self) -> float:
        return math.prod(
            math.inf if isinstance(values, Range) else len(values) for values in self.keys.values()
        )

    def extremes(self, recipe: Recipe) -> list[Recipe]:
        """The recipe with one key at a time set to each choice or bound, where that is possible."""
        changes = [{key: value} for key, values in self.keys.items() for value in _listed(values)]
        return [recipe] + [
            changed for change in changes if (changed := _if_possible(recipe, change))
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            key: values.model_dump(exclude_none=True) if isinstance(values, Range) else values
            for key, values in self.keys.items()
        }


def read_space(name: str) -> Space:
    location = storage.absolute(name)
    keys: dict[str, list[Any] | Range] = {}
    for key, written in read_toml(location).items():
        if key in FIXED:
            raise InputError(
                f"{location}: {key} decides what is scored, so cannot be searched; use --set"
            )
        values = keys[key] = (
            _range(key, written, location)
            if isinstance(written, dict)
            else written
            if isinstance(written, list)
            else [written]
        )
        if not _listed(values):
            raise InputError(f"{location}: {key} has no choices")
        for value in _listed(values):
            Recipe.check_key(key, value, location)
    if not keys:
        raise InputError(f"{location}: names no key to search")
    return Space(location, keys)


def is_whole(key: str) -> bool:
    return Recipe.model_fields[key].annotation is int


def _range(key: str, written: dict[str, Any], location: str) -> Range:
    try:
        span = Range.model_validate(written)
    except ValidationError:
        raise InputError(
            f"{location}: {key} is not a range like {{ low = 1e-4, high = 1e-3, log = true }}"
        ) from None
    if span.low >= span.high or (span.log and (span.low <= 0 or span.step)) or (span.step or 1) < 0:
        raise InputError(
            f"{location}: {key} needs low < high and a step above 0; with log, low > 0 and no step"
        )
    return (
        span.model_copy(update={"step": 2})
        if key == "size" and not (span.step or span.log)
        else span
    )


def _listed(values: list[Any] | Range) -> list[Any]:
    return [values.low, values.high] if isinstance(values, Range) else values


def _if_possible(recipe: Recipe, change: dict[str, Any]) -> Recipe | None:
    try:
        return recipe.updated(change)
    except InputError:
        return None
