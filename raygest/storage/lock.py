"""A lock that keeps a folder to one job at a time. A job that was killed does not keep it."""

import _thread
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from raygest.errors import InputError, RaygestError
from raygest.storage import s3
from raygest.storage.files import explained, remove
from raygest.storage.locations import is_s3, join

RENEWAL_SECONDS = 3.0
RENEWALS_MISSED = 6  # Before another job takes a lease over.
CONDITION_NOT_MET = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")

logger = logging.getLogger(__name__)


class InUse(InputError):
    """Another job holds the folder."""


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Holds a folder for the length of the block. Raises InUse if another job has it."""
    location = join(folder, ".lock")
    in_use = InUse(f"{folder}: another job is using this folder")
    if is_s3(folder):
        with _leased(location, in_use):
            yield
        return
    lock = FileLock(location, blocking=False)
    try:
        with explained(folder):
            lock.acquire()
    except Timeout:
        raise in_use from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _leased(location: str, in_use: InputError) -> Iterator[None]:
    """Holds a lease on S3, and interrupts the main thread if another job takes it over.

    The holder keeps rewriting an object. A newcomer watches whether it changes, so no clocks are
    compared.
    """
    lease = _Lease(location)
    with explained(location):
        if not lease.acquire():
            raise in_use
        if not lease.renew():
            remove(location)
            raise InputError(
                f"{location}: the S3 server does not take conditional writes (If-Match)"
            )
    released = threading.Event()
    lost = threading.Event()

    def renew() -> None:
        while not released.wait(RENEWAL_SECONDS):
            try:
                with explained(location):
                    if lease.renew():
                        continue
                    holder, _ = lease.read()
                if holder not in (None, lease.holder):
                    lost.set()
                    _thread.interrupt_main()
                    return
                cause = f"{location}: the S3 server refused the write"
            except RaygestError as error:
                cause = str(error)
            logger.warning("The lock was not renewed, so another job could take it. %s", cause)

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        if lost.is_set():
            raise in_use
        thread.join()
        remove(location)


class _Lease:
    """An S3 object that names its holder, and changes only by conditional writes."""

    def __init__(self, location: str) -> None:
        self.holder = uuid.uuid4().hex
        bucket, key = s3.split(location)
        self._object = {"Bucket": bucket, "Key": key}

    def acquire(self) -> bool:
        """Takes the lease if it is free, or if its holder has stopped renewing it."""
        if self.write(IfNoneMatch="*"):
            return True
        _, first_version = self.read()
        if first_version is not None:
            self._wait_for_change(first_version)
        _, last_version = self.read()
        if first_version and last_version:
            return self._replace(first_version)  # Refused if the holder has renewed it.
        return self.write(IfNoneMatch="*")

    def renew(self) -> bool:
        """Rewrites the object, unless another job has taken it. Says whether that worked."""
        holder, version = self.read()
        if version is None:
            return self.write(IfNoneMatch="*")
        return holder == self.holder and self._replace(version)

    def _replace(self, version: str) -> bool:
        """Some servers, such as Ceph, match an ETag only without its quotes."""
        return self.write(IfMatch=version) or self.write(IfMatch=version.strip('"'))

    def _wait_for_change(self, version: str) -> None:
        """Waits until the object changes, or until its holder has missed too many renewals."""
        for _ in range(RENEWALS_MISSED):
            _, current_version = self.read()
            if current_version != version:
                return
            time.sleep(RENEWAL_SECONDS)

    def read(self) -> tuple[str | None, str | None]:
        """The holder and the object's version, if there is one."""
        body, version = self._get()
        return body and body.partition(" ")[0], version

    def write(self, **condition: str) -> bool:
        """Writes the object if S3 finds the condition met, and says whether it did."""
        body = f"{self.holder} {time.time_ns()}"
        try:
            s3.client().put_object(Body=body.encode(), **self._object, **condition)
        except s3.client().exceptions.ClientError as error:
            if s3.error_code(error) not in CONDITION_NOT_MET:
                raise
            # A retry is refused if the first attempt did arrive.
            found, _ = self._get()
            return found == body
        return True

    def _get(self) -> tuple[str | None, str | None]:
        try:
            answer = s3.client().get_object(**self._object)
        except s3.client().exceptions.NoSuchKey:
            return None, None
        return answer["Body"].read().decode(), answer["ETag"]
