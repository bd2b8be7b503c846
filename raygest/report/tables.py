"""A report's tables, and the formats that they are exported in."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from raygest.metrics.intervals import Interval, estimate
from raygest.metrics.scores import TITLES
from raygest.metrics.tables import VideoScores, means_by
from raygest.report import published
from raygest.report.findings import Findings
from raygest.report.notes import notes_on
from raygest.text import as_csv, latex, look_ahead, markdown

Cell = str | float | Interval | None


class Table(NamedTuple):
    caption: str
    header: list[str]
    rows: list[list[Cell]]


def tables_of(runs: Sequence[Findings]) -> dict[str, Table]:
    """By the name of each one's exported file."""
    tables = {"scores": _scores(runs)}
    if len(runs) > 1:
        tables["differences"], tables["differences_by_user"] = _differences(runs[0], runs[1:])
    for number, run in enumerate(runs, 1):
        if run.modes:
            tables |= {prefix(number, runs) + name: table for name, table in _details(run).items()}
    return tables


def prefix(number: int, runs: Sequence[Findings]) -> str:
    return f"run{number}_" * (len(runs) > 1)


def shown(cell: Cell) -> str:
    if isinstance(cell, Interval):
        return shown(cell.mean) + (
            "" if cell.low is None else f" ({shown(cell.low)} to {shown(cell.high)})"
        )
    return "" if cell is None else cell if isinstance(cell, str) else f"{cell:z.1f}"


def _scores(runs: Sequence[Findings]) -> Table:
    rows: list[list[Cell]] = []
    for run in runs:
        source = run.name + " (selection score)" * run.results["selection_score"]
        for mode, summary in run.results["summary"].items():
            rows.append(
                [
                    source,
                    mode,
                    look_ahead(summary["look_ahead_seconds"]),
                    *_estimates(run.entries(mode)),
                ]
            )
    if all(run.is_suturing for run in runs):
        rows += [
            ["Published", name, look_ahead(delay), *scores, None, None]
            for name, delay, *scores in published.ROWS
        ]
    caption = "Mean scores over videos, in percent, with 95% intervals from resampling users."
    notes = dict.fromkeys(note for run in runs for note in notes_on(run.results))
    return Table(" ".join([caption, *notes]), ["Run", "Mode", "Look-ahead", *TITLES.values()], rows)


def _estimates(entries: Sequence[VideoScores]) -> Iterator[Interval]:
    users = [entry["user"] for entry in entries]
    return (estimate([entry["scores"][metric] for entry in entries], users) for metric in TITLES)


def _differences(first: Findings, others: Sequence[Findings]) -> tuple[Table, Table]:
    overall: list[list[Cell]] = []
    by_user: list[list[Cell]] = []
    for run in others:
        pairs = [(mode, mode) for mode in run.modes if mode in first.modes]
        for mode, base_mode in pairs or (
            [(run.mode, first.mode)] if run.modes and first.modes else []
        ):
            base, new = (
                means_by("video", first.entries(base_mode)),
                means_by("video", run.entries(mode)),
            )
            users = {entry["video"]: entry["user"] for entry in run.entries(mode)}
            entries: list[VideoScores] = [
                {
                    "user": users[video],
                    "scores": {
                        metric: new[video][metric] - base[video][metric] for metric in TITLES
                    },
                }
                for video in new
                if video in base
                and first.hashes[video]["annotation"] == run.hashes[video]["annotation"]
            ]
            title = mode if mode == base_mode else f"{mode} against {base_mode}"
            overall.append(
                [
                    run.name,
                    title,
                    str(len(entries)),
                    *(_estimates(entries) if entries else [None] * len(TITLES)),
                ]
            )
            by_user += [
                [run.name, title, user, *scores.values()]
                for user, scores in means_by("user", entries).items()
            ]
    caption = f"Each run minus {first.name}, in points, on the videos that both scored against the same labels"
    return (
        Table(
            f"{caption}, with 95% intervals from resampling users.",
            ["Run", "Mode", "Videos", *TITLES.values()],
            overall,
        ),
        Table(f"{caption}, for each user.", ["Run", "Mode", "User", *TITLES.values()], by_user),
    )


def _details(run: Findings) -> dict[str, Table]:
    by_user, by_gesture = (
        means_by("user", run.entries(run.mode)),
        means_by("mode", run.results["videos"], "gestures"),
    )
    truth, predicted = (run.seconds_per_video(side) for side in ("truth", "predicted"))
    return {
        "users": Table(
            f"Scores of each user in the mode {run.mode}.",
            ["User", *TITLES.values()],
            [[user, *(by_user[user][metric] for metric in TITLES)] for user in run.users],
        ),
        "gestures": Table(
            "F1 of each gesture, as a mean over the videos that have it.",
            ["Gesture", *run.modes],
            [
                [gesture, *(by_gesture[mode].get(gesture) for mode in run.modes)]
                for gesture in run.gestures
            ],
        ),
        "time": Table(
            "Seconds that each user spends on each gesture in an average video.",
            ["User", "Labels", *run.gestures, "All"],
            [
                [user, title, *seconds[row].tolist(), float(seconds[row].sum())]
                for row, user in enumerate(run.users)
                for title, seconds in (("annotated", truth), ("predicted", predicted))
            ],
        ),
    }


def as_markdown(table: Table) -> str:
    lines = [list(map(markdown, row)) for row in _as_text(table)]
    lines.insert(1, ["---"] * len(table.header))
    return f"{markdown(table.caption)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(table: Table) -> str:
    """For the package booktabs."""
    header, *rows = (" & ".join(map(latex, row)) + r" \\" for row in _as_text(table))
    alignment = "".join(
        "r" if _is_numeric(table, column) else "l" for column in range(len(table.header))
    )
    body = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex(table.caption)}}}",
            *body,
            r"\end{table}",
            "",
        ]
    )


def as_spreadsheet(table: Table) -> str:
    """An interval's bounds get columns of their own."""
    wide = [
        any(isinstance(row[column], Interval) for row in table.rows)
        for column in range(len(table.header))
    ]
    header = [
        name + end
        for name, is_wide in zip(table.header, wide, strict=True)
        for end in ("", " low", " high")[: 1 + 2 * is_wide]
    ]

    def cells(row: list[Cell]) -> Iterator[object]:
        for cell, is_wide in zip(row, wide, strict=True):
            parts = cell if isinstance(cell, Interval) else (cell, None, None)[: 1 + 2 * is_wide]
            yield from (round(part, 3) if isinstance(part, float) else part for part in parts)

    return as_csv([header, *(list(cells(row)) for row in table.rows)])


def _as_text(table: Table) -> list[list[str]]:
    return [table.header, *(list(map(shown, row)) for row in table.rows)]


def _is_numeric(table: Table, column: int) -> bool:
    return not any(isinstance(row[column], str) for row in table.rows)


WRITERS: dict[str, Callable[[Table], str]] = {
    ".tex": as_latex,
    ".md": as_markdown,
    ".csv": as_spreadsheet,
}
