"""Label Studio's timeline labels, from a JSON export or a webhook. Frames count from 1, both ends included."""

import re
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
    start: int
    end: int


class Value(BaseModel):
    ranges: list[Span] = []
    timelinelabels: list[str] = []


class Region(BaseModel):
    from_name: str = ""
    value: Value = Value()


class Submission(BaseModel):
    id: int | str = ""
    result: list[Region]
    was_cancelled: bool = False


class Task(BaseModel):
    data: dict[str, object] = {}
    annotations: list[Submission]


class Project(BaseModel):
    label_config: str = ""


class Webhook(BaseModel):
    annotation: Submission
    project: Project = Project()


def read_label_studio(text: str, location: str) -> Reader:
    """A video has one task. A tier is a control's name, or `control/annotation id`."""
    tasks, fps = _parsed(text, location)
    by_video: dict[str, list[Task]] = {}
    for task in tasks:
        by_video.setdefault(_file_name(task), []).append(task)
    return lambda tier, video: _annotation(
        chosen_video(by_video, video, location), tier, fps, location
    )


def _annotation(tasks: list[Task], tier: str, fps: float | None, location: str) -> Annotation:
    submissions = [
        submission
        for task in tasks
        for submission in task.annotations
        if not submission.was_cancelled
    ]
    tiers: dict[str, list[AnnotatedSegment]] = {}
    for submission in submissions:
        for number, region in enumerate(submission.result, 1):
            name = region.from_name + f"/{submission.id}" * (len(submissions) > 1)
            tiers.setdefault(name, []).extend(
                AnnotatedSegment(span.start - 1, span.end, tidy(label), f"region {number}")
                for span in region.value.ranges
                for label in region.value.timelinelabels
            )
    return replace(annotation(location, "frames", chosen_tier(tiers, tier, location)), fps=fps)


def _parsed(text: str, location: str) -> tuple[list[Task], float | None]:
    shape: Any = (
        list[Task]
        if text.lstrip().startswith("[")
        else Task
        if '"annotations"' in text
        else Webhook
    )
    try:
        found: list[Task] | Task | Webhook = TypeAdapter(shape).validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        where = "/".join(map(str, fault["loc"]))
        raise InputError(
            f"{location}: not Label Studio's JSON export ({where}{': ' * bool(where)}{fault['msg']})"
        ) from None
    if not isinstance(found, Webhook):
        return found if isinstance(found, list) else [found], None
    rate = FRAME_RATE.search(found.project.label_config)
    return [Task(annotations=[found.annotation])], float(rate[1]) if rate else None


def _file_name(task: Task) -> str:
    url = unquote(str(task.data.get("video") or next(iter(task.data.values()), "")))
    return tidy(UPLOAD_PREFIX.sub("", url.replace("?d=", "/").partition("?")[0].rpartition("/")[2]))
