"""The commands that only read files."""

import json
from typing import Annotated

from typer import Argument, Exit, Option

from raygest.cli.options import Data, Json, RecipeName, SetOptions
from raygest.errors import InputError


def check(
    data: Data, recipe: RecipeName = None, settings: SetOptions = None, as_json: Json = False
) -> None:
    """List the videos, users and gestures of DATA, and every problem with them."""
    from raygest.cli.terminal import plain_console, plain_table
    from raygest.config import load_recipe, recipe_name
    from raygest.data.dataset import read_dataset

    dataset = read_dataset(data, load_recipe(recipe_name(recipe, data), settings or ()).camera)
    rows = [
        {
            "video": r.name,
            "user": r.user,
            "frames": r.frames,
            "labelled_frames": r.labelled_frames,
            "segments": len(r.annotation.segments),
        }
        for r in dataset.recordings
        if r.annotation
    ]
    totals = {key: sum(row[key] for row in rows) for key in ("segments", "labelled_frames")}  # type: ignore[misc]
    if as_json:
        lists = {key: getattr(dataset, key) for key in ("users", "gestures", "problems", "notes")}
        print(json.dumps({"videos": len(rows), **totals, **lists, "recordings": rows}, indent=1))
        raise Exit(InputError.exit_status if dataset.problems else 0)
    if rows:
        console, table = (
            plain_console(),
            plain_table("Video", "User", "Frames", "Labelled", "Segments"),
        )
        for row in rows:
            table.add_row(*map(str, row.values()))
        console.print(table)
        print(
            f"{len(rows)} videos, {totals['segments']} segments, {totals['labelled_frames']} labelled frames"
        )
        print(f"Users: {', '.join(dataset.users)}\nGestures: {', '.join(dataset.gestures)}")
    for note in dataset.notes:
        print(f"Note: {note}")
    dataset.require_sound()
    print("No problems.")


def score(
    truth: Annotated[str, Argument(metavar="TRUTH", help="A label file, or a folder of them.")],
    predicted: Annotated[
        str, Argument(metavar="PREDICTED", help="Likewise. Folders are matched by file stem.")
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
    from raygest.workflows.score import score_files

    scores = score_files(truth, predicted, fps, tier)
    if as_json:
        print(json.dumps(scores, indent=1))
    else:
        plain_console().print(
            score_table("Video", scores["videos"] | {"(mean)": scores["summary"]})
        )


def store(
    clear: Annotated[
        bool, Option("--clear", help="Delete it all. Jobs rebuild what they need.")
    ] = False,
) -> None:
    """Show the frame store and this machine's cache of it. Do not clear them while a job runs."""
    from raygest import storage
    from raygest.data.cache import cache_folder
    from raygest.data.store import frame_store

    storage.require_reachable(storage.home())
    for folder in (frame_store(), str(cache_folder())):
        sizes = storage.list_files(folder)
        count = sum(name.endswith(".arrow") for name in sizes)
        if clear:
            storage.remove(folder)
        print(f"{folder}: {'cleared ' * clear}{count} files, {sum(sizes.values()) / 2**30:.2f} GiB")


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
