"""A report's figures, as SVG."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from raygest.report.findings import Findings
from raygest.text import colour

STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "raygest",
    "text.parse_math": False,
    "font.size": 9,
}
MOST_NUMBERED = 20  # Gestures, beyond which a matrix has no room for numbers,
MOST_NAMED = 60  # and rows, beyond which it has none for names.


def draw_all(run: Findings) -> dict[str, str]:
    with (
        matplotlib.rc_context(STYLE),
        warnings.catch_warnings(action="ignore"),
    ):  # Glyphs are the viewer's business.
        confusion = run.confusion()
        shares = 100 * confusion / confusion.sum(1, keepdims=True).clip(min=1)
        figures = {
            "confusion": _matrix(
                shares, run.gestures, "Annotated gesture", "Predicted as (% of its frames)"
            ),
            "transitions_annotated": _matrix(
                run.transitions("truth"), run.gestures, "From", "To, as annotated"
            ),
            "transitions_predicted": _matrix(
                run.transitions("predicted"), run.gestures, "From", "To, as predicted"
            ),
            "time": _time(run),
        }
        if any(fold.get("curves") for fold in run.results["folds"]):
            figures["learning"] = _learning(run)
        return {name: _svg(figure) for name, figure in figures.items()}


def _matrix(values: np.ndarray, names: Sequence[str], down: str, across: str) -> Figure:
    side = min(9.0, 2.4 + 0.25 * len(names))
    figure = Figure((side, side))
    axes = figure.subplots(subplot_kw={"xlabel": across, "ylabel": down})
    axes.imshow(values, cmap="Blues", vmin=0, interpolation="none")
    if len(names) <= MOST_NAMED:
        slanted: Any = (
            {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
            if max(map(len, names)) > 3
            else {}
        )
        axes.set_xticks(range(len(names)), _shortened(names), **slanted)
        axes.set_yticks(range(len(names)), _shortened(names))
    for row, column in np.argwhere(values >= 0.5) if len(names) <= MOST_NUMBERED else ():
        ink = "white" if values[row, column] > 0.55 * values.max() else "black"
        axes.text(column, row, f"{values[row, column]:.0f}", color=ink, ha="center", va="center")
    return figure


def _time(run: Findings) -> Figure:
    users, seconds = run.users[:MOST_NAMED], run.seconds_per_video("truth")[:MOST_NAMED]
    figure = Figure((7, 1 + 0.28 * len(users)))
    axes = figure.subplots(
        subplot_kw={"xlabel": "Annotated seconds in an average video", "ylabel": "User"}
    )
    bars = [
        axes.barh(
            range(len(users)),
            seconds[:, number],
            left=seconds[:, :number].sum(1),
            color=colour(number),
            ec="white",
        )
        for number in range(min(len(run.gestures), MOST_NAMED))
    ]
    axes.set_yticks(range(len(users)), _shortened(users))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(
        bars,
        _shortened(run.gestures[: len(bars)]),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        ncols=1 + len(bars) // 13,
    )
    return figure


def _learning(run: Findings) -> Figure:
    folds = run.results["folds"]
    names = list(dict.fromkeys(name for fold in folds for name in fold["curves"]))
    held_out = list(dict.fromkeys(fold["user"] for fold in folds))
    rows, columns = -(-len(names) // 3), min(3, len(names))
    figure, lines = Figure((2 + 3 * columns, 3 * rows)), {}
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(
            rows, columns, place, xlabel="Step" if name in ("loss", "loss_2d") else "Epoch"
        )
        axes.set_ylabel(f"Training {name.replace('_', ' of ', 1)}")
        axes.spines[["top", "right"]].set_visible(False)
        for fold in (fold for fold in folds if name in fold["curves"]):
            ink = colour(held_out.index(fold["user"]))
            (lines[fold["user"]],) = axes.plot(
                *np.transpose(fold["curves"][name]), color=ink, linewidth=1
            )
    figure.tight_layout()
    if len(lines) <= MOST_NUMBERED:
        figure.legend(
            lines.values(),
            _shortened(list(lines)),
            title="Fold",
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
    return figure


def _shortened(names: Sequence[str]) -> list[str]:
    return [name if len(name) <= 28 else f"{name[:18]}…{name[-9:]}" for name in names]


def _svg(figure: Figure) -> str:
    file = io.StringIO()
    figure.savefig(
        file,
        format="svg",
        bbox_inches="tight",
        metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    )
    return file.getvalue()
