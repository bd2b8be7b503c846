"""Predictions as files of the annotation tools, for a person to correct."""

import json
import math
import mimetypes
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from raygest import storage
from raygest.data import feature_tables
from raygest.data.annotations import elan, label_studio
from raygest.data.annotations.segments import ROUNDING_SECONDS

if TYPE_CHECKING:
    from raygest.inference.outputs import Segment

TIER = "gestures"
EAF_SCHEMA = {
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}
LANGUAGE = "und"  # Undetermined.


class PredictedVideo(NamedTuple):
    """A video's segments, with what an annotation tool must know besides."""

    video: str
    segments: Sequence["Segment"]
    fps: float
    gestures: Sequence[str]


def as_elan(predicted: PredictedVideo) -> str:
    """An EAF document with one tier, whose vocabulary is the model's gestures."""
    spans = [(each.start_seconds, each.end_seconds, each.label) for each in predicted.segments]
    date = datetime.now(UTC).isoformat(timespec="seconds")
    root = Element("ANNOTATION_DOCUMENT", EAF_SCHEMA, AUTHOR="raygest", DATE=date)
    root.attrib |= {"FORMAT": "3.0", "VERSION": "3.0"}
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    location = storage.absolute(predicted.video)
    url = quote(location, safe=":/") if storage.is_s3(location) else Path(location).as_uri()
    if not location.lower().endswith(feature_tables.SUFFIXES):
        kind = mimetypes.guess_type(location)[0] or "video/*"
        SubElement(header, "MEDIA_DESCRIPTOR", MEDIA_URL=url, MIME_TYPE=kind)
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(spans))
    SubElement(header, "PROPERTY", NAME=elan.PREDICTED).text = elan.fingerprint(spans)
    order = SubElement(root, "TIME_ORDER")
    tier = SubElement(root, "TIER", TIER_ID=TIER, LINGUISTIC_TYPE_REF=TIER)
    entries = {gesture: f"cve{number}" for number, gesture in enumerate(predicted.gestures)}
    for number, (start, end, label) in enumerate(spans, 1):
        references = {"ANNOTATION_ID": f"a{number}", "CVE_REF": entries[label]}
        for side, seconds in enumerate((start, end), 1):
            slot = f"ts{len(order) + 1}"
            SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slot, TIME_VALUE=str(round(1000 * seconds)))
            references[f"TIME_SLOT_REF{side}"] = slot
        aligned = SubElement(SubElement(tier, "ANNOTATION"), "ALIGNABLE_ANNOTATION", references)
        SubElement(aligned, "ANNOTATION_VALUE").text = label
    _add_vocabulary(root, entries)
    indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, encoding="unicode") + "\n"


def as_label_studio(predicted: PredictedVideo) -> str:
    """A task to import, with the segments as its prediction. Frames count by the clock, from 1."""
    fps = round(predicted.fps, 3)
    regions = []
    for number, segment in enumerate(predicted.segments):
        start, end = (
            math.floor((seconds + ROUNDING_SECONDS) * fps)
            for seconds in (segment.start_seconds, segment.end_seconds)
        )
        if start < end:
            value = {
                "ranges": [{"start": start + 1, "end": end}],
                "timelinelabels": [segment.label],
            }
            region = {"id": f"r{number}", "type": "timelinelabels", "score": segment.confidence}
            regions.append(region | {"from_name": TIER, "to_name": "video", "value": value})
    location = storage.absolute(predicted.video)
    if not storage.is_s3(location):
        location = f"/data/local-files/?d={quote(location.lstrip('/'), errors='surrogateescape')}"
    task = {
        "data": {"video": location, label_studio.FPS_KEY: fps},
        "predictions": [{"model_version": "raygest", "result": regions}],
    }
    return json.dumps([task], indent=1, ensure_ascii=False) + "\n"


def labelling_interface(gestures: Sequence[str]) -> str:
    """The configuration of a Label Studio project that fits `as_label_studio`."""
    view = Element("View")
    timeline = SubElement(view, "TimelineLabels", name=TIER, toName="video")
    for gesture in gestures:
        SubElement(timeline, "Label", value=gesture)
    SubElement(view, "Video", name="video", value="$video", frameRate=f"${label_studio.FPS_KEY}")
    indent(view)
    return tostring(view, encoding="unicode") + "\n"


def _add_vocabulary(root: Element, entries: dict[str, str]) -> None:
    kind = SubElement(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=TIER, TIME_ALIGNABLE="true")
    kind.attrib |= {"GRAPHIC_REFERENCES": "false", "CONTROLLED_VOCABULARY_REF": TIER}
    SubElement(root, "LANGUAGE", LANG_ID=LANGUAGE)
    vocabulary = SubElement(root, "CONTROLLED_VOCABULARY", CV_ID=TIER)
    SubElement(vocabulary, "DESCRIPTION", LANG_REF=LANGUAGE)
    for gesture, name in entries.items():
        entry = SubElement(vocabulary, "CV_ENTRY_ML", CVE_ID=name)
        SubElement(entry, "CVE_VALUE", LANG_REF=LANGUAGE).text = gesture
