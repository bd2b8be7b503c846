"""How a workflow tells the user what it is doing."""

from contextlib import AbstractContextManager
from typing import Any, Protocol


class Display(Protocol):
    def say(self, text: str) -> None: ...

    def stage(self, title: str, total: float | None = None) -> None:
        """Begins a stage of the job, which replaces the one before."""

    def progress(self, done: float, part: str = "") -> None:
        """How much of the stage is done, in one of the parts that add up to its total."""

    def results(self, results: dict[str, Any], folder: str) -> None: ...

    def log_to(self, name: str) -> AbstractContextManager[None]:
        """Sends what libraries print to a log file of this name."""
