"""ELAN's EAF files. Times are milliseconds, reached through time slots or through a parent annotation."""

from typing import Any

from defusedxml import DefusedXmlException, ElementTree

from raygest import storage
from raygest.data.annotations.segments import AnnotatedSegment, Annotation, annotation, chosen_tier
from raygest.data.tables import tidy
from raygest.errors import InputError

MAX_BYTES = 64 << 20
MAX_DEPTH = 100


def read_elan(location: str, tier: str) -> Annotation:
    try:
        document = ElementTree.fromstring(storage.read_bytes(location, MAX_BYTES))
    except DefusedXmlException:
        raise InputError(
            f"{location}: the file declares XML entities, which are never expanded"
        ) from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{location}: not valid XML: {error}") from None
    slots = {
        slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE", "") for slot in document.iter("TIME_SLOT")
    }
    by_id = {
        element.get("ANNOTATION_ID"): element for element in document.iterfind("TIER/ANNOTATION/*")
    }
    origins = {media.get("TIME_ORIGIN", "0") for media in document.iter("MEDIA_DESCRIPTOR")} or {
        "0"
    }
    if len(origins) > 1:
        raise InputError(
            f"{location}: its media files start at different times, so the video's clock is unknown"
        )

    def segment(element: Any) -> AnnotatedSegment:
        place, aligned = f"annotation {element.get('ANNOTATION_ID')}", element
        for _ in range(MAX_DEPTH):
            aligned = by_id.get(aligned.get("ANNOTATION_REF", ""), aligned)
        try:
            start, end = (
                float(slots[aligned.get(f"TIME_SLOT_REF{n}")]) + float(*origins) for n in (1, 2)
            )
        except (KeyError, ValueError):
            raise InputError(f"{location}, {place}: it is not aligned to a time") from None
        return AnnotatedSegment(start / 1000, end / 1000, _label(element), place)

    tiers = {
        tidy(each.get("TIER_ID", "")): list(filter(_label, each.iterfind("ANNOTATION/*")))
        for each in document.iter("TIER")
    }
    return annotation(location, "seconds", map(segment, chosen_tier(tiers, tier, location)))


def _label(element: Any) -> str:
    return tidy(element.findtext("ANNOTATION_VALUE") or "")
