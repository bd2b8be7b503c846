"""The recipe key `region`: which part of the picture a network sees."""

from typing import Any, NamedTuple

EXPECTED = "should be whole, centre, or LEFT,TOP,RIGHT,BOTTOM as shares of the picture from 0 to 1"


class Rectangle(NamedTuple):
    """A part of the upright picture. Each edge is a share of its width or height."""

    left: float
    top: float
    right: float
    bottom: float


WHOLE = Rectangle(0, 0, 1, 1)


def spell_region(written: Any) -> str:
    """The one spelling of a region, from text or a list. Raises ValueError if it is none."""
    if isinstance(written, list | tuple):
        written = ",".join(map(str, written))
    text = str(written).strip().casefold()
    if text in ("centre", "center"):
        return "centre"
    rectangle = rectangle_of(text)
    if rectangle == WHOLE:
        return "whole"
    return ",".join(f"{edge:g}" for edge in rectangle)


def rectangle_of(region: str) -> Rectangle:
    """The rectangle of any region but `centre`, which depends on the picture's shape."""
    if region == "whole":
        return WHOLE
    try:
        left, top, right, bottom = map(float, region.strip("[]()").split(","))
    except ValueError:
        raise ValueError(EXPECTED) from None
    if not all(0 <= edge <= 1 for edge in (left, top, right, bottom)):
        raise ValueError(EXPECTED)
    if left >= right or top >= bottom:
        raise ValueError("should have LEFT less than RIGHT, and TOP less than BOTTOM")
    return Rectangle(left, top, right, bottom)
