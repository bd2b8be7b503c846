"""Settings that Ray reads when it is imported. This module does not import it."""

import gc
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
MLFLOW = {  # By default, MLflow tries an absent server for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
}
TUNE = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C ends the job at once; the same command resumes it.
    "RAY_COLOR_PREFIX": "0",
}
TRAIN = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    # The watcher costs a process for each trial, and is of no use beside timed checkpoints.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # Waiting for a GPU, even for days, must not count as one of a fold's few failures.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(30 * 24 * 3600),
}
WORKERS = {
    "THP_MEM_ALLOC_ENABLE": "1",  # Huge pages for torch's large CPU tensors.
    # glibc would hand a small network's tensors back to the system after every step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
PRIVATE_RAY = {  # Nobody can open its dashboard, and feeding that slows training on a few cores.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}
LOOPBACK = "localhost,127.0.0.1,::1"


def has_cluster() -> bool:
    """Whether there is a Ray to join. A job started by `ray job submit` always has one."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def allowed_cpus() -> int | None:
    """How many CPUs this process may use, if SLURM or taskset limits it. Ray does not look."""
    if not hasattr(os, "sched_getaffinity"):
        return None
    allowed = len(os.sched_getaffinity(0))
    return allowed if allowed != os.cpu_count() else None


def prepare() -> None:
    """Sets the variables above that the user has not set, which switches telemetry off.

    A Ray that we start will listen on loopback only, and demand a token.
    """
    for name, value in (QUIET | MLFLOW | TUNE | WORKERS).items():
        os.environ.setdefault(name, value)
    keep_loopback_from_proxies()
    if not has_cluster():
        for name, value in PRIVATE_RAY.items():
            os.environ.setdefault(name, value)
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))


@contextmanager
def importing() -> Iterator[None]:
    """For large imports, of whose time the garbage collector would take a quarter.

    What they leave is never searched for garbage again, not even when the process ends.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def keep_loopback_from_proxies() -> None:
    """Ray's processes talk to each other over HTTP, with their token."""
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return
    for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
        given = os.environ.get(name) or os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        if given != "*" and LOOPBACK not in (given or ""):
            given = f"{given},{LOOPBACK}" if given else LOOPBACK
        os.environ[name] = str(given)
