"""Keeps a folder to one job. A job that was killed does not keep it."""

import _thread
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from raygest.errors import InputError, RaygestError
from raygest.storage import s3
from raygest.storage.files import explained, remove
from raygest.storage.locations import is_s3, join

RENEWAL_SECONDS = 3.0
RENEWALS_MISSED = 6  # Before another job takes a lease over.


@contextmanager
def locked(folder: str) -> Iterator[None]:
    location, in_use = (
        join(folder, ".lock"),
        InputError(f"{folder}: another job is using this folder"),
    )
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
    """The holder keeps rewriting an object. A newcomer watches whether it changes, so no clocks are compared."""
    lease = _Lease(location)
    with explained(location):
        if not lease.write(IfNoneMatch="*"):
            _, version = lease.read()
            for _ in range(RENEWALS_MISSED):
                if version is None or lease.read()[1] != version:
                    break
                time.sleep(RENEWAL_SECONDS)
            if not (
                lease.write(IfMatch=version)
                if lease.read()[1] and version
                else lease.write(IfNoneMatch="*")
            ):
                raise in_use
    released, lost = threading.Event(), threading.Event()

    def renew() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with suppress(RaygestError), explained(location):
                holder, version = lease.read()
                if holder not in (None, lease.holder):
                    lost.set()
                    return _thread.interrupt_main()
                lease.write(**{"IfMatch": version} if version else {"IfNoneMatch": "*"})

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
    def __init__(self, location: str) -> None:
        self.holder = uuid.uuid4().hex
        self._object = dict(zip(("Bucket", "Key"), s3.split(location), strict=True))

    def read(self) -> tuple[str | None, str | None]:
        """The holder and the object's version, if there is one."""
        try:
            answer = s3.client().get_object(**self._object)
        except s3.client().exceptions.NoSuchKey:
            return None, None
        return answer["Body"].read().decode().partition(" ")[0], answer["ETag"]

    def write(self, **condition: str) -> bool:
        try:
            s3.client().put_object(
                Body=f"{self.holder} {time.time_ns()}".encode(), **self._object, **condition
            )
        except s3.client().exceptions.ClientError as error:
            if s3.error_code(error) not in (
                "PreconditionFailed",
                "ConditionalRequestConflict",
                "NoSuchKey",
            ):
                raise
            return (
                self.read()[0] == self.holder
            )  # A retry is refused if the first attempt did arrive.
        return True
