"""Studies from Python.

Each runs in a process of its own, as the command does. Ray's output, settings and signal handlers
thus never reach the caller, which may be a notebook.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from raygest.cli.options import check_recipe
from raygest.errors import InputError, RaygestError
from raygest.runs.finished import FinishedRun, open_run

Location = str | os.PathLike[str]


def louo(
    data: Location | None = None,
    *,
    out: Location | None = None,
    recipe: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    split: Location | int = "user",
    folds: Sequence[str] = (),
    repeats: int = 1,
    workers: int = 1,
    register: str | None = None,
    fresh: bool = False,
    allow_code: Collection[str] = (),
    verbose: bool = False,
) -> FinishedRun:
    """Runs or resumes `raygest louo`. `settings` are recipe keys. `verbose` prints progress."""
    study = {
        "data": data,
        "out": out,
        "recipe": recipe,
        "split": str(split),
        "folds": _texts(folds),
        "repeats": repeats,
        "workers": workers,
        "register": register,
        "fresh": fresh,
        "allow_code": _texts(allow_code),
    }
    return _run("louo", study, settings or {}, verbose)


def train(
    data: Location,
    *,
    out: Location | None = None,
    recipe: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    split: Location = "",
    fold: str | None = None,
    workers: int = 1,
    register: str | None = None,
    fresh: bool = False,
    allow_code: Collection[str] = (),
    verbose: bool = False,
) -> FinishedRun:
    """Runs or resumes `raygest train`. `settings` are recipe keys. `verbose` prints progress."""
    study = {
        "data": data,
        "out": out,
        "recipe": recipe,
        "split": split,
        "folds": _texts(fold or ()),
        "workers": workers,
        "register": register,
        "fresh": fresh,
        "allow_code": _texts(allow_code),
    }
    return _run("train", study, settings or {}, verbose)


def _run(
    job: str, study: dict[str, Any], settings: Mapping[str, Any], verbose: bool
) -> FinishedRun:
    if not isinstance(settings, Mapping):
        raise InputError(f"settings is {settings!r}, but should be like {{'epochs': 2}}")
    study["settings"] = [f"{key}={_as_setting(value)}" for key, value in settings.items()]
    check_recipe(study["recipe"] and os.fspath(study["recipe"]), study["settings"])
    for key in ("repeats", "workers"):
        count = study.get(key, 1)
        if not isinstance(count, int) or count < 1:
            raise InputError(f"{key} is {count!r}, but should be a whole number from 1")
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer.json")
        request = json.dumps({"job": job, "study": study, "answer": answer}, default=os.fspath)
        printed = _converse(request, verbose)
        if not answer.exists():
            raise RaygestError(f"the job's process ended early, after printing:\n{printed}")
        outcome = json.loads(answer.read_text())
    if "error" in outcome:
        is_input = outcome["exit_status"] == InputError.exit_status
        raise (InputError if is_input else RaygestError)(outcome["error"])
    return open_run(outcome["folder"])


def _converse(request: str, verbose: bool) -> str:
    """Runs the job's process, and returns its last lines. It stops when its input is closed."""
    process = subprocess.Popen(
        [sys.executable, "-m", "raygest.cli.child"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=_environment(),
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # Ctrl-C is to reach it once, and in order.
    )
    assert process.stdin and process.stdout
    last_lines: deque[str] = deque(maxlen=20)
    try:
        print(request, file=process.stdin, flush=True)
        for line in process.stdout:
            last_lines.append(line)
            if verbose:
                print(line, end="", flush=True)
    finally:
        process.communicate()
    return "".join(last_lines)


def _environment() -> dict[str, str]:
    """This process's variables, with its search path for modules and any Ray that it has joined."""
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        variables["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
    return variables


def _as_setting(value: Any) -> str:
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)


def _texts(names: Collection[Any]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))
