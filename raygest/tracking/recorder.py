"""Writes a job's MLflow record from a thread of its own.

That way a slow or absent server never holds up training.
"""

import logging
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from raygest.errors import RaygestError, without_passwords
from raygest.tracking.connection import cause_of, connect, shown_uri
from raygest.tracking.runs import Run

GRACE_SECONDS = 10  # How long a job that has failed or was interrupted waits for MLflow.
PARENT = ""  # The parent run's name among the open runs, and the topic of opening it.

logger = logging.getLogger(__name__)


class Recorder:
    """A job's parent run and its children, with a queue of background writes to them."""

    def __init__(
        self, key: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]
    ) -> None:
        self._open_parent = lambda: Run(connect(), key, name, params, tags)
        self._runs: dict[str, Run] = {}
        self._waiting: dict[str, Callable[[], Any]] = {}
        self._topics: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_waiting, daemon=True)
        self._thread.start()
        self.soon(PARENT, self.parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Marks the runs that an error or Ctrl-C leaves open."""

        def close() -> None:
            self._stop()
            if error_type is None:
                return
            status = "KILLED" if error_type is KeyboardInterrupt else "FAILED"
            for run in self._runs.values():
                run.end(status)

        closing = threading.Thread(target=_attempt, args=[close], daemon=True)
        closing.start()
        closing.join(GRACE_SECONDS)

    def parent(self) -> Run:
        """The job's own run, which is opened on first use."""
        if PARENT not in self._runs:
            self._runs[PARENT] = self._open_parent()
        return self._runs[PARENT]

    def child(self, name: str, params: Mapping[str, Any]) -> Run:
        """The child run of this name, which is opened on first use."""
        if name not in self._runs:
            self._runs[name] = self.parent().child(name, params)
        return self._runs[name]

    def soon(self, topic: str, write: Callable[[], Any]) -> None:
        """Queues a write for the background thread.

        A later write on the same topic replaces this one if it is still waiting. A failure is
        only logged.
        """
        self._waiting[topic] = write
        self._topics.put(topic)

    @contextmanager
    def finishing(self, warn: Callable[[str], None] | None) -> Iterator[None]:
        """Stops the background thread, for a block with the last writes that complete the record.

        If MLflow fails in the block, `warn` is told. Without `warn`, the failure is an error.
        """
        self._stop()
        try:
            yield
        except RaygestError:
            raise
        except Exception as error:
            _log(error)
            message = (
                f"The MLflow record at {shown_uri()} is incomplete ({cause_of(error)}). "
                "The results are safe; repeat the command to complete the record."
            )
            if warn is None:
                raise RaygestError(message) from None
            warn(message)

    def _write_waiting(self) -> None:
        for topic in iter(self._topics.get, None):
            write = self._waiting.pop(topic, None)
            if write is not None:
                _attempt(write)

    def _stop(self) -> None:
        """Drops the writes that have not begun, and waits for one that has."""
        self._waiting.clear()
        self._topics.put(None)
        self._thread.join()


def _attempt(write: Callable[[], Any]) -> None:
    try:
        write()
    except Exception as error:
        _log(error)


def _log(error: Exception) -> None:
    logger.warning("MLflow failed: %s", without_passwords(f"{type(error).__name__}: {error}"))
