"""What `predict --live` prints."""

import json
import math
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from raygest.text import clock, flagged

if TYPE_CHECKING:
    from raygest.inference.stream import Estimate, Update

WARNING_SECONDS = 10  # From one warning about skipped frames to the next.

Updates = Iterable[tuple["Update", int]]
"""Updates, each with the number of frames that were skipped for it."""


def print_json(updates: Updates) -> None:
    """Prints a line of JSON for every update."""
    for update, skipped in _with_warnings(updates):
        record = {
            "current": _as_record(update.current) if update.current else None,
            "settled": [_as_record(estimate) for estimate in update.newly_settled],
            "skipped": skipped,
        }
        print(json.dumps(record), flush=True)


def print_changes(updates: Updates) -> None:
    """Prints a line whenever the current or the settled gesture changes."""
    shown: dict[str, str] = {}
    for update, _ in _with_warnings(updates):
        estimates = [("current", update.current)]
        estimates += [("settled", estimate) for estimate in update.newly_settled]
        for kind, estimate in estimates:
            if estimate is None:
                continue
            label = flagged(estimate.label, estimate.unfamiliar)
            if shown.get(kind) == label:
                continue
            shown[kind] = label
            line = f"{clock(estimate.seconds)}  {kind}  {estimate.confidence:.2f}  {label}"
            print(line, flush=True)


def _with_warnings(updates: Updates) -> Iterator[tuple["Update", int]]:
    total = 0
    warned_at = -math.inf
    for update, skipped in updates:
        total += skipped
        if skipped and update.current and update.current.seconds - warned_at >= WARNING_SECONDS:
            print(f"Falling behind: {total} frames skipped so far.", file=sys.stderr, flush=True)
            warned_at = update.current.seconds
        yield update, skipped


def _as_record(estimate: "Estimate") -> dict[str, object]:
    return {
        "seconds": round(estimate.seconds, 6),
        "label": estimate.label,
        "confidence": estimate.confidence,
        "unfamiliar": estimate.unfamiliar,
    }
