"""`raygest train` with the recipe `phases`, on generated videos in Cholec80's layout."""

import io
import json
import shutil
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from benchmarks.bench import Bench, Row
from benchmarks.jobs import raygest
from raygest.data.annotations.listing import CHOLEC80

VIDEOS = 10
MINUTES = 40
FPS = 25
HEIGHT, WIDTH = 480, 854
CLIP_FRAMES = 50


def phases(bench: Bench) -> Iterator[Row]:
    """Ten videos of 854x480 at 25 fps, split 6:2:2, from undecoded videos to the report."""
    for minutes in (MINUTES // 10, MINUTES):
        data = bench.scratch / f"{minutes} min"
        for number in range(VIDEOS):
            write_operation(data, number, minutes)
        run = data / ".run"
        cost = raygest(bench, "train", data, "--recipe=phases", "--split=6:2:2", "--out", run)
        store = bench.scratch / "home/frames"
        stored = sum(file.stat().st_size for file in store.glob("*.arrow"))
        results = json.loads((run / "results.json").read_text())
        yield Row(f"videos of {minutes} min, in all", cost.seconds, "s")
        yield Row("of which the fold", results["folds"][0]["seconds"], "s")
        yield Row("peak memory", cost.peak_gib, "GiB")
        yield Row("frame store", stored / 1e6, "MB")
        yield Row("lag accuracy", results["summary"]["lag"]["accuracy"], "%")
        shutil.rmtree(store)
        shutil.rmtree(data)


def write_operation(folder: Path, number: int, minutes: float) -> None:
    """A video and its labels. Each phase repeats a short clip of its own, which is encoded once."""
    for name in ("videos", "phase_annotations"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(number)
    clips = round(60 * minutes * FPS / CLIP_FRAMES)
    lengths = 1 + random.multinomial(clips - len(CHOLEC80), random.dirichlet([4] * len(CHOLEC80)))
    labels: list[str] = []
    with av.open(str(folder / f"videos/video{number:02}.mp4"), "w") as target:
        stream = None
        for phase, repeats in enumerate(lengths):
            clip = _clip(phase, random)
            for _ in range(repeats):
                with av.open(io.BytesIO(clip)) as source:
                    stream = stream or target.add_stream_from_template(source.streams.video[0])
                    for packet in filter(lambda packet: packet.size, source.demux()):
                        packet.stream = stream
                        packet.time_base = Fraction(1, FPS)
                        packet.pts = packet.dts = len(labels)
                        packet.duration = 1
                        target.mux(packet)
                        labels.append(f"{len(labels)}\t{CHOLEC80[phase]}\n")
    annotation = folder / f"phase_annotations/video{number:02}-phase.txt"
    annotation.write_text("".join(["Frame\tPhase\n", *labels]))


def _clip(phase: int, random: np.random.Generator) -> bytes:
    """A drifting reddish texture, crossed by grey stripes whose angle tells the phase."""
    texture = random.uniform(0.4, 1, (HEIGHT // 16, WIDTH // 14, 1)) * [220, 110, 100]
    scene = texture.repeat(16, 0).repeat(14, 1).astype(np.uint8)
    rows, columns = np.indices((HEIGHT, WIDTH))
    angle = np.pi * phase / len(CHOLEC80)
    scene[(rows * np.cos(angle) + columns * np.sin(angle)) % 200 < 40] = 170
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "bf": "0"})
        stream.height, stream.width = HEIGHT, WIDTH
        for frame in range(CLIP_FRAMES):
            picture = np.roll(scene, 3 * frame, axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
    return file.getvalue()
