"""What an evaluation keeps of each video in its run folder."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raygest import storage
from raygest.data.recording import Recording
from raygest.runs.display import Display
from raygest.runs.folder import EARLIER, RunFolder
from raygest.training.version import RELEASE_0_1, this_maker


@dataclass(frozen=True)
class EvaluatedVideos:
    """The files under `videos/`, each named by all that decides its content, and `segments/`."""

    run: RunFolder
    gestures: Sequence[str]
    """The model's. Its weights and its recipe are among the run's settings."""
    temperatures: Mapping[str, float]

    def predictions(self, recording: Recording) -> str:
        """The table of a video's predictions. It is written last."""
        return self.run.path("videos", f"{self._stem(recording)}.parquet")

    def segments(self, recording: Recording) -> str:
        """The CSV of a video's segments."""
        return self.run.path("videos", f"{self._stem(recording)}.csv")

    def missing(self, recordings: Sequence[Recording]) -> list[Recording]:
        """Those that are still to be predicted."""
        finished = storage.list_files(self.run.path("videos"))
        return [each for each in recordings if f"{self._stem(each)}.parquet" not in finished]

    def to_correct(self, recordings: Sequence[Recording], mode: str) -> list[dict[str, Any]]:
        """The recordings, from the one with the largest share that is likely to be wrong."""
        ranking = []
        for recording in recordings:
            parts = storage.read_tables(self.predictions(recording), ["probabilities"])
            rows = pa.concat_tables(parts).filter(pc.field("mode") == mode)
            wrong = 1 - pc.mean(rows["confidence"]).as_py()
            entry = {
                "video": recording.name,
                "wrong_percent": 100 * wrong,
                "wrong_seconds": wrong * recording.duration_seconds,
                "unfamiliar_percent": 100 * pc.mean(rows["unfamiliar"]).as_py(),
            }
            ranking.append(entry)
        return sorted(ranking, key=lambda entry: -entry["wrong_percent"])

    def show_segments(self, recordings: Sequence[Recording], display: Display) -> None:
        """Makes `segments/` hold these recordings' and no others. An edited file stays as it is."""
        kept = [
            name for name in storage.list_files(self.run.path("videos")) if name.endswith("csv")
        ]
        ever_written = {storage.read_bytes(self.run.path("videos", name)) for name in kept}
        wanted = {
            f"{each.name.lstrip('/')}.csv": storage.read_bytes(self.segments(each))
            for each in recordings
        }
        for name in storage.list_files(self.run.path("segments")):
            location = self.run.path("segments", name)
            content = storage.read_bytes(location)
            if content == wanted.get(name):
                del wanted[name]
            elif self._set_aside(name):
                continue
            elif content not in ever_written:
                wanted.pop(name, None)
                display.note(f"{location} is not as raygest wrote it, so is left as it is.")
            elif name not in wanted:
                storage.remove(location)
        for name, content in wanted.items():
            storage.write_bytes(self.run.path("segments", name), content)

    def _set_aside(self, name: str) -> bool:
        """Release 0.1.0 kept no copy to tell its segments by, so they are moved away, once."""
        kept = self.run.path(EARLIER, "segments", name)
        if self.run.begun_by != RELEASE_0_1 or storage.is_file(kept):
            return False
        storage.copy(self.run.path("segments", name), kept)
        storage.remove(self.run.path("segments", name))
        return True

    def _stem(self, recording: Recording) -> str:
        file = recording.features
        features = [file.sha256, file.fps] if file else None
        identity = [recording.sha256, features, self.gestures, self.temperatures, this_maker()]
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        return f"{storage.safe_name(recording.name)}-{digest[:16]}"
