"""The commands that only read files."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from raygest.cli.options import Data, Json, RecipeName, SetOptions, check_recipe
from raygest.errors import InputError
from raygest.text import size

if TYPE_CHECKING:
    from raygest.data.dataset import Dataset


def check(
    data: Data, recipe: RecipeName = None, settings: SetOptions = None, as_json: Json = False
) -> None:
    """List the videos, users and gestures of DATA, and every problem with them."""
    from raygest.workflows.check import REFUSED, check_data, describe

    dataset, chosen = check_data(data, check_recipe(recipe, settings))
    description = describe(dataset, chosen)
    if as_json:
        print(json.dumps(description, indent=1))
        raise Exit(InputError.exit_status if dataset.problems else 0)
    if description["videos"]:
        _print_contents(dataset, description)
        stored = f"size={chosen.size} and store_fps={chosen.stored_fps:g}"
        print(f"Frame store: {size(description['store_bytes'])}, at {stored}")
    for note in dataset.notes:
        print(f"Note: {note}")
    dataset.require_sound()
    is_refusal_noted = any(REFUSED in note for note in dataset.notes)
    print("No other problems." if is_refusal_noted else "No problems.")


def _print_contents(dataset: "Dataset", description: dict[str, Any]) -> None:
    from raygest.cli.terminal import plain_console, plain_table

    table = plain_table("Video", "User", "Frames", "Labelled", "Segments")
    for row in description["recordings"]:
        table.add_row(*map(str, row.values()))
    plain_console().print(table)
    totals = "{videos} videos, {segments} segments, {labelled_frames} labelled frames"
    print(totals.format_map(description))
    print(f"Users: {', '.join(description['users']) or 'not given'}")
    print(f"Gestures: {', '.join(dataset.gestures)}")
    if description["feature_channels"]:
        rates = sorted({each.features.fps for each in dataset.recordings if each.features})
        rate = " to ".join(dict.fromkeys(f"{each:.4g}" for each in (rates[0], rates[-1])))
        print(f"Feature files: {description['feature_channels']} channels, {rate} rows a second")


def score(
    truth: Annotated[str, Argument(metavar="TRUTH", help="A label file, or a folder of them.")],
    predicted: Annotated[
        str, Argument(metavar="PREDICTED", help="Likewise. Folders are matched by name.")
    ],
    fps: Annotated[
        float | None,
        Option(min=1e-3, max=1e4, help="The frame rate, to compare seconds with frames."),
    ] = None,
    tier: Annotated[
        str, Option(metavar="NAME", help="The tier or subject to read, where a file has several.")
    ] = "",
    as_json: Json = False,
) -> None:
    """Score label files from any tool with the paper's metrics."""
    from raygest.cli.terminal import plain_console, score_table
    from raygest.metrics.scores import PHASE_TITLES
    from raygest.workflows.score import score_files

    scores = score_files(truth, predicted, fps, tier)
    if as_json:
        print(json.dumps(scores, indent=1))
        return
    rows = scores["videos"] | {"(mean)": scores["summary"]}
    plain_console().print(score_table("Video", rows))
    plain_console().print(score_table("Video", rows, PHASE_TITLES))
    for note in scores["notes"]:
        print(f"Note: {note}")


def store(
    clear: Annotated[
        bool, Option("--clear", help="Delete raygest's files in them. Jobs rebuild those.")
    ] = False,
) -> None:
    """Show the frame store and this machine's cache of it."""
    from raygest import storage
    from raygest.data import store_upkeep

    storage.require_reachable(storage.home())
    folders = store_upkeep.contents()
    if clear:
        store_upkeep.clear()
    for folder, sizes in folders.items():
        count = sum(name.endswith(".arrow") for name in sizes)
        contents = f"{count} files, {sum(sizes.values()) / 2**30:.2f} GiB"
        print(f"{folder}: cleared {contents}" if clear else f"{folder}: {contents}")


def report(
    runs: Annotated[
        list[str],
        Argument(metavar="RUN...", help="Run folders. The others are compared with the first."),
    ],
    out: Annotated[
        str | None,
        Option(metavar="FILE", help="An .html page, or the main table as .tex, .md or .csv."),
    ] = None,
    export: Annotated[
        str | None,
        Option(metavar="FOLDER", help="Also write every table, and every figure as SVG."),
    ] = None,
) -> None:
    """Write the report of a run, or a comparison of several."""
    from raygest.workflows.report import write_report

    print(f"Wrote {write_report(runs, out, export)}")
