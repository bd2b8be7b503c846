"""Writes a job's MLflow record from a thread of its own, so that a slow or absent server never holds up training."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from raygest.errors import RaygestError, without_passwords
from raygest.tracking.runs import Run, connect, shown_uri

GRACE_SECONDS = 10  # For which a job that has failed or was interrupted waits for MLflow.

logger = logging.getLogger(__name__)


class Recorder:
    def __init__(
        self, key: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]
    ) -> None:
        self._open = lambda: Run(connect(), key, name, params, tags)
        self._runs: dict[str, Run] = {}
        self._waiting: dict[str, Callable[[], Any]] = {}
        self._topics: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_waiting, daemon=True)
        self._thread.start()
        self.soon("", self.parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Marks the runs that an error or Ctrl-C leaves open."""

        def close() -> None:
            self._stop()
            for run in self._runs.values() if kind else ():
                run.end("KILLED" if kind is KeyboardInterrupt else "FAILED")

        closing = threading.Thread(target=_attempt, args=[close], daemon=True)
        closing.start()
        closing.join(GRACE_SECONDS)

    def parent(self) -> Run:
        if "" not in self._runs:
            self._runs[""] = self._open()
        return self._runs[""]

    def child(self, name: str, params: Mapping[str, Any]) -> Run:
        if name not in self._runs:
            self._runs[name] = self.parent().child(name, params)
        return self._runs[name]

    def soon(self, topic: str, write: Callable[[], Any]) -> None:
        """Writes when there is time. A later write on the same topic replaces this one, and a failure is let go."""
        self._waiting[topic] = write
        self._topics.put(topic)

    @contextmanager
    def finishing(self, warn: Callable[[str], None] | None) -> Iterator[None]:
        """For the last writes, which make the record whole. Without `warn`, their failure is an error."""
        self._stop()
        try:
            yield
        except RaygestError:
            raise
        except Exception as error:
            _log(error)
            message = (
                f"The MLflow record at {shown_uri()} is incomplete ({type(error).__name__}). "
                "The results are safe; repeat the command to complete the record."
            )
            if warn is None:
                raise RaygestError(message) from None
            warn(message)

    def _write_waiting(self) -> None:
        for topic in iter(self._topics.get, None):
            if write := self._waiting.pop(topic, None):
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
