"""Whose recordings shaped a model, in its own training or in that of a model it started from."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from raygest.data.names import loosely
from raygest.data.recording import Recording

FINGERPRINT_DIGITS = 12
UNKNOWN_USER = "unknown"  # Stands for those of a model that recorded none.


@dataclass(frozen=True)
class Provenance:
    """What a model was trained on, or had its settings chosen on, as hashes."""

    videos: frozenset[str] = frozenset()
    """The SHA-256 of each training video's bytes."""
    trials: frozenset[str] = frozenset()
    """Their `trial_hashes`, of which a copy or another camera's video shares one."""
    chosen_on: frozenset[str] = frozenset()
    """The fingerprints of each recording and each user that a search saw."""
    users: frozenset[str] = frozenset()
    """The fingerprint of each training user. Release 0.1.0 recorded none."""

    def with_training(
        self, recordings: Iterable[Recording], chosen_on: Iterable[str]
    ) -> "Provenance":
        """This provenance, with more training recordings and a search's fingerprints added."""
        recordings = list(recordings)
        inherited = self.users | {UNKNOWN_USER} if self.lacks_users else self.users
        return Provenance(
            videos=self.videos.union(recording.sha256 for recording in recordings),
            trials=self.trials.union(*(recording.trial_hashes for recording in recordings)),
            chosen_on=self.chosen_on.union(chosen_on),
            users=inherited.union(
                _user_fingerprint(each.user) if each.has_user else UNKNOWN_USER
                for each in recordings
            ),
        )

    @property
    def lacks_users(self) -> bool:
        """Whether it has training videos whose users it does not know."""
        return UNKNOWN_USER in self.users or (bool(self.videos) and not self.users)

    def trained_on(self, recording: Recording) -> bool:
        """Whether the model was trained on this video, or on another of the same trial."""
        hashes = recording.trial_hashes | recording.rhythms
        return recording.sha256 in self.videos or not self.trials.isdisjoint(hashes)

    def training_users(self, recordings: Iterable[Recording]) -> set[str]:
        """Those users of the recordings whom the model knows, by their name or by a video."""
        return {
            recording.user
            for recording in recordings
            if recording.user
            and (_user_fingerprint(recording.user) in self.users or self.trained_on(recording))
        }

    def was_chosen_on(self, recording: Recording, *, or_its_user: bool = True) -> bool:
        """Whether a search that chose the model's settings saw this recording."""
        seen = self.chosen_on & fingerprints_of(recording)
        if not or_its_user:
            seen -= {_user_fingerprint(recording.user)}
        return bool(seen)


def fingerprints_of(recording: Recording) -> set[str]:
    """The hashes of a recording and of its user, cut short enough for a recipe file."""
    hashes = {recording.sha256, *recording.trial_hashes, _user_fingerprint(recording.user)}
    return {each[:FINGERPRINT_DIGITS] for each in hashes}


def _user_fingerprint(user: str) -> str:
    return hashlib.sha256(f"user {loosely(user)}".encode()).hexdigest()[:FINGERPRINT_DIGITS]
