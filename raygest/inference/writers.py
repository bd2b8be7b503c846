"""Predicted segments as files that other tools read."""

import html
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from raygest.text import as_csv, clock

if TYPE_CHECKING:
    from raygest.inference.outputs import Segment


def as_table(segments: Sequence["Segment"]) -> str:
    rows = [
        (clock(s.start_seconds), clock(s.end_seconds), f"{s.confidence:.2f}", s.label)
        for s in segments
    ]
    return "".join(
        "{:14}{:14}{:12}{}\n".format(*row)
        for row in [("Start", "End", "Confidence", "Gesture"), *rows]
    )


def as_spreadsheet(segments: Sequence["Segment"]) -> str:
    rows = [(s.start_seconds, s.end_seconds, s.label, s.confidence) for s in segments]
    return as_csv([("start_seconds", "end_seconds", "label", "confidence"), *rows])


def as_transcription(segments: Sequence["Segment"]) -> str:
    return "".join(f"{s.start_frame + 1} {s.end_frame} {s.label}\n" for s in segments)


def as_webvtt(segments: Sequence["Segment"]) -> str:
    cues = [
        f"{clock(s.start_seconds)} --> {clock(s.end_seconds)}\n{html.escape(s.label, quote=False)}\n"
        for s in segments
    ]
    return "\n".join(["WEBVTT\n", *cues])


FORMATS: dict[str, tuple[str, Callable[[Sequence["Segment"]], str]]] = {
    "table": (".table.txt", as_table),
    "csv": (".csv", as_spreadsheet),
    "jigsaws": (".txt", as_transcription),
    "vtt": (".vtt", as_webvtt),
}
