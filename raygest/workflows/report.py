"""Reports of finished runs, and their tables and figures as files."""

from collections.abc import Sequence
from pathlib import PurePath

from raygest import storage
from raygest.errors import InputError
from raygest.report.findings import Findings
from raygest.report.page import figures_of, render
from raygest.report.tables import WRITERS, tables_of
from raygest.runs.folder import PREDICTIONS, REPORT, read_results


def write_report(folders: Sequence[str], out: str | None, export: str | None) -> str:
    """Returns where the page or the table went."""
    folders = list(dict.fromkeys(map(storage.absolute, folders)))
    out = storage.absolute(
        out or (storage.join(folders[0], REPORT) if len(folders) == 1 else "comparison.html")
    )
    if (suffix := PurePath(out).suffix.lower()) not in (".html", *WRITERS):
        raise InputError(f"{out}: the file's name must end in .html, {', '.join(WRITERS)}")
    names = [PurePath(folder).name for folder in folders]
    runs = []
    for name, folder in zip(
        names if len(set(names)) == len(names) else folders, folders, strict=True
    ):
        runs.append(
            Findings(
                name, read_results(folder), storage.read_table(storage.join(folder, PREDICTIONS))
            )
        )
    storage.write_bytes(
        out,
        (
            render(runs) if suffix == ".html" else WRITERS[suffix](tables_of(runs)["scores"])
        ).encode(),
    )
    if export:
        files = {
            name + suffix: write(table)
            for name, table in tables_of(runs).items()
            for suffix, write in WRITERS.items()
        }
        for name, text in (
            files | {f"{name}.svg": svg for name, svg in figures_of(runs).items()}
        ).items():
            storage.write_bytes(storage.join(storage.absolute(export), name), text.encode())
    return out
