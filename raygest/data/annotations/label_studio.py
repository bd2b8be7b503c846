"""Label Studio's JSON export, or a webhook's payload.

Timeline labels count frames from 1, at the rate of the labelling interface, and include both ends.
Labels that were drawn on the sound track are in seconds.
"""

import re
from dataclasses import replace
from typing import Annotated, Any, Self
from urllib.parse import unquote

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, model_validator

from raygest.data.annotations.document import Document, Reader
from raygest.data.annotations.matching import VIDEO_SUFFIXES, ByVideo, Target
from raygest.data.annotations.segments import AnnotatedSegment, Annotation, annotation, chosen_tier
from raygest.data.tables import tidy
from raygest.errors import InputError

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
FPS_KEY = "raygest_fps"  # In the data of a task that raygest wrote.
FRAME_RATE = re.compile(r"framerate\s*=\s*[\"']([1-9]\d*(?:\.\d+)?)[\"']", re.IGNORECASE)


class Span(BaseModel):
    """The first and the last frame of a range."""

    start: int
    end: int


class Value(BaseModel):
    """A region's frame ranges and their labels, or its seconds and theirs."""

    ranges: list[Span] = []
    timelinelabels: list[str] = []
    start: float | str | None = Field(default=None, union_mode="left_to_right")
    end: float | str | None = Field(default=None, union_mode="left_to_right")
    labels: list[str] = []
    text: object = None
    """Where there is one, `start` and `end` count its letters."""
    frames: float | None = Field(default=None, alias="framesCount")
    duration: float | None = None


class Region(BaseModel):
    """What was marked on the timeline with the control named `from_name`."""

    from_name: str = ""
    value: Value = Value()

    def segments(self, place: str) -> list[AnnotatedSegment]:
        """Its segments, in frames if it has `ranges`, and else in seconds."""
        value = self.value
        spans: list[tuple[float, float]] = [(span.start - 1, span.end) for span in value.ranges]
        labels = value.timelinelabels
        if isinstance(value.start, float) and isinstance(value.end, float) and value.text is None:
            spans = [(value.start, value.end)]
            labels = value.labels
        return [AnnotatedSegment(*span, tidy(label), place) for span in spans for label in labels]


class Submission(BaseModel):
    """One person's regions for a task, which Label Studio calls an annotation."""

    id: int | str = ""
    result: list[Region]
    was_cancelled: bool = False


class Task(BaseModel):
    """One video and all that was submitted for it."""

    data: dict[str, object] = {}
    annotations: list[Submission] = []
    predictions: list[Annotated[Submission | object, Field(union_mode="left_to_right")]] = []
    """Label Studio's export may list only their numbers."""

    @model_validator(mode="after")
    def _require_results(self) -> Self:
        if not self.model_fields_set & {"annotations", "predictions"}:
            raise ValueError("a task has no annotations")
        return self


class Project(BaseModel):
    """A project's labelling configuration, which may name a frame rate."""

    label_config: str = ""


class Webhook(BaseModel):
    """The payload that Label Studio sends for one submission."""

    annotation: Submission
    project: Project = Project()
    task: dict[str, Any] = {}


def is_label_studio(document: Document) -> bool:
    """Whether it is named as JSON, or is JSON with Label Studio's results."""
    if document.suffix == ".json":
        return True
    return document.text.lstrip().startswith(("[", "{")) and '"result"' in document.text


def reader(document: Document) -> Reader:
    """A reader for each task's video. A tier is a control's name, or `control/annotation id`."""
    location = document.location
    parsed = _parse_json(document.text, location)
    fps = None
    media = []
    if isinstance(parsed, Webhook):
        rate = FRAME_RATE.search(parsed.project.label_config)
        fps = float(rate[1]) if rate else None
        data = parsed.task.get("data")
        media = [_video_path(data)] if isinstance(data, dict) else []
        parsed = Task(annotations=[parsed.annotation])
    parts: dict[str, list[Task]] = {}
    for task in parsed if isinstance(parsed, list) else [parsed]:
        parts.setdefault(_video_path(task.data), []).append(task)
    by_video = ByVideo(parts, location)

    def read(target: Target) -> Annotation:
        found = _annotation_of(by_video.of(target), document)
        notes = (*found.notes, *by_video.notes, *target.notes_on_media(media, location))
        return replace(found, fps=fps or found.fps, notes=notes)

    return read


def _annotation_of(tasks: list[Task], document: Document) -> Annotation:
    """One tier of the submissions that were not cancelled, or else of raygest's own predictions."""
    submissions = [each for task in tasks for each in task.annotations if not each.was_cancelled]
    own_rates = [task.data[FPS_KEY] for task in tasks if FPS_KEY in task.data]
    fps = next((rate for rate in own_rates if isinstance(rate, int | float) and rate > 0), None)
    is_uncorrected = bool(own_rates) and not submissions
    if is_uncorrected:
        submissions = [each for each in tasks[0].predictions if isinstance(each, Submission)]
    tiers: dict[str, list[tuple[Region, AnnotatedSegment]]] = {}
    notes: tuple[str, ...] = ()
    has_own_ids = len({each.id for each in submissions}) == len(submissions)
    for place, submission in enumerate(submissions, 1):
        owner = submission.id if has_own_ids else place
        for number, region in enumerate(submission.result, 1):
            name = region.from_name + (f"/{owner}" if len(submissions) > 1 else "")
            segments = region.segments(f"region {number}")
            tiers.setdefault(name, []).extend((region, segment) for segment in segments)
            if not segments:
                notes = ("regions that are no labelled stretch of time are left out",)
            if region.value.frames and region.value.duration:
                fps = round(region.value.frames / region.value.duration, 3)
    chosen = chosen_tier(tiers, document.tier, document.location)
    counts_frames = {bool(region.value.ranges) for region, _ in chosen}
    if len(counts_frames) > 1:
        raise InputError(f"{document.location}: a control has regions in frames and in seconds")
    segments = [segment for _, segment in chosen]
    if counts_frames == {False}:
        return replace(annotation(document.location, "seconds", segments), notes=notes)
    found = annotation(document.location, "frames", segments)
    return replace(found, fps=fps, needs_fps=True, notes=notes, is_uncorrected=is_uncorrected)


def _parse_json(text: str, location: str) -> list[Task] | Task | Webhook:
    shape: Any
    if text.lstrip().startswith("["):
        shape = list[Task]
    elif '"annotations"' in text or FPS_KEY in text:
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


def _video_path(data: dict[str, object]) -> str:
    """The path of a task's video, without the prefix that Label Studio gives an upload."""
    paths = []
    for value in [data["video"]] if data.get("video") else data.values():
        url = str(value).replace("?d=", "/")  # A local file's path is in the query.
        folder, _, name = unquote(url.partition("?")[0]).rpartition("/")
        if "upload" in folder or not folder:  # Its folder there is no guide to the video's.
            paths.append(tidy(UPLOAD_PREFIX.sub("", name)))
        else:
            paths.append(tidy(f"{folder}/{name}"))
    videos = [path for path in paths if path.lower().endswith(VIDEO_SUFFIXES)]
    return next(iter(videos or paths), "")
