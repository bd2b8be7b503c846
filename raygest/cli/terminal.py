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
from raygest.metrics.scores import TITLES
from raygest.report.notes import notes_on
from raygest.runs.display import Display
from raygest.text import look_ahead

MEASURE_SECONDS = 15  # Of steady work, before a time is promised.
PLAIN_UPDATE_SECONDS = 60


def plain_console(**options: Any) -> Console:
    """File names and labels are printed as they are, never read as markup."""
    console = Console(markup=False, highlight=False, emoji=False, **options)
    if not console.is_terminal:
        console.width = 200
    return console


def plain_table(*titles: str) -> Table:
    return Table(*titles, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def score_table(first: str, rows: Mapping[str, Mapping[str, Any]]) -> Table:
    has_delay = any("look_ahead_seconds" in scores for scores in rows.values())
    table = plain_table(first)
    for title in ["Look-ahead"] * has_delay + list(TITLES.values()):
        table.add_column(title, justify="right")
    for name, scores in rows.items():
        delay = look_ahead(scores.get("look_ahead_seconds"))
        table.add_row(name, *[delay] * has_delay, *(f"{scores[metric]:.1f}" for metric in TITLES))
    return table


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Terminal(Display):
    """The display of a long job. Without a terminal, as under `ray job submit`, it prints a line now and then."""

    def __init__(self) -> None:
        self._console = plain_console(file=os.fdopen(os.dup(1), "w", errors="replace"))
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

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()
        self._console.file.close()
        if kind is KeyboardInterrupt:
            raise RaygestError("interrupted; the same command resumes the run")

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def stage(self, title: str, total: float | None = None) -> None:
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._task = self._bar.add_task(title, total=total, left="")
        self._title, self._total = title, total or 1
        self._parts: dict[str, float] = {}
        self._done = self._gained = 0.0
        self._began: float | None = None
        self._said_at: float | None = None

    def progress(self, done: float, part: str = "", *, resumable: bool = False) -> None:
        with self._lock:
            now = time.monotonic()
            change = done - self._parts.get(part, 0)
            self._gained += change if part in self._parts or not resumable else 0
            self._done += change
            self._parts[part] = done
            self._began = self._began or now
            left = ""
            if now - self._began >= MEASURE_SECONDS and self._gained > 0:
                left = f"about {duration(max(0, self._total - self._done) * (now - self._began) / self._gained)} left"
                is_due = (
                    not self._console.is_terminal
                    and now - (self._said_at or 0) > PLAIN_UPDATE_SECONDS
                )
                if self._said_at is None or is_due:
                    self.say(f"{self._title}: {min(1, self._done / self._total):.0%}, {left}.")
                    self._said_at = now
            self._bar.update(self._task, completed=self._done, left=left)

    def results(self, results: dict[str, Any], folder: str) -> None:
        from raygest.tracking.runs import shown_uri

        if results["summary"]:
            self._console.print(score_table("Mode", results["summary"]))
        for note in notes_on(results):
            self.say(note)
        if seen := results.get("trained_on", {}).get("summary"):
            self._console.print(score_table("Trained on", seen))
        self.say(f"Took {duration(results['wall_seconds'])}.")
        self.say(f"Results: {folder}\nReport:  {folder}/report.html\nMLflow:  {shown_uri()}")

    @contextmanager
    def log_to(self, name: str) -> Iterator[None]:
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
            raise RaygestError(
                f"{error.filename or f'{log} or a temporary file'}: {error.strerror}"
            ) from None
        finally:
            _redirect(originals)
            for descriptor in originals.values():
                os.close(descriptor)


def _redirect(targets: Mapping[int, int]) -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # The log's disk may be full.
            stream.flush()
    for descriptor, target in targets.items():
        os.dup2(target, descriptor)
