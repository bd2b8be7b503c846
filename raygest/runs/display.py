"""How a workflow tells the user what it is doing."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


class Display:
    """The interface of a display. This one shows nothing, as suits work inside a Tune trial."""

    def say(self, text: str) -> None:
        """Shows a line that stays."""

    def note(self, text: str) -> None:
        """Shows what was left out or tolerated."""
        self.say(f"Note: {text}")

    def stage(self, title: str, total: float | None = None) -> None:
        """Begins a stage of the job, which replaces the one before."""

    def progress(self, done: float, part: str = "", *, resumable: bool = False) -> None:
        """Shows how much of the stage is done, in one of the parts that add up to its total.

        The first report of a resumable part may hold an earlier attempt's work, so it says nothing
        about the pace.
        """

    def results(self, results: dict[str, Any], folder: str) -> None:
        """Shows the outcome of the job."""

    def log_to(self, name: str) -> AbstractContextManager[None]:
        """Sends what libraries print to a log file of this name."""
        return nullcontext()
