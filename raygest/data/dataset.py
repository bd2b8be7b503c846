"""Opens every video and annotation of DATA, and finds all that is wrong with them at once."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

from raygest import storage
from raygest.data.annotations import Annotation
from raygest.data.catalog import read_catalog
from raygest.data.entries import Catalog, CatalogEntry
from raygest.data.features import FeatureUse
from raygest.data.inspection import unplayed_seconds
from raygest.data.names import natural_order, spelling_clashes
from raygest.data.opening import open_entry
from raygest.data.recording import Recording, gestures_of
from raygest.errors import InputError
from raygest.text import counted, examples

NO_FEATURES = FeatureUse()
MAX_GESTURES = 1000
SCRIPT_USERS = 3  # Segments that so many users have in common are a script, not one trial.
SCRIPT_VIDEOS = 8  # The same where no users are named, and a trial may have several cameras.
THREADS = max(8, min(32, os.cpu_count() or 1))


@dataclass
class Dataset:
    """The recordings of DATA, and what checking them found.

    Problems stop a job. Notes say what was left out or tolerated.
    """

    location: str
    recordings: list[Recording] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    layout: str = "manifest"
    split_files: str | None = None
    """The layout's own folder of split files."""

    @property
    def has_users(self) -> bool:
        """Whether it says whose its videos are."""
        return all(recording.has_user for recording in self.recordings)

    @property
    def has_only_features(self) -> bool:
        """Whether it has feature files, and no video."""
        return bool(self.recordings) and not any(each.has_video for each in self.recordings)

    @property
    def annotated(self) -> list[Recording]:
        """The recordings that have an annotation."""
        return [recording for recording in self.recordings if recording.annotation]

    @property
    def users(self) -> list[str]:
        """The users of the annotated recordings, in natural order."""
        return natural_order({recording.user for recording in self.annotated if recording.user})

    @property
    def gestures(self) -> list[str]:
        """The labels that occur, in natural order."""
        return gestures_of(self.recordings)

    def label_places(self) -> Iterator[tuple[str, str]]:
        """Each segment's label, with the file and the place where it is written."""
        return label_places(each.annotation for each in self.recordings if each.annotation)

    def require_sound(self) -> None:
        """Raises an InputError that lists the problems, if there are any."""
        if len(self.problems) == 1:
            raise InputError(self.problems[0])
        if self.problems:
            summary = f"{self.location}: {len(self.problems)} problems"
            raise InputError("\n  ".join([summary, *self.problems]))


