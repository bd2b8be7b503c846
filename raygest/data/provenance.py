"""Which recordings shaped a model, in its own training or in that of a model it started from."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from raygest.data.dataset import Recording

FINGERPRINT_DIGITS = 12


@dataclass(frozen=True)
class Provenance:
    """The recordings that a model was trained on or had its settings chosen on, as hashes."""

    videos: frozenset[str] = frozenset()
    """The SHA-256 of each training video's bytes."""
    trials: frozenset[str] = frozenset()
    """The SHA-256 of each one's name and segments, which another camera or encoding shares."""
    chosen_on: frozenset[str] = frozenset()
    """The fingerprints of each recording that a search saw."""

    def with_training(
        self, recordings: Iterable[Recording], chosen_on: Iterable[str]
    ) -> "Provenance":
        """This provenance, with more training recordings and a search's fingerprints added."""
        recordings = list(recordings)
        return Provenance(
            videos=self.videos.union(recording.sha256 for recording in recordings),
            trials=self.trials.union(map(_trial_hash, recordings)),
            chosen_on=self.chosen_on.union(chosen_on),
        )

    def trained_on(self, recording: Recording) -> bool:
        """Whether the model was trained on this video, or on another of the same trial."""
        return recording.sha256 in self.videos or _trial_hash(recording) in self.trials

    def was_chosen_on(self, recording: Recording) -> bool:
        """Whether a search that chose the model's settings saw this recording."""
        return not self.chosen_on.isdisjoint(fingerprints_of(recording))


def fingerprints_of(recording: Recording) -> set[str]:
    """A recording's video hash and trial hash, cut short enough for a recipe file."""
    return {recording.sha256[:FINGERPRINT_DIGITS], _trial_hash(recording)[:FINGERPRINT_DIGITS]}


def _trial_hash(recording: Recording) -> str:
    annotation_hash = recording.hashes()["annotation"]
    return hashlib.sha256(f"{recording.name} {annotation_hash}".encode()).hexdigest()
