"""How a fold tells its job how far it has come, and the record that it leaves at the end."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from raygest import storage
from raygest.training.version import this_maker

if TYPE_CHECKING:  # The processes that only pass a status on are spared importing torch.
    from raygest.training.curves import Curve

FORMAT = 1
RECORD = "fold.json"
REPORT_SECONDS = 0.5


@dataclass
class Status:
    """The state of the fold that writes to `folder`."""

    folder: str
    shares: dict[str, float] = field(default_factory=dict)
    """How much of each stage is done."""
    curves: dict[str, "Curve"] = field(default_factory=dict)
    snippets_per_second: float | None = None
    checkpoint: str | None = None
    """The location of its newest checkpoint, or in the end of its model."""
    notes: list[str] = field(default_factory=list)
    """What the user should be told."""
    finished: bool = False

    def cost_done(self, costs: Mapping[str, float]) -> float:
        """The work so far, given the cost of each stage."""
        return sum(costs[stage] * share for stage, share in self.shares.items())


Notify = Callable[[Status], None]


class Reporter:
    """Keeps a fold's status, and passes it on."""

    def __init__(self, folder: str, notify: Notify) -> None:
        self.status = Status(folder)
        self._notify = notify
        self._started = time.time()
        self._sent_at = -math.inf

    def send(self) -> None:
        """Passes the status on now."""
        self._notify(self.status)
        self._sent_at = time.monotonic()

    def progress(self, stage: str, share: float) -> None:
        """Notes how much of a stage is done, and passes that on now and then."""
        self.status.shares[stage] = share
        if time.monotonic() - self._sent_at >= REPORT_SECONDS:
            self.send()

    def saved(self, checkpoint: str) -> None:
        """Notes a new checkpoint, which the next status names."""
        self.status.checkpoint = checkpoint

    def note(self, text: str) -> None:
        """Passes on a line for the user."""
        self.status.notes.append(text)
        self.send()

    def write_record(self, hardware: str) -> None:
        """Writes the file that marks the fold as finished."""
        record = {
            "format": FORMAT,
            "made_by": this_maker(),
            "hardware": hardware,
            "seconds": time.time() - self._started,
            "snippets_per_second": self.status.snippets_per_second,
            "curves": self.status.curves,
            "notes": self.status.notes,
        }
        storage.write_json(storage.join(self.status.folder, RECORD), record)

    def finish(self) -> None:
        """Says that the fold is finished."""
        self.status.shares = dict.fromkeys(self.status.shares, 1)
        self.status.finished = True
        self.send()


def finished_fold(folder: str) -> dict[str, Any] | None:
    """The record of a fold, once all its files are written."""
    location = storage.join(folder, RECORD)
    if not storage.is_file(location):
        return None
    return storage.read_json(location, FORMAT)
