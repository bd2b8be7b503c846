"""The report: one HTML file that needs nothing else."""

import base64
import json
import shlex
from collections.abc import Sequence

import jinja2
import tomli_w

from raygest.metrics.intervals import Interval
from raygest.report.findings import Findings
from raygest.report.notes import notes_on
from raygest.report.ribbons import UNITS, WORST_IN_EVERY_MODE, ribbons_of
from raygest.report.tables import prefix, shown, tables_of
from raygest.text import COLOURS, colour

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("raygest.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(
    UNITS=UNITS, COLOURS=COLOURS, WORST=WORST_IN_EVERY_MODE, colour=colour, ribbons_of=ribbons_of
)
TEMPLATES.globals.update(notes_on=notes_on)
TEMPLATES.filters.update(shown=shown, base64=lambda text: base64.b64encode(text.encode()).decode())
TEMPLATES.tests["interval"] = lambda cell: isinstance(cell, Interval) and cell.low is not None


def render(runs: Sequence[Findings]) -> str:
    sections = [(prefix(number, runs), run, _repeating(run)) for number, run in enumerate(runs, 1)]
    return TEMPLATES.get_template("page.html").render(
        sections=sections, tables=tables_of(runs), figures=figures_of(runs, ribbons=False)
    )


def figures_of(runs: Sequence[Findings], *, ribbons: bool = True) -> dict[str, str]:
    from raygest.report.figures import draw_all  # Importing matplotlib takes most of a second.

    figures: dict[str, str] = {}
    for number, run in enumerate(runs, 1):
        drawn = draw_all(run) if run.modes else {}
        if run.modes and ribbons:
            drawn["ribbons"] = TEMPLATES.get_template("ribbons.svg").render(run=run)
        figures |= {prefix(number, runs) + name: svg for name, svg in drawn.items()}
    return figures


def _repeating(run: Findings) -> dict[str, str]:
    """All that it takes to repeat a run, by heading."""
    results = run.results
    settings, files = (
        results["settings"],
        {"recipe.toml": tomli_w.dumps(results["settings"]["recipe"])},
    )
    if settings["job"] == "evaluate":
        command = ["evaluate", results["model"], results["data"]]
    else:
        command = [
            settings["job"],
            results["data"],
            "--recipe=recipe.toml",
            f"--folds={','.join(map(_quoted, settings['folds']))}",
        ]
        command += [f"--{key}={settings[key]}" for key in ("split", "repeats", "workers")]
    if search := settings.get("search"):
        files["space.toml"] = tomli_w.dumps(search["space"])
        command += [
            "--space=space.toml",
            *(f"--{flag}" for flag in ("grid", "plain") if search[flag]),
        ]
        command += [
            f"--{key.replace('_', '-')}={search[key]}"
            for key in ("candidates", "inner_folds", "metric")
        ]
    facts = {key: settings[key] for key in ("init_sha256", "model_sha256") if settings.get(key)}
    if hardware := sorted({fold["hardware"] for fold in results["folds"] if "hardware" in fold}):
        facts["hardware"] = hardware
    facts |= {"wall_seconds": round(results["wall_seconds"]), "versions": results["versions"]}
    return {
        "Command": shlex.join(["raygest", *command]),
        **files,
        "Software and hardware": json.dumps(facts, indent=1),
        "SHA-256 of each video and its segments": "\n".join(
            f"{h['video']} {h['annotation']} {name}" for name, h in run.hashes.items()
        ),
    }


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""')) if "," in name else name
