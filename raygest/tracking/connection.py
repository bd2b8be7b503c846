"""Reaching MLflow: the user's own server, or raygest's SQLite store in its home."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from raygest import storage
from raygest.errors import one_line, without_passwords
from raygest.tracking import backup

ARTIFACTS = "artifacts"
# Where MLflow keeps absolute paths. It offers no way to change them.
PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
LOGIN = "set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"
REFUSALS = {401: f"it refused the login with 401; {LOGIN}", 403: "it denied permission with 403"}


def tracking_uri() -> str:
    """Where MLflow keeps its runs: MLFLOW_TRACKING_URI, or raygest's own store."""
    return os.environ.get("MLFLOW_TRACKING_URI") or _own_uri()


def registry_uri() -> str:
    """Where it keeps registered models: MLFLOW_REGISTRY_URI, or with the runs."""
    return os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri()


def shown_uri(*, of_registry: bool = False) -> str:
    """The tracking or the registry URI without its password, for messages."""
    return without_passwords(registry_uri() if of_registry else tracking_uri())


def needs_backup() -> bool:
    """Whether the registry is on this machine's disk, while its models are in a bucket."""
    return storage.is_s3(storage.home()) and registry_uri() == _own_uri()


def connect() -> MlflowClient:
    """A client for tracking and the registry. Creates raygest's own store on its first use."""
    storage.local_home().mkdir(parents=True, exist_ok=True)
    # Processes race to create a new SQLite store's tables.
    with FileLock(storage.local_home() / "mlflow.lock"):
        if _own_uri() in (tracking_uri(), registry_uri()):
            if not _own_store().exists():
                _create_own_store()
            _follow_moved_home()
        return MlflowClient(tracking_uri=tracking_uri(), registry_uri=registry_uri())


def cause_of(error: Exception) -> str:
    """Why a call to MLflow failed, in one line."""
    if not isinstance(error, MlflowException):
        return without_passwords(one_line(error))
    if error.get_http_status_code() in REFUSALS:
        return REFUSALS[error.get_http_status_code()]
    if isinstance(error.__context__, OSError) and "too many" not in error.message:
        return "it did not answer"
    return without_passwords(" ".join(error.message.split()))[:300]


def _own_store() -> Path:
    return storage.local_home() / "mlflow.db"


def _own_uri() -> str:
    return f"sqlite:///{_own_store()}"


def _create_own_store() -> None:
    """The store appears whole, since one that a kill left half made would never open."""
    with storage.writing(str(_own_store())) as path:
        client = MlflowClient(f"sqlite:///{path}", f"sqlite:///{path}")
        if needs_backup():
            backup.restore(client)


def _follow_moved_home() -> None:
    """Points the store at its home's artifacts, if it has runs there under another path."""
    now = storage.local_home() / ARTIFACTS
    with closing(sqlite3.connect(_own_store(), timeout=30)) as database, database:
        elsewhere = database.execute(
            "SELECT artifact_location, run_uuid FROM experiments JOIN runs USING (experiment_id) "
            "WHERE artifact_location != ? AND artifact_location LIKE ?",
            [str(now), f"/%/{ARTIFACTS}"],
        )
        moved = {before for before, run in elsewhere.fetchall() if (now / run).is_dir()}
        for before in moved:
            for table, column in PATH_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :now || substr({column}, length(:before) + 1) "
                    f"WHERE instr({column} || '/', :before || '/') = 1",
                    {"before": before, "now": str(now)},
                )
