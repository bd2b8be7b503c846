"""The command that examines this machine."""

import json
import sys
from typing import Any

from raygest.cli.options import Json
from raygest.distributed.environment import importing
from raygest.errors import RaygestError


def doctor(as_json: Json = False) -> None:
    """Say what this machine offers, and try a few training steps beside stock PyTorch."""
    if not as_json:
        print("Examining this machine, which may take a minute.", file=sys.stderr)
    with importing():
        from raygest.workflows.doctor import examine

    findings = examine()
    if as_json:
        print(json.dumps(findings, indent=1))
    else:
        for title, text in _lines(findings):
            print(f"{title + ':':<11}{text}")
    if findings["problems"]:
        raise RaygestError("\n  ".join(findings["problems"]))


def _lines(findings: dict[str, Any]) -> list[tuple[str, str]]:
    device = findings["device"]
    if findings["no_gpu_because"]:
        device += f", as {findings['no_gpu_because']}"
    lines = [
        ("Versions", f"raygest {findings['raygest']}, torch {findings['torch']}"),
        ("Device", device),
        ("Driver", findings["driver"] or "none of NVIDIA's"),
        ("Precision", findings["precision"]),
        ("Storage", findings["storage"]),
        ("Tracking", findings["tracking"]),
    ]
    training = findings["training"]
    if not training:
        return lines
    errors = (
        f"{training['loss_error']:.2%} in loss and {training['gradient_error']:.1%} in gradients"
    )
    verdict = "within rounding" if training["agrees"] else "beyond rounding"
    rate = training["snippets_per_second"]
    ratio = rate / training["stock_snippets_per_second"]
    work = f"the 3D network at {training['size']} px, batch {training['batch_size']}"
    return [
        *lines,
        ("Path", training["path"]),
        *(("Note", fallback) for fallback in training["fallbacks"]),
        ("Step", f"differs from stock PyTorch's by {errors}: {verdict}"),
        ("Speed", f"{rate:,.0f} snippets/s for {work}: {ratio:.1f} times stock PyTorch, eager"),
    ]
