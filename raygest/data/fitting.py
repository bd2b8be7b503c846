"""Lays an annotation on its video's timeline, and refuses one that does not fit it."""

from dataclasses import replace

import numpy as np

from raygest.data.annotations import UNLABELLED, Annotation
from raygest.data.inspection import Inspection
from raygest.errors import InputError
from raygest.text import clock

OVERRUN = {"frames": 1, "seconds": 1.0}  # What rounding can add to an annotation's end.
SAME_FPS = 0.01  # 29.97 stands for 30000/1001.
LEAST_COVERED = 0.01
# Numbers in too large a unit, such as days or minutes, all fall within this share of the video.
LEAST_REACHED = 0.05
LEAST_REACHED_BY_ONE = 0.02  # A single segment may well be short.
UNIT_HINT = "check the unit of its times, or give the rate of its frames in the column `fps`"


def fitted(
    annotation: Annotation, video: str, inspection: Inspection, fps: float | None
) -> Annotation:
    """The annotation in seconds or in the video's own frames. `fps` is the manifest's."""
    rate = _counting_rate(annotation, video, inspection, fps)
    length: float = inspection.frames
    if annotation.unit == "seconds":
        length = inspection.end_seconds
    elif rate:
        length = round(inspection.end_seconds * rate)
    holds = f"{video} holds {round(length, 3):.10g} {annotation.unit}"
    if rate:
        holds += f" at {rate:g} fps"
    notes = _compare_lengths(annotation, length, holds)
    reached = annotation.end / length
    least_reached = LEAST_REACHED
    if len(annotation.segments) == 1:
        least_reached = 0 if annotation.runs_to_end else LEAST_REACHED_BY_ONE
    annotation = annotation.ending_at(length)
    if rate:
        annotation = annotation.in_seconds(rate)

    covered = np.mean(labels_on(annotation, inspection) != UNLABELLED)
    if covered < LEAST_COVERED or reached < least_reached:
        share = min(covered, reached)
        raise InputError(
            f"{annotation.location}: its labels cover only {share:.1%} of {video}; {UNIT_HINT}"
        )
    return replace(annotation, notes=annotation.notes + notes)


def labels_on(annotation: Annotation, inspection: Inspection) -> np.ndarray:
    """The label of each of the video's frames."""
    return annotation.labels_at(np.arange(inspection.frames), inspection.seconds)


def _counting_rate(
    annotation: Annotation, video: str, inspection: Inspection, fps: float | None
) -> float | None:
    """The rate at which the annotation counts frames by the clock, unless it counts pictures."""
    if annotation.unit == "seconds":
        return None
    location = annotation.location
    if fps and annotation.fps and abs(fps - annotation.fps) > SAME_FPS:
        raise InputError(f"{location}: counts {annotation.fps:g} fps, but the manifest has {fps:g}")
    rate = fps or annotation.fps
    if rate is None and annotation.needs_fps:
        raise InputError(
            f"{location}: does not say at what rate Label Studio counted frames; give it in the "
            "manifest's column `fps` (24, unless the project's Video tag has a frameRate)"
        )
    lists_every_frame = annotation.step == 1 and inspection.frames in (annotation.lengths or ())
    if rate is None:
        gap = inspection.first_gap()
        if gap is not None and annotation.end > gap + 1 and not lists_every_frame:
            raise InputError(
                f"{video}: frames are missing at {clock(inspection.seconds[gap])}, so the frame "
                f"numbers of {location} are in doubt; if they follow the clock, give their rate "
                "in the column `fps`, and if they count pictures, remux the video as MP4"
            )
        return None
    if abs(rate - inspection.fps) > SAME_FPS:
        return rate
    by_the_clock = np.arange(inspection.frames) / inspection.fps
    is_in_step = np.abs(inspection.seconds - by_the_clock).max() < 0.5 / rate
    return None if is_in_step or lists_every_frame else inspection.fps


def _compare_lengths(annotation: Annotation, length: float, holds: str) -> tuple[str, ...]:
    """Refuses an annotation for a video of another length. Gives a note on a small difference."""
    lengths = annotation.lengths
    if lengths and not lengths[0] - OVERRUN["frames"] <= length <= lengths[-1] + OVERRUN["frames"]:
        raise InputError(
            f"{annotation.location}: labels {lengths[0]} frames, but {holds}; "
            "if it counts them at another rate, give that in the manifest's column `fps`"
        )
    first, *others = annotation.segments
    has_one_too_many = lengths and annotation.step == 1 and lengths[0] == length + 1
    if has_one_too_many and first.end == 1 and all(each.label != first.label for each in others):
        raise InputError(
            f"{annotation.location}, {first.place}: if {first.label!r} is a heading, remove it"
        )
    needed = annotation.end - (annotation.step - 1)
    if needed <= length + 0.01:
        return ()
    if needed <= length + OVERRUN[annotation.unit]:
        return ("runs just past the end of its video, which is taken as rounding",)
    place = annotation.segments[-1].place
    raise InputError(
        f"{annotation.location}, {place}: runs to {annotation.end:.10g} {annotation.unit}, "
        f"but {holds}"
    )
