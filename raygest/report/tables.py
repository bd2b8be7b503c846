"""A report's tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from raygest.metrics.intervals import FEWEST_USERS, Interval, estimate
from raygest.metrics.scores import TITLES
from raygest.metrics.tables import VideoScores, means_by
from raygest.report import published
from raygest.report.findings import Findings
from raygest.report.notes import CALIBRATION_TITLES, is_selection, notes_on
from raygest.text import look_ahead

Cell = str | int | float | Interval | None
INTERVALS = f"with 95% intervals over users where there are at least {FEWEST_USERS}"


class Table(NamedTuple):
    """A table of a report, in no particular format."""

    caption: str
    header: list[str]
    rows: list[list[Cell]]
    is_selection: bool = False
    """Whether it holds scores of a recipe on the videos that it was chosen on."""


def tables_of(runs: Sequence[Findings]) -> dict[str, Table]:
    """All the tables of a report, by the name of each one's exported file."""
    tables = {"scores": _scores(runs)}
    if len(runs) > 1:
        overall, by_user = _differences(runs[0], runs[1:])
        tables["differences"] = _marked(overall, runs)
        tables["differences_by_user"] = _marked(by_user, runs)
    for number, run in enumerate(runs, start=1):
        run_prefix = prefix(number, runs)
        if run.results.get("validation", {}).get("summary"):
            tables[f"{run_prefix}validation"] = _validation(run)
        if run.results.get("to_correct"):
            tables[f"{run_prefix}to_correct"] = to_correct(run.results["to_correct"])
        if run.modes and run.results.get("calibration"):
            tables[f"{run_prefix}calibration"] = _marked(_calibration(run), [run])
        if run.modes:
            tables[f"{run_prefix}users"] = _marked(_scores_by_user(run), [run])
            tables[f"{run_prefix}gestures"] = _marked(_f1_by_gesture(run), [run])
            tables[f"{run_prefix}time"] = _marked(_time_per_gesture(run), [run])
    return tables


def _marked(table: Table, runs: Sequence[Findings]) -> Table:
    """A table that says so if it rests on selection scores, since it may be passed on alone."""
    if not any(is_selection(run.results) for run in runs):
        return table
    caption = f"{table.caption} Selection scores: the recipe was chosen on these videos."
    return table._replace(caption=caption, is_selection=True)


def prefix(number: int, runs: Sequence[Findings]) -> str:
    """What the names of a run's tables and figures begin with. A single run needs no prefix."""
    return f"run{number}_" if len(runs) > 1 else ""


def shown(cell: Cell) -> str:
    """A cell as text, with numbers to one decimal."""
    if cell is None:
        return ""
    if isinstance(cell, str | int):
        return str(cell)
    if isinstance(cell, Interval):
        if cell.low is None:
            return shown(cell.mean)
        return f"{shown(cell.mean)} ({shown(cell.low)} to {shown(cell.high)})"
    return f"{cell:z.1f}"


def _scores(runs: Sequence[Findings]) -> Table:
    """The headline table: a row for each run and mode, and for Suturing the published rows."""
    rows: list[list[Cell]] = []
    for run in runs:
        source = run.name
        if is_selection(run.results):
            source += " (selection score)"
        for mode, summary in run.results["summary"].items():
            delay = look_ahead(summary["look_ahead_seconds"])
            rows.append([source, mode, delay, *_estimates(run.entries(mode))])
    if all(run.is_suturing for run in runs):
        for method, delay_seconds, *scores in published.ROWS:
            unpublished = [None] * (len(TITLES) + 1 - len(scores))
            rows.append(["Published", method, look_ahead(delay_seconds), *scores, *unpublished])
    caption = f"Mean scores over videos, in percent, {INTERVALS}."
    distinct_notes = dict.fromkeys(note for run in runs for note in notes_on(run.results))
    return Table(
        caption=" ".join([caption, *distinct_notes]),
        header=["Run", "Mode", "Look-ahead", *TITLES.values(), "Users"],
        rows=rows,
    )


def _estimates(entries: Sequence[VideoScores], *, paired: bool = False) -> list[Cell]:
    """The mean of each metric with its interval, and then the number of users."""
    if not entries:
        return [*[None] * len(TITLES), 0]
    users = [entry["user"] for entry in entries]
    cells: list[Cell] = []
    for metric in TITLES:
        values = [entry["scores"][metric] for entry in entries]
        cells.append(estimate(values, users, paired=paired))
    return [*cells, len(set(users))]


