"""ELAN's EAF files.

Times are milliseconds, reached through time slots or through a parent annotation. Subdivisions
without times of their own share their span evenly, as ELAN shows them.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from defusedxml import DefusedXmlException, ElementTree

from raygest.data.annotations.document import Document, Reader
from raygest.data.annotations.matching import Target
from raygest.data.annotations.segments import AnnotatedSegment, Annotation, annotation, chosen_tier
from raygest.data.tables import tidy
from raygest.errors import InputError

MAX_DEPTH = 100
PREDICTED = "raygest.predicted"  # A property of the header, which ELAN keeps when it saves.

Span = tuple[float, float]


def is_elan(document: Document) -> bool:
    """Whether it has ELAN's suffix or root element."""
    return document.suffix == ".eaf" or b"<ANNOTATION_DOCUMENT" in document.content[:1000]


def reader(document: Document) -> Reader:
    """A reader for the wanted tier, or for the only tier that has labels."""
    location = document.location
    root = _parse_xml(document)
    times = _Times(root, location)
    tiers: dict[str, list[Any]] = {}
    for tier in root.iter("TIER"):
        labelled = filter(_label, tier.iterfind("ANNOTATION/*"))
        tiers.setdefault(tidy(tier.get("TIER_ID", "")), []).extend(labelled)
    segments = [times.segment_of(each) for each in chosen_tier(tiers, document.tier, location)]
    found = annotation(location, "seconds", segments)
    spans = [(each.start, each.end, each.label) for each in found.segments]
    marks = [each.text for each in root.iter("PROPERTY") if each.get("NAME") == PREDICTED]
    found = replace(found, is_uncorrected=fingerprint(spans) in marks)
    media = [unquote(each.get("MEDIA_URL", "")) for each in root.iter("MEDIA_DESCRIPTOR")]

    def read(target: Target) -> Annotation:
        return replace(found, notes=tuple(target.notes_on_media(media, location)))

    return read


def fingerprint(spans: Iterable[tuple[float, float, str]]) -> str:
    """A hash of segments in seconds, by which predictions that nobody has changed are known."""
    rounded = [(round(1000 * start), round(1000 * end), label) for start, end, label in spans]
    return hashlib.sha256(json.dumps(rounded).encode()).hexdigest()


class _Times:
    """When the annotations of a document lie in the video."""

    def __init__(self, root: Any, location: str) -> None:
        self._location = location
        self._origin = _time_origin(root, location)
        self._slots: dict[str, str | float] = {
            slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE")
            for slot in root.iter("TIME_SLOT")
            if slot.get("TIME_VALUE")
        }
        self._elements: dict[str, Any] = {}
        self._shares: dict[Any, Span] = {}  # Of its parent's span, for each reference.
        for tier in root.iter("TIER"):
            elements = list(tier.iterfind("ANNOTATION/*"))
            self._elements |= {element.get("ANNOTATION_ID"): element for element in elements}
            self._note_shares([each for each in elements if each.get("ANNOTATION_REF")])
            self._fill_slots([each for each in elements if each.get("TIME_SLOT_REF1")])

    def segment_of(self, element: Any) -> AnnotatedSegment:
        place = f"annotation {element.get('ANNOTATION_ID')}"
        try:
            start, end = (time + float(self._origin) for time in self._span(element, MAX_DEPTH))
        except (KeyError, ValueError):
            raise InputError(f"{self._location}, {place}: it is not aligned to a time") from None
        return AnnotatedSegment(start / 1000, end / 1000, _label(element), place)

    def _span(self, element: Any, depth: int) -> Span:
        if not element.get("ANNOTATION_REF") or depth == 0:
            first = self._slots[element.get("TIME_SLOT_REF1")]
            last = self._slots[element.get("TIME_SLOT_REF2")]
            return float(first), float(last)
        start, end = self._span(self._elements[element.get("ANNOTATION_REF")], depth - 1)
        first_share, last_share = self._shares[element]
        return start + first_share * (end - start), start + last_share * (end - start)

    def _note_shares(self, references: list[Any]) -> None:
        """The children of one parent each name the one before."""
        families: dict[str, dict[str | None, Any]] = {}
        for element in references:
            family = families.setdefault(element.get("ANNOTATION_REF"), {})
            family[element.get("PREVIOUS_ANNOTATION")] = element
        for after in families.values():
            count = len(after)
            child = after.pop(None, None)
            for number in range(count):
                if child is not None:
                    self._shares[child] = (number / count, (number + 1) / count)
                    child = after.pop(child.get("ANNOTATION_ID"), None)

    def _fill_slots(self, aligned: list[Any]) -> None:
        """Spreads slots that have no time between the nearest of their tier that have one."""
        following = {each.get("TIME_SLOT_REF1"): each.get("TIME_SLOT_REF2") for each in aligned}
        for first in [slot for slot in following if slot in self._slots]:
            between = []
            last = following.pop(first)
            while last not in self._slots and last in following:
                between.append(last)
                last = following.pop(last)
            try:
                start, end = float(self._slots[first]), float(self._slots[last])
            except (KeyError, ValueError):
                continue
            for number, slot in enumerate(between, 1):
                self._slots[slot] = start + (end - start) * number / (len(between) + 1)


def _parse_xml(document: Document) -> Any:
    try:
        return ElementTree.fromstring(document.content)
    except DefusedXmlException:
        raise InputError(
            f"{document.location}: the file declares XML entities, which are never expanded"
        ) from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{document.location}: not valid XML: {error}") from None


def _time_origin(root: Any, location: str) -> str:
    """The time in the video at which ELAN's clock starts, in milliseconds, as it is written."""
    origins = {media.get("TIME_ORIGIN", "0") for media in root.iter("MEDIA_DESCRIPTOR")}
    if len(origins) > 1:
        raise InputError(
            f"{location}: its media files start at different times, so the video's clock is unknown"
        )
    return origins.pop() if origins else "0"


def _label(element: Any) -> str:
    return tidy(element.findtext("ANNOTATION_VALUE") or "")
