"""Errors whose message is meant for the user.

Anything else that is raised is a bug or an outage.
"""

import importlib.util
import re


class RaygestError(Exception):
    """The work could not be completed, and repeating it unchanged would not help."""

    exit_status = 1


class InputError(RaygestError):
    """Something that the user supplied is wrong. The message names it and the cause."""

    exit_status = 2


class RecipeError(RaygestError):
    """Training failed because of its settings, and would again.

    In a search, the candidate loses.
    """


class OutOfMemory(RecipeError):
    """The settings need more memory than their process was given."""


class GpuInUse(RaygestError):
    """A GPU's memory ran out while other processes held some of it."""


def one_line(error: BaseException) -> str:
    """An error's type and the first line of its message."""
    error = getattr(error, "cause", None) or error  # Ray wraps what its tasks raise.
    error = getattr(error, "inner_exception", None) or error  # So does torch's compiler.
    kind = type(error).__name__
    lines = str(error).strip().splitlines()
    return f"{kind}: {lines[0]}" if lines else kind


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raises an InputError that says which extra to install, if `module` is missing."""
    if importlib.util.find_spec(module) is None:
        raise InputError(
            f"{purpose} needs the extra `{extra}`: "
            f"in a clone of raygest, run pip install '.[{extra}]'"
        )


def without_passwords(text: str) -> str:
    """Text with the credentials and the queries of its URLs taken out."""
    without_credentials = re.sub(r"://[^/\s]*@", "://", text)
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", without_credentials)
