"""Annotation files of any supported tool, behind one function."""

from pathlib import PurePath

from raygest import storage
from raygest.data.annotations.boris import read_boris
from raygest.data.annotations.elan import read_elan
from raygest.data.annotations.label_studio import read_label_studio
from raygest.data.annotations.plain import read_frame_table, read_plain
from raygest.data.annotations.segments import UNLABELLED, Annotation
from raygest.data.annotations.spreadsheet import read_spreadsheet
from raygest.errors import InputError

__all__ = ["SUFFIXES", "UNLABELLED", "Annotation", "read_annotation"]

SUFFIXES = (".txt", ".csv", ".tsv", ".eaf", ".json", "")  # MS-TCN's results have none.


def read_annotation(location: str, tier: str = "", video: str = "") -> Annotation:
    """`tier` and `video` choose within a file that holds several."""
    suffix = PurePath(location).suffix.lower()
    if suffix == ".eaf":
        return read_elan(location, tier)
    text = storage.read_text(location)
    if suffix == ".json":
        return read_label_studio(text, location, tier, video)
    if (
        found := read_boris(text, location, tier)
        or read_spreadsheet(text, location)
        or read_frame_table(text, location)
    ):
        return found
    if suffix in (".csv", ".tsv"):
        raise InputError(f"{location}: no header with the columns start_seconds, end_seconds and label")
    return read_plain(text, location)
