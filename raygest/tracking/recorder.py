"""Writes a job's MLflow record from a thread of its own, so that a slow or absent server never holds up training."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Self

from raygest.errors import RaygestError, without_passwords
from raygest.tracking.runs import Run, connect, shown_uri

logger = logging.getLogger(__name__)


class Recorder:
    def __init__(self, key: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        self._open = lambda: Run(connect(), key, name, params, tags)
        self._runs: dict[str, Run] = {}
        self._thread = ThreadPoolExecutor(1)
        self._waiting: dict[str, Callable[[], None]] = {}
        self._lock = threading.Lock()
        self.soon("", self.parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Marks the runs that an error or Ctrl-C leaves open."""
        self._thread.shutdown(cancel_futures=True)
        try:
            for run in self._runs.values() if kind else ():
                run.end("KILLED" if kind is KeyboardInterrupt else "FAILED")
        except Exception as error:
            _log(error)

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
        with self._lock:
            if topic not in self._waiting:
                self._thread.submit(self._attempt, topic)
            self._waiting[topic] = write

    @contextmanager
    def finishing(self, warn: Callable[[str], None] | None) -> Iterator[None]:
        """For the last writes, which make the record whole. Without `warn`, their failure is an error."""
        self._thread.shutdown(cancel_futures=True)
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

    def _attempt(self, topic: str) -> None:
        with self._lock:
            write = self._waiting.pop(topic)
        try:
            write()
        except Exception as error:
            _log(error)


def _log(error: Exception) -> None:
    logger.warning("MLflow failed: %s", without_passwords(f"{type(error).__name__}: {error}"))
