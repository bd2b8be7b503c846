"""The commands that only read files."""

import json
from typing import Annotated

from typer import Argument, Exit, Option

from raygest.cli.options import Data, Json, RecipeName, Settings
from raygest.errors import InputError


def check(data: Data, recipe: RecipeName = None, settings: Settings = None, as_json: Json = False) -> None:
    """List the videos, users and gestures of DATA, and every problem with them."""
    from raygest.cli.terminal import plain_console, plain_table
    from raygest.config import load_recipe
    from raygest.data.dataset import read_dataset

    dataset = read_dataset(data, load_recipe(recipe or "fast", settings or ()).camera)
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
        print(f"{len(rows)} videos, {totals['segments']} segments, {totals['labelled_frames']} labelled frames")
        print(f"Users: {', '.join(dataset.users)}\nGestures: {', '.join(dataset.gestures)}")
    for note in dataset.notes:
        print(f"Note: {note}")
    dataset.require_sound()
    print("No problems.")


def score(
    truth: Annotated[str, Argument(metavar="TRUTH", help="A label file, or a folder of them.")],
    predicted: Annotated[str, Argument(metavar="PREDICTED", help="Likewise. Folders are matched by file stem.")],
    fps: Annotated[float | None, Option(min=1e-3, help="The frame rate, to compare seconds with frames.")] = None,
    as_json: Json = False,
) -> None:
    """Score label files from any tool with the paper's metrics."""
    from raygest.cli.terminal import plain_console, score_table
    from raygest.workflows.score import score_files

    scores = score_files(truth, predicted, fps)
    if as_json:
        print(json.dumps(scores, indent=1))
    else:
        plain_console().print(score_table("Video", scores["videos"] | {"(mean)": scores["summary"]}))
