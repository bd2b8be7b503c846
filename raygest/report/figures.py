"""A report's figures, as SVG."""

import io
import math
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
CURVES = {
    "loss": "Training loss",
    "val_accuracy": "Validation accuracy (%)",
    "val_average_f1": "Validation average F1 (%)",
}
MOST_NUMBERED = 20  # With more gestures, a matrix has no room for numbers.
MOST_NAMED = 60  # With more rows, it has no room for names.


def draw_all(run: Findings) -> dict[str, str]:
    """Draws a run's figures, and returns the SVG of each by name."""
    # Warnings of missing glyphs do not apply: the viewer draws the text, in its own fonts.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        figures = _of_scored_videos(run) if run.modes else {}
        if any(fold.get("curves") for fold in run.results["folds"]):
            figures["learning"] = _learning_curves(run)
        return {name: _svg(figure) for name, figure in figures.items()}


def _of_scored_videos(run: Findings) -> dict[str, Figure]:
    confusion = run.confusion()
    annotated_frames = confusion.sum(1, keepdims=True).clip(min=1)
    percentages = 100 * confusion / annotated_frames
    return {
        "confusion": _matrix(
            percentages,
            run.gestures,
            ylabel="Annotated gesture",
            xlabel="Predicted as (% of its frames)",
        ),
        "transitions_annotated": _matrix(
            run.transitions("truth"), run.gestures, ylabel="From", xlabel="To, as annotated"
        ),
        "transitions_predicted": _matrix(
            run.transitions("predicted"), run.gestures, ylabel="From", xlabel="To, as predicted"
        ),
        "time": _time_per_gesture(run),
    }


def _matrix(values: np.ndarray, names: Sequence[str], *, ylabel: str, xlabel: str) -> Figure:
    """A heat map with a row and a column for each name."""
    side_inches = min(9.0, 2.4 + 0.25 * len(names))
    figure = Figure(figsize=(side_inches, side_inches))
    axes = figure.subplots(subplot_kw={"xlabel": xlabel, "ylabel": ylabel})
    axes.imshow(values, cmap="Blues", vmin=0, interpolation="none")
    if len(names) <= MOST_NAMED:
        slant: dict[str, Any] = {}
        if max(len(name) for name in names) > 3:
            slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(names)), _shortened(names), **slant)
        axes.set_yticks(range(len(names)), _shortened(names))
    if len(names) <= MOST_NUMBERED:
        for row, column in np.argwhere(values >= 0.5).tolist():
            value = values[row, column]
            ink = "white" if value > 0.55 * values.max() else "black"
            axes.text(column, row, f"{value:.0f}", color=ink, ha="center", va="center")
    return figure


def _time_per_gesture(run: Findings) -> Figure:
    """A stacked bar for each user: the annotated seconds of each gesture in an average video."""
    users = run.users[:MOST_NAMED]
    gestures = run.gestures[:MOST_NAMED]
    seconds = run.seconds_per_video("truth")[:MOST_NAMED]
    figure = Figure(figsize=(7, 1 + 0.28 * len(users)))
    axes = figure.subplots(
        subplot_kw={"xlabel": "Annotated seconds in an average video", "ylabel": "User"}
    )
    bars = []
    for number in range(len(gestures)):
        bar = axes.barh(
            range(len(users)),
            seconds[:, number],
            left=seconds[:, :number].sum(1),
            color=colour(number),
            ec="white",
        )
        bars.append(bar)
    axes.set_yticks(range(len(users)), _shortened(users))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(
        bars,
        _shortened(gestures),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        ncols=1 + len(bars) // 13,
    )
    return figure


def _learning_curves(run: Findings) -> Figure:
    """A plot for each training curve, three to a row, with a line for each fold."""
    folds = run.results["folds"]
    names = list(dict.fromkeys(name for fold in folds for name in fold["curves"]))
    held_out_users = list(dict.fromkeys(fold["user"] for fold in folds))
    rows = math.ceil(len(names) / 3)
    columns = min(3, len(names))
    figure = Figure(figsize=(2 + 3 * columns, 3 * rows))
    line_of_user = {}
    for place, name in enumerate(names, start=1):
        measure = next(measure for measure in CURVES if name.startswith(measure))
        model = name.removeprefix(measure).lstrip("_") or "frame network"
        axes = figure.add_subplot(rows, columns, place, title=model, ylabel=CURVES[measure])
        axes.set_xlabel("Step or epoch" if name != measure else "Step")
        axes.spines[["top", "right"]].set_visible(False)
        for fold in folds:
            if name not in fold["curves"]:
                continue
            ink = colour(held_out_users.index(fold["user"]))
            steps_and_values = np.transpose(fold["curves"][name])
            (line,) = axes.plot(*steps_and_values, color=ink, linewidth=1)
            line_of_user[fold["user"]] = line
    figure.tight_layout()
    if 1 < len(line_of_user) <= MOST_NUMBERED:
        figure.legend(
            line_of_user.values(),
            _shortened(list(line_of_user)),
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
    no_metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
    figure.savefig(file, format="svg", bbox_inches="tight", metadata=no_metadata)
    return file.getvalue()
