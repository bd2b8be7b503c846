"""ELAN's EAF files.

Times are milliseconds, reached through time slots or through a parent annotation.
"""

from typing import Any

from defusedxml import DefusedXmlException, ElementTree

from raygest import storage
from raygest.data.annotations.segments import AnnotatedSegment, Annotation, annotation, chosen_tier
from raygest.data.tables import tidy
from raygest.errors import InputError

MAX_BYTES = 64 << 20
MAX_DEPTH = 100


def read_elan(location: str, tier: str) -> Annotation:
    """The annotation on the named tier, or on the only tier that has labels."""
    document = _parse_xml(location)
    slots = {
        slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE", "") for slot in document.iter("TIME_SLOT")
    }
    by_id = {
        element.get("ANNOTATION_ID"): element for element in document.iterfind("TIER/ANNOTATION/*")
    }
    origin = _time_origin(document, location)

    def segment_of(element: Any) -> AnnotatedSegment:
        place = f"annotation {element.get('ANNOTATION_ID')}"
        aligned = element
        for _ in range(MAX_DEPTH):
            parent_id = aligned.get("ANNOTATION_REF", "")
            aligned = by_id.get(parent_id, aligned)
        try:
            start_ms = float(slots[aligned.get("TIME_SLOT_REF1")]) + float(origin)
            end_ms = float(slots[aligned.get("TIME_SLOT_REF2")]) + float(origin)
        except (KeyError, ValueError):
            raise InputError(f"{location}, {place}: it is not aligned to a time") from None
        return AnnotatedSegment(
            start=start_ms / 1000, end=end_ms / 1000, label=_label(element), place=place
        )

    tiers = {}
    for tier_element in document.iter("TIER"):
        name = tidy(tier_element.get("TIER_ID", ""))
        elements = tier_element.iterfind("ANNOTATION/*")
        tiers[name] = [element for element in elements if _label(element)]
    segments = [segment_of(element) for element in chosen_tier(tiers, tier, location)]
    return annotation(location, "seconds", segments)


def _parse_xml(location: str) -> Any:
    try:
        return ElementTree.fromstring(storage.read_bytes(location, MAX_BYTES))
    except DefusedXmlException:
        raise InputError(
            f"{location}: the file declares XML entities, which are never expanded"
        ) from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{location}: not valid XML: {error}") from None


def _time_origin(document: Any, location: str) -> str:
    """The time in the video at which ELAN's clock starts, in milliseconds, as it is written."""
    origins = {media.get("TIME_ORIGIN", "0") for media in document.iter("MEDIA_DESCRIPTOR")}
    if len(origins) > 1:
        raise InputError(
            f"{location}: its media files start at different times, so the video's clock is unknown"
        )
    return origins.pop() if origins else "0"


def _label(element: Any) -> str:
    return tidy(element.findtext("ANNOTATION_VALUE") or "")