def _differences(baseline: Findings, others: Sequence[Findings]) -> tuple[Table, Table]:
    """The paired differences between other runs and the baseline: overall, and for each user."""
    overall_rows: list[list[Cell]] = []
    user_rows: list[list[Cell]] = []
    for run in others:
        for mode, baseline_mode in _modes_to_compare(run, baseline):
            entries = _video_differences(
                run=run, mode=mode, baseline=baseline, baseline_mode=baseline_mode
            )
            title = mode if mode == baseline_mode else f"{mode} against {baseline_mode}"
            cells = _estimates(entries, paired=True)
            overall_rows.append([run.name, title, len(entries), *cells])
            for user, scores in means_by("user", entries).items():
                user_rows.append([run.name, title, user, *scores.values()])
    caption = (
        f"Each run minus {baseline.name}, in points, "
        "on the videos that both scored against the same labels"
    )
    overall = Table(
        caption=f"{caption}, {INTERVALS}.",
        header=["Run", "Mode", "Videos", *TITLES.values(), "Users"],
        rows=overall_rows,
    )
    by_user = Table(
        caption=f"{caption}, for each user.",
        header=["Run", "Mode", "User", *TITLES.values()],
        rows=user_rows,
    )
    return overall, by_user


def _modes_to_compare(run: Findings, baseline: Findings) -> list[tuple[str, str]]:
    """Pairs each mode that both runs have with itself, or else pairs their headline modes."""
    shared_modes = [mode for mode in run.modes if mode in baseline.modes]
    if shared_modes:
        return [(mode, mode) for mode in shared_modes]
    if run.modes and baseline.modes:
        return [(run.mode, baseline.mode)]
    return []


def _video_differences(
    *, run: Findings, mode: str, baseline: Findings, baseline_mode: str
) -> list[VideoScores]:
    """The run's scores minus the baseline's, for each video that has the same labels in both."""
    baseline_scores = means_by("video", baseline.entries(baseline_mode))
    run_scores = means_by("video", run.entries(mode))
    user_of_video = {entry["video"]: entry["user"] for entry in run.entries(mode)}
    entries: list[VideoScores] = []
    for video, scores in run_scores.items():
        if video not in baseline_scores:
            continue
        if baseline.hashes[video]["annotation"] != run.hashes[video]["annotation"]:
            continue
        differences = {metric: scores[metric] - baseline_scores[video][metric] for metric in TITLES}
        entries.append({"user": user_of_video[video], "scores": differences})
    return entries


def _scores_by_user(run: Findings) -> Table:
    by_user = means_by("user", run.entries(run.mode))
    rows: list[list[Cell]] = []
    for user in run.users:
        scores = [by_user[user][metric] for metric in TITLES]
        rows.append([user, *scores])
    return Table(
        caption=f"Scores of each user in the mode {run.mode}.",
        header=["User", *TITLES.values()],
        rows=rows,
    )


def _validation(run: Findings) -> Table:
    summary = run.results["validation"]["summary"]
    return Table(
        caption="Mean scores of the validation videos, which may have chosen the weights.",
        header=["Mode", *TITLES.values()],
        rows=[[mode, *(scores[metric] for metric in TITLES)] for mode, scores in summary.items()],
    )


def _calibration(run: Findings) -> Table:
    errors = run.results["calibration"]
    return Table(
        caption="The mean gap between confidence and accuracy on the scored videos, in points.",
        header=["Mode", *CALIBRATION_TITLES.values()],
        rows=[[mode, *map(errors[mode].get, CALIBRATION_TITLES)] for mode in run.modes],
    )


def to_correct(ranking: Sequence[dict[str, Any]]) -> Table:
    """The videos that no person has labelled, from the one that a correction would help most."""
    titles = {
        "video": "Video",
        "wrong_percent": "Likely wrong (%)",
        "wrong_seconds": "Likely wrong (s)",
        "unfamiliar_percent": "Unfamiliar (%)",
    }
    return Table(
        caption="The videos to correct, from the one that the model is least sure of.",
        header=list(titles.values()),
        rows=[[entry[key] for key in titles] for entry in ranking],
    )


def _f1_by_gesture(run: Findings) -> Table:
    by_mode = means_by("mode", run.results["videos"], "gestures")
    rows: list[list[Cell]] = []
    for gesture in run.gestures:
        scores = [by_mode[mode].get(gesture) for mode in run.modes]
        rows.append([gesture, *scores])
    return Table(
        caption="F1 of each gesture, as a mean over the videos that have it.",
        header=["Gesture", *run.modes],
        rows=rows,
    )


def _time_per_gesture(run: Findings) -> Table:
    annotated = run.seconds_per_video("truth")
    predicted = run.seconds_per_video("predicted")
    rows: list[list[Cell]] = []
    for number, user in enumerate(run.users):
        for title, seconds in (("annotated", annotated[number]), ("predicted", predicted[number])):
            rows.append([user, title, *seconds.tolist(), float(seconds.sum())])
    return Table(
        caption="Seconds that each user spends on each gesture in an average video.",
        header=["User", "Labels", *run.gestures, "All"],
        rows=rows,
    )
