"""When each frame of a video is shown."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Timeline:
    """The times of a video's frames, of which there is at least one."""

    seconds: np.ndarray
    """When each frame is shown."""
    fps: float
    """Its nominal rate."""

    @property
    def frames(self) -> int:
        """How many frames it shows."""
        return len(self.seconds)

    @property
    def end_seconds(self) -> float:
        """When the last frame ends. It is taken to last as long as the one before."""
        if self.frames == 1:
            return float(self.seconds[0] + 1 / self.fps)
        return float(2 * self.seconds[-1] - self.seconds[-2])
