"""The commands that use a trained model, with no Ray to start."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from raygest import storage
from raygest.cli.options import Json, ModelName
from raygest.errors import InputError

if TYPE_CHECKING:
    from raygest.inference.model import Model
    from raygest.inference.stream import Estimate


def predict(
    model: ModelName,
    videos: Annotated[
        list[str],
        Argument(metavar="VIDEO...", help="Files. With --live, also a camera number or a URL."),
    ],
    mode: Annotated[str, Option(help="One of the model's modes.")] = "window",
    form: Annotated[
        Literal["table", "json", "csv", "jigsaws", "vtt"], Option("--format")
    ] = "table",
    out: Annotated[
        str | None, Option(metavar="FOLDER", help="Write a file for each video here.")
    ] = None,
    overlay: Annotated[
        bool, Option("--overlay", help="Also write each video with its gestures drawn in.")
    ] = False,
    live: Annotated[bool, Option("--live", help="Follow one source as it happens.")] = False,
    as_json: Json = False,
) -> None:
    """Find the gestures in videos."""
    form = "json" if as_json else form
    for_files = {
        "several sources": len(videos) > 1,
        "--out": out,
        "--overlay": overlay,
        "--mode": mode != "window",
    }
    for_files[f"--format {form}"] = form not in ("table", "json")
    if live and any(for_files.values()):
        raise InputError(f"--live cannot be used with {next(filter(for_files.get, for_files))}")
    if overlay and not out:
        raise InputError("--overlay needs --out FOLDER")
    if len(videos) > 1 and form not in ("table", "json") and not out:
        raise InputError(f"--format {form} for several videos needs --out FOLDER")
    from raygest.inference.writers import FORMATS
    from raygest.runs.models import load
    from raygest.workflows.predict import as_record, predict_files

    if live:
        return _follow(load(model), videos[0], form == "json")
    records, problems = [], []
    for video, outcome in predict_files(load(model), videos, mode, form, out, overlay):
        if isinstance(outcome, InputError):
            problems.append(str(outcome))
        elif form == "json":
            records.append(as_record(video, outcome))
        elif form == "table" or out:
            print(f"{video}\n{FORMATS['table'][1](outcome)}", flush=True)
        else:
            print(FORMATS[form][1](outcome), end="")
    if form == "json":
        print(json.dumps(records, indent=1))
    if problems:
        raise InputError("\n  ".join(problems))


def export(model: ModelName, file: Annotated[str, Argument(metavar="FILE.onnx")]) -> None:
    """Write a model's frame network as ONNX, with the facts of its preprocessing in the metadata."""
    if not file.endswith(".onnx"):
        raise InputError(f"{file}: the file's name must end in .onnx")
    if storage.is_file(storage.absolute(file)):
        raise InputError(f"{file}: exists already; remove it, or give another name")
    from raygest.inference.export import export_onnx
    from raygest.runs.models import load

    export_onnx(load(model), storage.absolute(file))
    print(f"Wrote {file}")


def models(
    name: Annotated[str | None, Argument(metavar="[NAME]")] = None,
    alias: Annotated[
        str | None, Option(metavar="ALIAS=VERSION", help="Point an alias of NAME at a version.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List registered models with their versions, aliases and scores."""
    from raygest.cli.terminal import plain_console, plain_table
    from raygest.metrics.scores import headline_mode
    from raygest.tracking import registry

    if alias:
        label, _, version = alias.removeprefix("@").partition("=")
        if not name or not version.isdecimal():
            raise InputError("expected: raygest models NAME --alias champion=2")
        registry.set_alias(name, label, int(version))
    versions = registry.list_versions(name)
    if as_json:
        return print(json.dumps(versions, indent=1))
    table = plain_table(
        "Name", "Version", "Aliases", "Mode", "Accuracy", "Edit", "F1@10", "Scored on"
    )
    for row in versions:
        mode = headline_mode(list(row["scores"])) if row["scores"] else ""
        scores = [
            f"{row['scores'][mode][metric]:.1f}" if mode else ""
            for metric in ("accuracy", "edit", "f1_10")
        ]
        table.add_row(
            row["name"],
            str(row["version"]),
            " ".join(row["aliases"]),
            mode,
            *scores,
            row["scored_on"],
        )
    plain_console().print(
        table if versions else "No model is registered. `raygest louo --register NAME` adds one."
    )


def _follow(model: "Model", source: str, as_json: bool) -> None:
    """As JSON, a line for every update. As text, a line whenever a gesture changes."""
    from raygest.text import clock
    from raygest.workflows.predict import predict_live

    shown: dict[str, str] = {}
    behind, warned_at = 0, -10.0
    for update, skipped in predict_live(model, source):
        behind += skipped
        if skipped and update.current and update.current.seconds - warned_at >= 10:
            print(f"Falling behind: {behind} frames skipped so far.", file=sys.stderr, flush=True)
            warned_at = update.current.seconds
        if as_json:
            settled = list(map(_plain, update.newly_settled))
            print(
                json.dumps(
                    {
                        "current": update.current and _plain(update.current),
                        "settled": settled,
                        "skipped": skipped,
                    }
                ),
                flush=True,
            )
            continue
        for kind, estimate in [
            ("current", update.current),
            *(("settled", e) for e in update.newly_settled),
        ]:
            if estimate and shown.get(kind) != estimate.label:
                shown[kind] = estimate.label
                print(
                    f"{clock(estimate.seconds)}  {kind}  {estimate.confidence:.2f}  {estimate.label}",
                    flush=True,
                )


def _plain(estimate: "Estimate") -> dict[str, object]:
    return {"seconds": estimate.seconds, "label": estimate.label, "confidence": estimate.confidence}
