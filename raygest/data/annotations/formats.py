"""The table of annotation formats. A file is read only as one that it positively is."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from raygest import storage
from raygest.data import workbook
from raygest.data.annotations import boris, elan, label_studio, plain, spreadsheet
from raygest.data.annotations.document import MAX_BYTES, Document, Reader
from raygest.data.annotations.matching import ByVideo, Target
from raygest.data.annotations.segments import Annotation
from raygest.errors import InputError
from raygest.text import examples

# MS-TCN's results have none.
SUFFIXES = (".txt", ".csv", ".tsv", ".eaf", ".json", "", *workbook.SUFFIXES)


class Format(NamedTuple):
    """A kind of annotation file: the test by which it is known, and how it is then read."""

    recognises: Callable[[Document], bool]
    reader: Callable[[Document], Reader]
    has_header: bool = False


# The first one that recognises a file reads it.
FORMATS = {
    "ELAN": Format(elan.is_elan, elan.reader),
    "Label Studio": Format(label_studio.is_label_studio, label_studio.reader),
    "BORIS": Format(boris.is_boris, boris.reader, has_header=True),
    "table": Format(spreadsheet.is_table, spreadsheet.reader, has_header=True),
    "MS-TCN result": Format(plain.is_result, plain.result_reader),
    "SAR-RARP50 segments": Format(plain.is_frame_ranges, plain.frame_ranges_reader),
    "JIGSAWS": Format(plain.is_transcription, plain.transcription_reader),
    "numbered frames": Format(plain.is_numbered, plain.numbered_reader),
    "a label for each frame": Format(plain.is_frame_labels, plain.frame_labels_reader),
}


def read_annotation(
    location: str, tier: str = "", video: str = "", fps: float | None = None
) -> Annotation:
    """One video's annotation. `tier` and `video` choose within a file that holds several.

    `fps` is the rate of any timecodes.
    """
    return open_annotations(location, tier)(Target.alone(video, fps))


def open_annotations(location: str, tier: str) -> Reader:
    """A reader for a file in any format, so that one with many videos is parsed only once."""
    content = storage.read_bytes(location, MAX_BYTES)
    if workbook.is_workbook(location):
        return _workbook_reader(workbook.read_sheets(content, location), location, tier)
    return _reader(Document(location, content, tier))


def _reader(document: Document) -> Reader:
    for form in FORMATS.values():
        if form.recognises(document):
            return form.reader(document)
    raise InputError(f"{document.location}: {_why_unknown(document)}")


def _workbook_reader(sheets: dict[str, str], location: str, tier: str) -> Reader:
    """Reads the sheet that the tier names, or the only one with a header, or the video's own."""
    if tier in sheets:
        return _reader(Document(location, sheets[tier].encode(), tier=""))
    documents = {name: Document(location, text.encode(), tier) for name, text in sheets.items()}
    tables = [form for form in FORMATS.values() if form.has_header]
    headed = {
        name: [document]
        for name, document in documents.items()
        if any(form.recognises(document) for form in tables)
    }
    if not headed and len(documents) != 1:
        raise InputError(f"{location}: no sheet has the columns start_seconds, end_seconds, label")
    parts = headed or {name: [document] for name, document in documents.items()}
    by_video = ByVideo(parts, location)
    unused = [name for name in documents if name not in parts]
    notes = (f"the sheets {examples(unused)} are not used",) if unused else ()
    open_once = cache(_reader)

    def read(target: Target) -> Annotation:
        name, *others = parts
        is_for_any_video = not others and not target.index.closest(name).videos
        document, *rivals = parts[name] if is_for_any_video else by_video.of(target)
        if rivals:
            raise InputError(f"{location}: has several sheets for {target.video}")
        found = open_once(document)(target)
        return replace(found, notes=found.notes + notes + by_video.notes)

    return read


def _why_unknown(document: Document) -> str:
    opening = [line for _, line in document.opening]
    if not opening:
        return "no labelled segments"
    if opening[0].startswith("<"):
        return "XML, but not ELAN's; export a table with start_seconds, end_seconds and label"
    if plain.HEADERLESS_SEGMENT.fullmatch(opening[0]):
        return "segments without a header; add start_seconds,end_seconds,label or the like"
    if "\t" in opening[0]:
        number, _ = document.opening[0]
        return f"line {number}: several columns, but no header that names them"
    return (
        "no header with the columns start_seconds, end_seconds and label, "
        f"nor any other known format; it begins with {opening[0][:60]!r}"
    )
