"""Annotation files of any supported tool, behind one function."""

from pathlib import PurePath

from raygest import storage
from raygest.data.annotations.boris import read_boris
from raygest.data.annotations.elan import read_elan
from raygest.data.annotations.label_studio import read_label_studio
from raygest.data.annotations.plain import read_frame_table, read_plain
from raygest.data.annotations.segments import UNLABELLED, Annotation, Reader
from raygest.data.annotations.spreadsheet import read_spreadsheet
from raygest.errors import InputError

__all__ = ["SUFFIXES", "UNLABELLED", "Annotation", "open_annotations", "read_annotation"]

SUFFIXES = (".txt", ".csv", ".tsv", ".eaf", ".json", "")  # MS-TCN's results have none.


def read_annotation(location: str, tier: str = "", video: str = "") -> Annotation:
    """One video's annotation. `tier` and `video` choose within a file that holds several."""
    return open_annotations(location)(tier, video)


def open_annotations(location: str) -> Reader:
    """A reader for a file in any format, so that one with many videos is parsed only once."""
    suffix = PurePath(location).suffix.lower()
    if suffix == ".eaf":
        return lambda tier, video: read_elan(location, tier)
    text = storage.read_text(location)
    if suffix == ".json":
        return read_label_studio(text, location)
    reader = read_boris(text, location) or read_spreadsheet(text, location)
    if reader:
        return reader
    return lambda tier, video: _by_frame(text, location)


def _by_frame(text: str, location: str) -> Annotation:
    """Reads the formats that count in frames and hold one video with one tier."""
    from_table = read_frame_table(text, location)
    if from_table:
        return from_table
    if location.lower().endswith((".csv", ".tsv")):
        raise InputError(
            f"{location}: no header with the columns start_seconds, end_seconds and label"
        )
    return read_plain(text, location)
