"""The user's own modules, which a recipe names as `package.module:Class`."""

import ast
import difflib
import hashlib
import importlib
import importlib.util
import os
import site
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

from raygest.errors import InputError, one_line

ALLOWED = "RAYGEST_ALLOW_CODE"


def import_class[Base](name: str, base: type[Base]) -> type[Base]:
    """The subclass of `base` with this name. Its module may lie in the working directory."""
    module_name, _, class_name = name.partition(":")
    if module_name.endswith(".py"):
        raise InputError(f"{name}: name the module without .py")
    top_level_path(name)
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InputError(
            f"{name}: cannot be imported: {fault_in_own_code([name], error)}"
        ) from None
    found = getattr(module, class_name, None)
    if not isinstance(found, type):
        close = difflib.get_close_matches(class_name, dir(module), n=1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        raise InputError(f"{name}: {module.__file__} has no class {class_name}{hint}")
    if not issubclass(found, base):
        raise InputError(f"{name}: the class must be a subclass of raygest.{base.__name__}")
    return found


def require_allowed(names: Iterable[str], allowed: Collection[str], source: str) -> None:
    """Refuses classes that only a stored file names. Allowing a package allows all within it."""
    from_variable = os.environ.get(ALLOWED, "").replace(",", " ").split()
    for name in names:
        enclosing = (f"{each}{mark}" for each in [*allowed, *from_variable] for mark in ".:")
        if not f"{name}:".startswith(tuple(enclosing)):
            module = name.partition(":")[0]
            raise InputError(
                f"{source}: needs the code {name}, which is not imported unasked; if you trust it, "
                f"add --allow-code {module}, set {ALLOWED}={module}, "
                f"or in Python pass allow_code=[{module!r}]"
            )


def fault_in_own_code(names: Iterable[str], error: Exception) -> str:
    """An error in a line, with the last place in the user's files that it passed."""
    files = set(map(str, source_files(names).values()))
    places = [each for each in traceback.extract_tb(error.__traceback__) if each.filename in files]
    if not places:
        return one_line(error)
    return f"{one_line(error)} ({places[-1].filename}, line {places[-1].lineno})"


def top_level_path(name: str) -> Path:
    """The file or the folder of the top-level module that holds a class. Nothing is imported."""
    top = name.partition(":")[0].partition(".")[0]
    if top == "__main__":
        raise InputError(f"{name}: workers cannot import a script or a notebook; move it to a file")
    if os.getcwd() not in sys.path and importlib.util.find_spec(top) is None:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    spec = importlib.util.find_spec(top)
    if spec is None:
        raise InputError(
            f"{name}: there is no module {top}; install it, or put it in the working directory"
        )
    folders = spec.submodule_search_locations
    return Path(next(iter(folders)) if folders else str(spec.origin))


def source_files(names: Iterable[str]) -> dict[str, Path]:
    """The Python files behind some classes, by their paths in a package.

    They are each one's module, and all that this imports from its own package or, unless that is
    installed, from beside it.
    """
    files: dict[str, Path] = {}
    for name in names:
        top = top_level_path(name)
        is_installed = _is_installed(top)
        waiting = [name.partition(":")[0]]
        while waiting:
            parts = waiting.pop().split(".")
            is_foreign = parts[0] != top.stem and (is_installed or parts[0] == "raygest")
            for path in [] if is_foreign else _files_on_the_way(top.parent, parts):
                relative = path.relative_to(top.parent)
                if str(relative) not in files:
                    files[str(relative)] = path
                    waiting += imported_by(path, package=".".join(relative.parent.parts))
    return dict(sorted(files.items()))


def loose_modules(names: Iterable[str]) -> list[str]:
    """The top-level files and folders behind some classes, but for installed ones."""
    tops = {
        path.parents[len(Path(relative).parts) - 1] / Path(relative).parts[0]
        for relative, path in source_files(names).items()
    }
    return sorted(str(top) for top in tops if not _is_installed(top))


def source_sha256(names: Iterable[str]) -> str:
    """A hash of the classes' source, so that the results of an earlier edit are never reused."""
    digest = hashlib.sha256()
    for path in source_files(names).values():
        digest.update(first_content(path))
    return digest.hexdigest()


@cache
def first_content(path: Path) -> bytes:
    """A source file as this process first saw it. A later edit is not what it has imported."""
    return path.read_bytes()


def imported_by(path: Path, package: str) -> Iterator[str]:
    """The absolute names that a file of a package imports. Some are not modules."""
    try:
        tree = ast.parse(first_content(path))
    except SyntaxError:  # Importing it will say so.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.split(".")
            start = parents[: len(parents) + 1 - node.level] if node.level else []
            for alias in node.names:
                yield ".".join(filter(None, [*start, node.module, alias.name]))


def _is_installed(top: Path) -> bool:
    return str(top.parent) in [*site.getsitepackages(), site.getusersitepackages()]


def _files_on_the_way(root: Path, parts: list[str]) -> Iterator[Path]:
    """The files below a root that importing a dotted name runs."""
    for depth in range(1, len(parts) + 1):
        place = root.joinpath(*parts[:depth])
        yield from filter(Path.is_file, [place / "__init__.py", place.with_suffix(".py")])
