"""Label Studio's timeline labels, from a JSON export or a webhook.

Frames count from 1, and both ends are included.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, TypeAdapter, ValidationError

from raygest.data.annotations.segments import (
    AnnotatedSegment,
    Annotation,
    Reader,
    annotation,
    chosen_tier,
    chosen_video,
)
from raygest.data.tables import tidy
from raygest.errors import InputError

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
FRAME_RATE = re.compile(r"framerate\s*=\s*[\"']([1-9][\d.]*)[\"']", re.IGNORECASE)


class Span(BaseModel):
    """The first and the last frame of a range."""

    start: int
    end: int


class Value(BaseModel):
    """A region's frame ranges and their labels."""

    ranges: list[Span] = []
    timelinelabels: list[str] = []


class Region(BaseModel):
    """What was marked on the timeline with the control named `from_name`."""

    from_name: str = ""
    value: Value = Value()


class Submission(BaseModel):
    """One person's regions for a task, which Label Studio calls an annotation."""

    id: int | str = ""
    result: list[Region]
    was_cancelled: bool = False


class Task(BaseModel):
    """One video and all that was submitted for it."""

    data: dict[str, object] = {}
    annotations: list[Submission]


class Project(BaseModel):
    """A project's labelling configuration, which may name a frame rate."""

    label_config: str = ""


class Webhook(BaseModel):
    """The payload that Label Studio sends for one submission."""

    annotation: Submission
    project: Project = Project()


def read_label_studio(text: str, location: str) -> Reader:
    """A reader for an export or a webhook's payload.

    A video has one task. A tier is a control's name, or `control/annotation id`.
    """
    tasks, fps = _tasks_and_fps(text, location)
    by_video: dict[str, list[Task]] = {}
    for task in tasks:
        by_video.setdefault(_file_name(task), []).append(task)

    def read(tier: str, video: str) -> Annotation:
        tiers = _tiers(chosen_video(by_video, video, location))
        segments = chosen_tier(tiers, tier, location)
        return replace(annotation(location, "frames", segments), fps=fps)

    return read


def _tiers(tasks: list[Task]) -> dict[str, list[AnnotatedSegment]]:
    """The segments of the submissions that were not cancelled, by tier."""
    submissions: list[Submission] = []
    for task in tasks:
        submissions += [each for each in task.annotations if not each.was_cancelled]
    tiers: dict[str, list[AnnotatedSegment]] = {}
    for submission in submissions:
        for number, region in enumerate(submission.result, 1):
            name = region.from_name
            if len(submissions) > 1:
                name += f"/{submission.id}"
            tiers.setdefault(name, []).extend(_segments(region, place=f"region {number}"))
    return tiers


def _segments(region: Region, place: str) -> Iterator[AnnotatedSegment]:
    for span in region.value.ranges:
        for label in region.value.timelinelabels:
            yield AnnotatedSegment(
                start=span.start - 1, end=span.end, label=tidy(label), place=place
            )


def _tasks_and_fps(text: str, location: str) -> tuple[list[Task], float | None]:
    """The file's tasks, and the project's frame rate, which only a webhook can give."""
    parsed = _parse_json(text, location)
    if isinstance(parsed, list):
        return parsed, None
    if isinstance(parsed, Task):
        return [parsed], None
    rate = FRAME_RATE.search(parsed.project.label_config)
    fps = float(rate[1]) if rate else None
    return [Task(annotations=[parsed.annotation])], fps


def _parse_json(text: str, location: str) -> list[Task] | Task | Webhook:
    shape: Any
    if text.lstrip().startswith("["):
        shape = list[Task]
    elif '"annotations"' in text:
        shape = Task
    else:
        shape = Webhook
    try:
        return TypeAdapter(shape).validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        where = "/".join(map(str, fault["loc"]))
        cause = f"{where}: {fault['msg']}" if where else fault["msg"]
        raise InputError(f"{location}: not Label Studio's JSON export ({cause})") from None


def _file_name(task: Task) -> str:
    """The name of the task's video, without the prefix that Label Studio gives an upload."""
    first_value = next(iter(task.data.values()), "")
    url = unquote(str(task.data.get("video") or first_value))
    url = url.replace("?d=", "/")  # A local file's path is in the query.
    path = url.partition("?")[0]
    name = path.rpartition("/")[2]
    return tidy(UPLOAD_PREFIX.sub("", name))