def read_dataset(
    data: str,
    camera: str = "capture1",
    library: str = "pyav",
    *,
    for_training: bool = True,
    features: FeatureUse = NO_FEATURES,
    before_playing: Callable[[float], None] | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Dataset:
    """Reads and checks DATA. For training, videos without an annotation are left out.

    Each video is played with the `library`, which takes a while. `before_playing` is first told
    how many seconds the headers promise, and may raise.
    """
    catalog = read_catalog(data, camera, with_kinematics=features.wanted == "all")
    entries = list(_usable(catalog, features, for_training))
    dataset = Dataset(
        storage.absolute(data),
        problems=catalog.problems,
        notes=catalog.notes,
        layout=catalog.layout,
        split_files=catalog.split_files,
    )
    pool = ThreadPoolExecutor(THREADS)
    try:
        if before_playing:
            videos = [entry.video for entry in entries if entry.has_video]
            before_playing(sum(pool.map(partial(unplayed_seconds, library=library), videos)))
        outcomes = pool.map(partial(open_entry, library, features), entries)
        for done, outcome in enumerate(outcomes, 1):
            progress(done, len(entries))
            if isinstance(outcome, Recording):
                dataset.recordings.append(outcome)
            else:
                dataset.problems += outcome
    finally:
        pool.shutdown(cancel_futures=True)
    if for_training and not any(entry.user for entry in entries):
        dataset.recordings = [
            replace(each, user=each.name, has_user=False) for each in dataset.recordings
        ]
    dataset.recordings = _with_scripts_marked(dataset.recordings)
    dataset.notes += _video_notes(dataset.recordings)
    dataset.notes += _annotation_notes(dataset.recordings)
    dataset.notes += _feature_notes(dataset.recordings)
    dataset.problems += _feature_problems(dataset.recordings)
    dataset.problems += _leaks(dataset.annotated)
    users = [(recording.user, recording.video) for recording in dataset.annotated]
    if dataset.has_users:
        dataset.problems += spelling_clashes("user", users)
    dataset.problems += spelling_clashes("label", dataset.label_places())
    if for_training:
        dataset.problems += _unfit_for_training(dataset, entries)
    dataset.problems = list(dict.fromkeys(dataset.problems))  # A shared file's, once.
    return dataset


def label_places(annotations: Iterable[Annotation]) -> Iterator[tuple[str, str]]:
    """Each segment's label, with the file and the place where it is written."""
    for annotation in annotations:
        for segment in annotation.segments:
            yield segment.label, f"{annotation.location}, {segment.place}"


def _usable(catalog: Catalog, use: FeatureUse, for_training: bool) -> Iterator[CatalogEntry]:
    """The entries that are opened. The catalog is told why any other is not."""
    entries = catalog.entries
    if use.wanted == "none":
        entries = [replace(each, features=None) if each.has_video else each for each in entries]
    if for_training:
        for entry in entries:
            if not entry.annotation:
                catalog.notes.append(f"{entry.video}: has no annotation, so is left out")
        entries = [entry for entry in entries if entry.annotation]
    lacking = [entry for entry in entries if not entry.features]
    has_some = len(lacking) < len(entries)
    if use.wanted == "none" or not lacking or (use.wanted == "listed" and not has_some):
        yield from entries
        return
    names = examples(entry.name for entry in lacking)
    if catalog.layout == "JIGSAWS" and has_some:
        catalog.notes.append(f"{names}: no kinematics, so left out")
    else:
        remedy = ", or --set features=none" if use.wanted == "listed" else ""
        catalog.problems.append(
            f"{names}: no feature file; name one in the manifest's column `features`{remedy}"
        )
    yield from (entry for entry in entries if entry.features)


def _feature_notes(recordings: list[Recording]) -> Iterator[str]:
    files = [each.features for each in recordings if each.features]
    uneven = [file for file in files if file.lacking]
    if uneven:
        more = f" and {counted(len(uneven) - 1, 'other file')}" if len(uneven) > 1 else ""
        most = counted(max(abs(file.lacking) for file in uneven), "row")
        yield (
            f"{uneven[0].location}{more}: differs in length from its video by up to {most}; "
            "both are taken to start together"
        )


def _feature_problems(recordings: list[Recording]) -> Iterator[str]:
    files = [each.features for each in recordings if each.features]
    for file in files:
        try:
            file.require_headings(files[0].headings, files[0].location)
        except InputError as error:
            yield str(error)
    odd = [file for file in files if file.channels != files[0].channels]
    if odd:
        hint = (
            "; each needs a row for each frame"
            if len(odd[0].frames) == len(files[0].frames)
            else ""
        )
        yield (
            f"{odd[0].location}: has {odd[0].channels} numbers for each frame, "
            f"but {files[0].location} has {files[0].channels}{hint}"
        )


def _with_scripts_marked(recordings: list[Recording]) -> list[Recording]:
    """The recordings, marked where users seem to follow a timed script."""
    users: dict[str, set[str]] = {}
    for recording in recordings:
        for rhythm in recording.rhythms:
            users.setdefault(rhythm, set()).add(recording.user)
    least = SCRIPT_USERS
    if not all(recording.has_user for recording in recordings):
        least = max(SCRIPT_USERS, min(SCRIPT_VIDEOS, len(recordings)))
    scripts = {rhythm for rhythm, its_users in users.items() if len(its_users) >= least}
    return [replace(each, is_scripted=bool(each.rhythms & scripts)) for each in recordings]


def _video_notes(recordings: list[Recording]) -> Iterator[str]:
    """Of videos with the same labels or a model's, and of those whose clock was mended."""
    alike: dict[tuple[str, str], list[str]] = {}
    for each in recordings:
        if each.annotation and not each.is_scripted:
            labels = (each.annotation.location, each.hashes()["annotation"])
            alike.setdefault(labels, []).append(each.name)
    for (location, _), names in alike.items():
        if len(names) > 1:
            yield f"{location}: gives the same labels to {examples(names)}"
    scripted = [each.name for each in recordings if each.is_scripted]
    if scripted:
        yield (
            f"{examples(scripted)}: have the same segments under several users, so are taken to "
            "follow a timed script; make sure that they do not show one trial"
        )
    by_model = [each.name for each in recordings if each.is_model_labelled]
    if by_model:
        yield f"{examples(by_model)}: labelled by a model and not corrected, so never scored"
    for each in recordings:
        if "closed_jumps" in each.quirks:
            yield f"{each.video}: its clock jumps forwards, and the jump is closed as FFmpeg does"


def _annotation_notes(recordings: list[Recording]) -> Iterator[str]:
    """Each note once, however many files it is true of."""
    files: dict[str, dict[str, None]] = {}
    for annotation in (each.annotation for each in recordings if each.annotation):
        for note in annotation.notes:
            files.setdefault(note, {})[annotation.location] = None
    for note, (first, *others) in files.items():
        more = f" and {counted(len(others), 'other file')}" if others else ""
        yield f"{first}{more}: {note}"


def _leaks(recordings: list[Recording]) -> Iterator[str]:
    """A problem for each video that is there twice, and for a trial under two users."""
    first_by_hash: dict[str, Recording] = {}
    for recording in recordings:
        twins = [first_by_hash.setdefault(each, recording) for each in recording.trial_hashes]
        original = first_by_hash[recording.pictures_sha256]
        strangers = [twin for twin in twins if twin.has_user and twin.user != recording.user]
        sharer = first_by_hash[recording.features.sha256] if recording.features else recording
        if original is not recording:
            twin, what = (
                original,
                f"the same {'video' if recording.has_video else 'features'} twice",
            )
        elif sharer is not recording:
            twin, what = sharer, "the same features twice"
        elif strangers:
            twin = min(strangers, key=lambda stranger: stranger.name)
            what = "one trial twice, as their segments are the same"
        else:
            continue
        problem = f"{twin.video} and {recording.video}: {what}"
        if twin.has_user and twin.user != recording.user:
            problem += (
                f", under the users {twin.user!r} and {recording.user!r}, "
                "which would leak between folds"
            )
        yield problem


def _unfit_for_training(dataset: Dataset, entries: list[CatalogEntry]) -> Iterator[str]:
    """The problems that matter only for training."""
    if any(entry.user for entry in entries):
        yield from (f"{entry.video}: no user is given" for entry in entries if not entry.user)
    if not entries and not dataset.problems:
        yield (
            f"{dataset.location}: no video has an annotation; give the CSV that lists them as DATA"
        )
    if len(dataset.gestures) > MAX_GESTURES:
        yield (
            f"{dataset.location}: {len(dataset.gestures):,} different labels, "
            f"past the limit of {MAX_GESTURES:,}"
        )
