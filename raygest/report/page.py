"""The report: one HTML file that needs nothing else."""

import base64
import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import tomli_w

from raygest.metrics.intervals import Interval
from raygest.report.findings import WORST_IN_EVERY_MODE, Findings
from raygest.report.notes import notes_on
from raygest.report.ribbons import UNITS, ribbons_of
from raygest.report.tables import prefix, shown, tables_of
from raygest.text import COLOURS, colour


def _as_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _has_bounds(cell: object) -> bool:
    return isinstance(cell, Interval) and cell.low is not None


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("raygest.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(
    UNITS=UNITS,
    COLOURS=COLOURS,
    WORST=WORST_IN_EVERY_MODE,
    colour=colour,
    ribbons_of=ribbons_of,
    notes_on=notes_on,
)
TEMPLATES.filters.update(shown=shown, base64=_as_base64)
TEMPLATES.tests["interval"] = _has_bounds


def render(runs: Sequence[Findings]) -> str:
    """The HTML page for one run, or for a comparison of several with the first."""
    sections = []
    for number, run in enumerate(runs, start=1):
        sections.append((prefix(number, runs), run, _how_to_repeat(run)))
    return TEMPLATES.get_template("page.html").render(
        sections=sections,
        tables=tables_of(runs),
        figures=figures_of(runs, ribbons=False),
    )


def figures_of(runs: Sequence[Findings], *, ribbons: bool = True) -> dict[str, str]:
    """The SVG figures of the runs, by the name of each one's exported file."""
    from raygest.report.figures import draw_all  # Importing matplotlib takes most of a second.

    figures: dict[str, str] = {}
    for number, run in enumerate(runs, start=1):
        drawn = draw_all(run)
        if ribbons and run.modes:
            drawn["ribbons"] = TEMPLATES.get_template("ribbons.svg").render(run=run)
        for name, svg in drawn.items():
            figures[prefix(number, runs) + name] = svg
    return figures


def _how_to_repeat(run: Findings) -> dict[str, str]:
    """All that it takes to repeat a run, by heading."""
    settings = run.results["settings"]
    texts = {
        "Command": _command(run.results),
        "recipe.toml": tomli_w.dumps(settings["recipe"]),
    }
    if settings.get("search"):
        texts["space.toml"] = tomli_w.dumps(settings["search"]["space"])
    texts["Software and hardware"] = json.dumps(_software_and_hardware(run.results), indent=1)
    texts["SHA-256 of each video and its segments"] = "\n".join(
        f"{hashes['video']} {hashes['annotation']} {name}" for name, hashes in run.hashes.items()
    )
    return texts


def _command(results: Mapping[str, Any]) -> str:
    """The shell command that repeats a run."""
    settings = results["settings"]
    words = ["raygest", settings["job"]]
    if settings["job"] == "evaluate":
        words += [results["model"], results["data"]]
    elif settings["job"] == "train":
        words += [results["data"], "--recipe=recipe.toml", f"--workers={settings['workers']}"]
        if settings["split"]:
            words.append(f"--split={settings['split']}")
        words += [f"--fold={fold}" for fold in settings["fold"]]
    else:
        folds = ",".join(_csv_quoted(fold) for fold in settings["folds"])
        words += [
            results["data"],
            "--recipe=recipe.toml",
            f"--folds={folds}",
            f"--split={settings['split']}",
            f"--repeats={settings['repeats']}",
            f"--workers={settings['workers']}",
        ]
    search = settings.get("search")
    if search:
        words.append("--space=space.toml")
        if search["grid"]:
            words.append("--grid")
        if search["plain"]:
            words.append("--plain")
        words += [
            f"--candidates={search['candidates']}",
            f"--inner-folds={search['inner_folds']}",
            f"--metric={search['metric']}",
        ]
    return shlex.join(words)


def _software_and_hardware(results: Mapping[str, Any]) -> dict[str, Any]:
    """The hashes of the weights that a run began with, its hardware, its time and its versions."""
    settings = results["settings"]
    facts = {
        key: settings[key]
        for key in ("init_sha256", "model_sha256", "code_sha256")
        if settings.get(key)
    }
    hardware = {fold["hardware"] for fold in results["folds"] if "hardware" in fold}
    if hardware:
        facts["hardware"] = sorted(hardware)
    if "trained_by" in results:
        facts["trained_by"] = results["trained_by"]
    facts["wall_seconds"] = round(results["wall_seconds"])
    facts["versions"] = results["versions"]
    return facts


def _csv_quoted(name: str) -> str:
    if "," not in name and '"' not in name:
        return name
    escaped = name.replace('"', '""')
    return f'"{escaped}"'
