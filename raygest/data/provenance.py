"""What has shaped a model, through its own training or through the model that it started from."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from raygest.data.dataset import Recording

FINGERPRINT_DIGITS = 12


@dataclass(frozen=True)
class Provenance:
    videos: frozenset[str] = frozenset()  # SHA-256 of the bytes.
    trials: frozenset[str] = (
        frozenset()
    )  # Of the name and the segments, which another camera or encoding shares.
    chosen_on: frozenset[str] = frozenset()  # The marks of each recording that a search saw.

    def with_training(
        self, recordings: Iterable[Recording], chosen_on: Iterable[str]
    ) -> "Provenance":
        recordings = list(recordings)
        return Provenance(
            self.videos.union(recording.sha256 for recording in recordings),
            self.trials.union(map(_trial, recordings)),
            self.chosen_on.union(chosen_on),
        )

    def trained_on(self, recording: Recording) -> bool:
        return recording.sha256 in self.videos or _trial(recording) in self.trials

    def was_chosen_on(self, recording: Recording) -> bool:
        return not self.chosen_on.isdisjoint(fingerprints_of(recording))


def fingerprints_of(recording: Recording) -> set[str]:
    """Both of its hashes, short enough for a recipe file."""
    return {recording.sha256[:FINGERPRINT_DIGITS], _trial(recording)[:FINGERPRINT_DIGITS]}


def _trial(recording: Recording) -> str:
    return hashlib.sha256(
        f"{recording.name} {recording.hashes()['annotation']}".encode()
    ).hexdigest()
