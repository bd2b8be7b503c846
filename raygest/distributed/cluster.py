"""Joins the user's Ray cluster, or starts a private one for the length of a job."""

import os
import site
import socket
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from raygest.device.hardware import has_usable_gpu
from raygest.distributed import environment
from raygest.errors import InputError, RaygestError, one_line
from raygest.own_code import loose_modules

# No secrets are passed on, since a runtime environment is shown in Ray's logs.
PASSED_ON = (
    "RAYGEST_CACHE_GIB",
    "RAYGEST_CHECKPOINT_SECONDS",
    "RAYGEST_DEVICE",
    "RAYGEST_GPU_PATH",
)
# In bytes. Ray's sockets lie 84 bytes below the folder, and their paths cannot pass 103.
LONGEST_TEMPORARY_FOLDER = 19


@contextmanager
def connected(own_classes: Collection[str] = ()) -> Iterator[None]:
    """Connects to Ray for the length of the block. An existing connection is left as it is.

    A cluster is sent the source of the user's own classes.
    """
    if ray.is_initialized():
        yield
        return
    names = [*PASSED_ON, *environment.WORKERS]
    passed_on = {name: os.environ[name] for name in names if name in os.environ}
    variables = environment.WORKERS | passed_on
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > LONGEST_TEMPORARY_FOLDER:
        parent = "/tmp"
    with tempfile.TemporaryDirectory(
        prefix="ray", dir=parent, ignore_cleanup_errors=True
    ) as scratch:
        try:
            if environment.has_cluster():
                _join(variables, own_classes)
            else:
                _start(variables, scratch)
            yield
        finally:
            ray.shutdown()


def _join(variables: dict[str, str], own_classes: Collection[str]) -> None:
    """Joins the cluster at RAY_ADDRESS, with these environment variables for the workers."""
    address = os.environ["RAY_ADDRESS"]
    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS={address}: a job must run on the cluster; "
            "use `ray job submit jobs/louo.py`"
        )
    runtime_env: dict[str, Any] = {"env_vars": variables}
    modules = loose_modules(own_classes)
    # A submitted job brings its own, which these would replace.
    if modules and "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
        runtime_env["py_modules"] = modules
    try:
        host, _, port = address.rpartition(":")
        if port.isdecimal():  # Ray itself would retry a dead address for minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        # Otherwise Ray refuses a variable that the job was submitted with, even at the same value.
        with _variables_set(RAY_OVERRIDE_JOB_RUNTIME_ENV="1"):
            ray.init(runtime_env=runtime_env)
    except OSError as error:
        raise InputError(f"RAY_ADDRESS={address}: no Ray cluster answers there ({error})") from None


def _start(variables: dict[str, str], scratch: str) -> None:
    """Starts a private Ray in the scratch folder, with these environment variables for workers."""
    # Ray's head probes the clouds' metadata addresses unless this file is in its home.
    # Workers get the real home.
    Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
    runtime_env = {"env_vars": variables | {"HOME": str(Path.home())}}
    # Ray would also count a GPU that torch cannot use, such as Apple's.
    gpus = None if has_usable_gpu() else 0
    with _variables_set(HOME=scratch, RAY_TMPDIR=scratch, PYTHONUSERBASE=site.getuserbase()):
        try:
            ray.init(
                "local", num_cpus=environment.allowed_cpus(), num_gpus=gpus, runtime_env=runtime_env
            )
        except Exception as error:
            raise RaygestError(
                f"Ray did not start ({one_line(error)}); repeat the command"
            ) from None


@contextmanager
def _variables_set(**variables: str) -> Iterator[None]:
    """Sets environment variables for the length of the block."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
