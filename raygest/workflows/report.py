"""Reports of finished runs, and their tables and figures as files."""

from collections.abc import Sequence
from functools import partial
from pathlib import PurePath

from raygest import storage
from raygest.errors import InputError
from raygest.report.findings import Findings
from raygest.report.page import figures_of, render
from raygest.report.table_formats import WRITERS
from raygest.report.tables import tables_of
from raygest.runs.folder import PREDICTIONS, REPORT, read_results


def write_report(folders: Sequence[str], out: str | None, export: str | None) -> str:
    """Writes the report of one or more runs, and returns where it went.

    The suffix of `out` chooses between the whole page and the table of scores. If `export` names
    a folder, every table and figure is also written there as a file of its own.
    """
    folders = list(dict.fromkeys(storage.absolute(folder) for folder in folders))
    if not out:
        out = storage.join(folders[0], REPORT) if len(folders) == 1 else "comparison.html"
    out = storage.absolute(out)
    suffix = PurePath(out).suffix.lower()
    if suffix not in (".html", *WRITERS):
        raise InputError(f"{out}: the file's name must end in .html, {', '.join(WRITERS)}")

    runs = _read_runs(folders)
    if suffix == ".html":
        text = render(runs)
    else:
        scores = tables_of(runs)["scores"]
        text = WRITERS[suffix](scores)
    files = _exported(runs, storage.absolute(export)) if export else {}
    if out == storage.join(folders[0], REPORT) and len(folders) == 1:  # The run's own.
        storage.write_own(files)
        storage.write_bytes(out, text.encode())
    else:
        storage.write_own(files | {out: text.encode()})
    return out


def _read_runs(folders: Sequence[str]) -> list[Findings]:
    """Each run under its folder's name, or all under their whole paths if two names are alike."""
    names = [PurePath(folder).name for folder in folders]
    if len(set(names)) < len(names):
        names = list(folders)
    runs = []
    for name, folder in zip(names, folders, strict=True):
        results = read_results(folder)
        predictions = partial(storage.read_tables, storage.join(folder, PREDICTIONS))
        runs.append(Findings(name, results, predictions))
    return runs


def _exported(runs: Sequence[Findings], folder: str) -> dict[str, bytes]:
    """Every table in every format, and every figure as SVG, by its location."""
    files = {}
    for name, table in tables_of(runs).items():
        for suffix, write in WRITERS.items():
            files[name + suffix] = write(table)
    for name, svg in figures_of(runs).items():
        files[f"{name}.svg"] = svg
    return {storage.join(folder, name): text.encode() for name, text in files.items()}
