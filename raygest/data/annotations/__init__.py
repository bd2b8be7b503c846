"""Annotation files of any supported tool, behind one function."""

from pathlib import PurePath

from raygest import storage
from raygest.data.annotations.plain import read_frame_labels, read_transcription
from raygest.data.annotations.segments import UNLABELLED, Annotation
from raygest.data.annotations.spreadsheet import read_spreadsheet
from raygest.errors import InputError

__all__ = ["SUFFIXES", "UNLABELLED", "Annotation", "read_annotation"]

SUFFIXES = (".txt", ".csv", ".tsv")


def read_annotation(location: str) -> Annotation:
    text = storage.read_text(location)
    if found := read_spreadsheet(text, location):
        return found
    if PurePath(location).suffix.lower() in (".csv", ".tsv"):
        raise InputError(f"{location}: no header with the columns start_seconds, end_seconds and label")
    return read_transcription(text, location) or read_frame_labels(text, location)
