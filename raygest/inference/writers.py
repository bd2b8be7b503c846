"""Predicted segments as files that other tools read."""

import html
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from raygest.inference.labelling import PredictedVideo, as_elan, as_label_studio
from raygest.text import as_csv, clock, flagged

if TYPE_CHECKING:
    from raygest.inference.outputs import Segment


def as_table(segments: Sequence["Segment"]) -> str:
    """Segments in aligned columns, for people to read."""
    rows = [("Start", "End", "Confidence", "Gesture")]
    for segment in segments:
        start = clock(segment.start_seconds)
        end = clock(segment.end_seconds)
        label = flagged(segment.label, segment.unfamiliar)
        rows.append((start, end, f"{segment.confidence:.2f}", label))
    return "".join("{:14}{:14}{:12}{}\n".format(*row) for row in rows)


def as_spreadsheet(segments: Sequence["Segment"]) -> str:
    """Segments as CSV, with times in seconds."""
    header = ("start_seconds", "end_seconds", "label", "confidence")
    rows = [
        (segment.start_seconds, segment.end_seconds, segment.label, segment.confidence)
        for segment in segments
    ]
    return as_csv([header, *rows])


def as_transcription(segments: Sequence["Segment"]) -> str:
    """Segments as a JIGSAWS transcription, whose frames count from 1 and include the end."""
    return "".join(
        f"{segment.start_frame + 1} {segment.end_frame} {segment.label}\n" for segment in segments
    )


def as_webvtt(segments: Sequence["Segment"]) -> str:
    """Segments as WebVTT subtitles."""
    cues = []
    for segment in segments:
        start = clock(segment.start_seconds)
        end = clock(segment.end_seconds)
        label = html.escape(segment.label, quote=False)
        cues.append(f"{start} --> {end}\n{label}\n")
    return "\n".join(["WEBVTT\n", *cues])


# The file suffix and the writer of each format.
FORMATS: dict[str, tuple[str, Callable[[PredictedVideo], str]]] = {
    "table": (".table.txt", lambda predicted: as_table(predicted.segments)),
    "csv": (".csv", lambda predicted: as_spreadsheet(predicted.segments)),
    "jigsaws": (".txt", lambda predicted: as_transcription(predicted.segments)),
    "vtt": (".vtt", lambda predicted: as_webvtt(predicted.segments)),
    "elan": (".eaf", as_elan),
    "label-studio": (".json", as_label_studio),
}
