"""What the user sees: one progress display, tables, and no chatter from libraries."""

import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table

from raygest import storage
from raygest.errors import RaygestError
from raygest.metrics.scores import GESTURE_TITLES, PHASE_TITLES
from raygest.report.notes import CALIBRATION_TITLES, notes_on
from raygest.runs.display import Display
from raygest.text import examples, look_ahead

SCORED_APART = {
    "validation": "Validation",
    "known_users": "Known users",
    "trained_on": "Trained on",
}
MEASURE_SECONDS = 15  # How long steady work is timed before the time left is estimated.
PLAIN_UPDATE_SECONDS = 60  # Between lines of progress, where there is no terminal.


def plain_console(**options: Any) -> Console:
    """A console that prints file names and labels as they are, never reading them as markup."""
    console = Console(markup=False, highlight=False, emoji=False, **options)
    if not console.is_terminal:
        console.width = 200
    return console


def plain_table(*titles: str) -> Table:
    """An empty table with these columns, whose only line is under the header."""
    return Table(*titles, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def score_table(
    first: str, rows: Mapping[str, Mapping[str, Any]], titles: Mapping[str, str] = GESTURE_TITLES
) -> Table:
    """A table with a row of scores for each name. `first` is the title of the names' column."""
    is_timed = any("look_ahead_seconds" in scores for scores in rows.values())
    has_look_ahead = is_timed and titles is GESTURE_TITLES
    table = plain_table(first)
    if has_look_ahead:
        table.add_column("Look-ahead", justify="right")
    for title in titles.values():
        table.add_column(title, justify="right")
    for name, scores in rows.items():
        cells = [name]
        if has_look_ahead:
            cells.append(look_ahead(scores.get("look_ahead_seconds")))
        cells += ["" if scores.get(key) is None else f"{scores[key]:.1f}" for key in titles]
        table.add_row(*cells)
    return table


def duration(seconds: float) -> str:
    """A length of time in seconds, minutes or hours, whichever reads best."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


class Terminal(Display):
    """The display of a long job: a progress bar, and the results at the end.

    Without a terminal, as under `ray job submit`, it prints a line now and then instead of a bar.
    """

    def __init__(self) -> None:
        # A copy of the descriptor still reaches the user while `log_to` redirects the original.
        stdout = os.fdopen(os.dup(1), "w", errors="replace")
        self._console = plain_console(file=stdout)
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[left]}"),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._lock = threading.Lock()
        self.stage("Starting")

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()
        self._console.file.close()
        if error_type is KeyboardInterrupt:
            raise RaygestError(
                "interrupted; the same command, without any --fresh, resumes the run"
            )

    def say(self, text: str) -> None:
        """Prints a line that stays."""
        self._console.print(text, soft_wrap=True)

    def stage(self, title: str, total: float | None = None) -> None:
        """Replaces the progress bar with one for a new stage of the job."""
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._task = self._bar.add_task(title, total=total, left="")
        self._title = title
        self._total = total or 1
        self._done_by_part: dict[str, float] = {}
        self._done = 0.0
        self._done_in_this_attempt = 0.0
        self._began_at: float | None = None
        self._said_at: float | None = None

    def progress(self, done: float, part: str = "", *, resumable: bool = False) -> None:
        """Notes how much of one part of the stage is done, and updates the bar and the time left.

        The first report of a resumable part may hold an earlier attempt's work, so it does not
        count towards the pace.
        """
        with self._lock:
            now = time.monotonic()
            change = done - self._done_by_part.get(part, 0)
            may_be_resumed = resumable and part not in self._done_by_part
            if not may_be_resumed:
                self._done_in_this_attempt += change
            self._done += change
            self._done_by_part[part] = done
            self._began_at = self._began_at or now
            time_left = self._time_left(elapsed_seconds=now - self._began_at)
            if time_left and self._is_line_due(now):
                share_done = min(1, self._done / self._total)
                self.say(f"{self._title}: {share_done:.0%}, {time_left}.")
                self._said_at = now
            self._bar.update(self._task, completed=self._done, left=time_left)

    def _time_left(self, elapsed_seconds: float) -> str:
        """The estimate of the time left, in words. It is empty until the pace is known."""
        if elapsed_seconds < MEASURE_SECONDS or self._done_in_this_attempt <= 0:
            return ""
        work_left = max(0, self._total - self._done)
        seconds_left = work_left * elapsed_seconds / self._done_in_this_attempt
        return f"about {duration(seconds_left)} left"

    def _is_line_due(self, now: float) -> bool:
        """A stage's first estimate is always printed, and later ones only if there is no bar."""
        if self._said_at is None:
            return True
        return not self._console.is_terminal and now - self._said_at > PLAIN_UPDATE_SECONDS

    def results(self, results: dict[str, Any], folder: str) -> None:
        """Prints a job's scores, their caveats, and where its outputs are."""
        from raygest.tracking.connection import shown_uri

        if results["summary"]:
            first = "Test" if results["settings"]["job"] == "train" else "Mode"
            self._console.print(score_table(first, results["summary"]))
            calibration = results.get("calibration", {})
            rows = {
                mode: row | calibration.get(mode, {}) for mode, row in results["summary"].items()
            }
            self._console.print(score_table(first, rows, PHASE_TITLES | CALIBRATION_TITLES))
        for note in notes_on(results):
            self.say(note)
        for key, title in SCORED_APART.items():
            summary = results.get(key, {}).get("summary")
            if summary:
                self._console.print(score_table(title, summary))
        doubtful = [each["video"] for each in results.get("to_correct", ())]
        if doubtful:
            self.say(f"Most worth correcting: {examples(doubtful)}; see to_correct.csv.")
        self.say(f"Took {duration(results['wall_seconds'])}.")
        self.say(f"Results: {folder}\nReport:  {folder}/report.html\nMLflow:  {shown_uri()}")

    @contextmanager
    def log_to(self, name: str) -> Iterator[None]:
        """Sends standard output and error, where libraries print, to a log file of this name."""
        log = storage.local_home() / "logs" / f"{storage.safe_name(name)}.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        self.say(f"Log: {log}")
        originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        with log.open("ab") as file:
            _redirect(dict.fromkeys(originals, file.fileno()))
        try:
            yield
        except OSError as error:  # Libraries do not expect a print to fail.
            if error.errno not in storage.NO_ROOM:
                raise
            culprit = error.filename or f"{log} or a temporary file"
            raise RaygestError(f"{culprit}: {error.strerror}") from None
        finally:
            _redirect(originals)
            for descriptor in originals.values():
                os.close(descriptor)


def _redirect(targets: Mapping[int, int]) -> None:
    """Points each file descriptor at its target, after flushing what Python has buffered."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # The log's disk may be full.
            stream.flush()
    for descriptor, target in targets.items():
        os.dup2(target, descriptor)
