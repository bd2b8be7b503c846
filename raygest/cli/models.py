"""The commands that use a trained model, with no Ray to start."""

import json
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from raygest.cli import live as live_output
from raygest.cli.options import AllowCode, Json, ModelName
from raygest.distributed.environment import importing
from raygest.errors import InputError
from raygest.text import counted

if TYPE_CHECKING:
    from raygest.inference.labelling import PredictedVideo

Videos = Annotated[
    list[str],
    Argument(
        metavar="VIDEO...", help="Files or folders. With --live, also a camera number or a URL."
    ),
]
ModeName = Annotated[
    str | None,
    Option(help="One of the model's modes. Default: lag with a temporal model, or window."),
]
Format = Annotated[
    Literal["table", "json", "csv", "jigsaws", "vtt", "elan", "label-studio"], Option("--format")
]
OutFolder = Annotated[
    str | None, Option(metavar="FOLDER", help="Write a file for each video here.")
]
Overlay = Annotated[
    bool, Option("--overlay", help="Also write each video with its gestures drawn in.")
]
Features = Annotated[
    str | None,
    Option(metavar="FILE|FOLDER", help="The feature files, for a model that joins them to video."),
]
Live = Annotated[bool, Option("--live", help="Follow one source as it happens.")]


def predict(
    model: ModelName,
    videos: Videos,
    mode: ModeName = None,
    form: Format = "table",
    out: OutFolder = None,
    overlay: Overlay = False,
    live: Live = False,
    features: Features = None,
    allow_code: AllowCode = None,
    as_json: Json = False,
) -> None:
    """Find the gestures in videos."""
    if as_json:
        form = "json"
    _check_options(len(videos), form=form, out=out, overlay=overlay, live=live)
    with importing():
        from raygest.runs.models import load
        from raygest.workflows.predict import find_videos, predict_files, predict_live

    loaded = load(model, allow_code=allow_code or ())
    if not live:
        found = find_videos(videos, are_feature_files=not (loaded.recipe.reads_video or features))
        _check_options(len(found), form=form, out=out, overlay=overlay, live=live)
        outcomes = predict_files(
            loaded, found, mode=mode, features=features, form=form, out=out, overlay=overlay
        )
        # What is written to files is shown as a table.
        _print_outcomes(outcomes, "table" if out and form != "json" else form)
    elif form == "json":
        live_output.print_json(predict_live(loaded, videos[0], mode))
    else:
        live_output.print_changes(predict_live(loaded, videos[0], mode))


def _check_options(sources: int, *, form: str, out: str | None, overlay: bool, live: bool) -> None:
    is_file_format = form not in ("table", "json")
    only_for_files = {
        "several sources": sources > 1,
        "--out": out,
        "--overlay": overlay,
        f"--format {form}": is_file_format,
    }
    clashes = [option for option, is_given in only_for_files.items() if is_given]
    if live and clashes:
        raise InputError(f"--live cannot be used with {clashes[0]}")
    if overlay and not out:
        raise InputError("--overlay needs --out FOLDER")
    if sources > 1 and is_file_format and not out:
        raise InputError(f"--format {form} for several videos needs --out FOLDER")


def _print_outcomes(outcomes: Iterable["PredictedVideo | InputError"], form: str) -> None:
    """Prints each video's segments. Then it raises the errors of those that have none."""
    from raygest.inference.writers import FORMATS
    from raygest.workflows.predict import as_record

    records = []
    problems = []
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            problems.append(str(outcome))
            continue
        if form == "json":
            records.append(as_record(outcome))
        else:
            _, write = FORMATS[form]
            text = f"{outcome.video}\n{write(outcome)}\n" if form == "table" else write(outcome)
            print(text, end="", flush=True)
        _warn_if_unfamiliar(outcome)
    if form == "json":
        print(json.dumps(records, indent=1))
    if problems:
        raise InputError("\n  ".join(problems))


def _warn_if_unfamiliar(predicted: "PredictedVideo") -> None:
    flagged = [segment for segment in predicted.segments if segment.unfamiliar]
    if flagged:
        seconds = sum(segment.end_seconds - segment.start_seconds for segment in flagged)
        print(
            f"Note: {seconds:.1f} s of {predicted.video} are unlike anything that the model "
            "trained on, so their labels are guesses.",
            file=sys.stderr,
        )


def export(
    model: ModelName,
    file: Annotated[str, Argument(metavar="FILE.onnx")],
    mode: ModeName = None,
    allow_code: AllowCode = None,
) -> None:
    """Write a model's whole pipeline and its frame network as ONNX."""
    from raygest.workflows.export import export

    for name, content in export(model, file, mode, allow_code or ()).items():
        print(f"Wrote {name}: {content}")


def models(
    name: Annotated[str | None, Argument(metavar="[NAME]")] = None,
    alias: Annotated[
        str | None, Option(metavar="ALIAS=VERSION", help="Point an alias of NAME at a version.")
    ] = None,
    restore: Annotated[
        bool, Option("--restore", help="First add those in the copy in an s3:// RAYGEST_HOME.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List registered models with their versions, aliases and scores."""
    from raygest.tracking import registry

    if restore:
        print(f"Restored {counted(registry.restore(), 'version')}.", file=sys.stderr)
    if alias:
        label, _, version = alias.removeprefix("@").partition("=")
        if not name or not version.isdecimal():
            raise InputError("expected: raygest models NAME --alias champion=2")
        registry.set_alias(name, label, int(version))
    versions = registry.list_versions(name)
    if as_json:
        print(json.dumps(versions, indent=1))
    elif versions:
        _print_versions(versions)
    else:
        print("No model is registered. `raygest louo --register NAME` adds one.")


def _print_versions(versions: list[dict[str, Any]]) -> None:
    from raygest.cli.terminal import plain_console, plain_table
    from raygest.metrics.scores import headline_mode

    table = plain_table(
        "Name", "Version", "Aliases", "Mode", "Accuracy", "Edit", "F1@10", "Scored on"
    )
    for row in versions:
        mode = ""
        scores = ["", "", ""]
        if row["scores"]:
            mode = headline_mode(list(row["scores"]))
            values = map(row["scores"][mode].get, ("accuracy", "edit", "f1_10"))
            scores = ["" if value is None else f"{value:.1f}" for value in values]
        aliases = " ".join(row["aliases"])
        table.add_row(row["name"], str(row["version"]), aliases, mode, *scores, row["scored_on"])
    plain_console().print(table)
