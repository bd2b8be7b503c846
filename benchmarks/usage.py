"""The commands that users run on trained models and on files, on small and large inputs."""

import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, Row
from benchmarks.jobs import clips, raygest
from benchmarks.stock import CLASSES
from raygest import storage
from raygest.data import video
from raygest.data.encoding import write_timed
from raygest.decoding.hmm import DurationHmm
from raygest.decoding.modes import Labeller
from raygest.inference.model import Model
from raygest.inference.predictor import Predictor
from raygest.models.weights import new_network
from tests.support.runs import write_run

GESTURES = [f"G{number}" for number in range(CLASSES)]


def prediction(bench: Bench) -> Iterator[Row]:
    """Commands start cold. Ratios are to the slower of bare decoding and the bare engine at the same batch size."""
    recipe = bench.recipe.updated({"modes": ["window"]})
    model = Model(
        recipe,
        GESTURES,
        new_network(recipe, CLASSES),
        Labeller(DurationHmm.learn([np.arange(CLASSES)], CLASSES)),
    )
    model.save(folder := str(bench.scratch / "model"))
    frames = bench.frames(512 if bench.hardware.is_gpu else 64, recipe.size)

    def engine(batch: int | None) -> float:
        return bench.time(
            partial(Predictor(model.network, recipe, model.hardware, batch).whole, frames)
        ) / len(frames)

    def streamed(path: Path) -> float:
        start, stream = time.perf_counter(), model.stream()
        for frame in video.decode(path, "", threads=1):
            stream.push(frame.picture, frame.seconds)
        return time.perf_counter() - start

    for seconds in (10, 60 * bench.minutes):
        data = clips(bench, f"{seconds} s", count=1, seconds=seconds)
        path, start = data / "0.avi", time.perf_counter()
        count = sum(
            1 for _ in video.Sampler(recipe.fps, recipe.stored_side).over(video.decode(path, ""))
        )
        decoding = time.perf_counter() - start
        yield Row(f"bare decoding, {seconds:g} s of video", decoding, "s")
        for what, source, batch in (
            ("predict", path, None),
            ("evaluate", data, None),
            ("stream", path, 1),
        ):
            before = engine(
                batch
            )  # A machine's speed drifts, so the engine is timed on both sides.
            spent = (
                streamed(path) if what == "stream" else raygest(bench, what, folder, source).seconds
            )
            bare = max(decoding, count * (before + engine(batch)) / 2)
            yield Row(
                f"{what}, {seconds:g} s of video",
                spent,
                "s",
                f"{bare / spent:.0%} of {bare:,.1f} s",
            )


def files(bench: Bench) -> list[Row]:
    """Videos of two minutes with ten gestures."""
    rows = []
    for count in (40, 400):
        data, labels, run = (
            clips(bench, f"{count} videos", count, 120),
            bench.scratch / f"{count} labels",
            bench.scratch / f"{count} run",
        )
        labels.mkdir()
        for number in range(count):
            (labels / f"{number}.txt").write_text(
                "\n".join(np.repeat(np.roll(GESTURES * 3, number), 120))
            )
        write_run(run, {f"video {number}": str(number % 8) for number in range(count)}, GESTURES)
        for command in (["check", data], ["score", labels, labels], ["report", run]):
            rows.append(Row(f"{command[0]}, {count} videos", raygest(bench, *command).seconds, "s"))
        rows.append(
            Row(f"report.html, {count} videos", (run / "report.html").stat().st_size / 1e6, "MB")
        )
        shutil.rmtree(data)
    return rows


def listing(bench: Bench) -> list[Row]:
    """`check` of tiny videos, which are uploaded below the S3 prefix in RAYGEST_BENCHMARK_S3 and removed after."""
    prefix = f"{os.environ['RAYGEST_BENCHMARK_S3'].rstrip('/')}/{bench.scratch.name}"
    write_timed(
        path := bench.scratch / "tiny.mp4",
        ((n / 5, np.zeros((16, 16, 3), np.uint8)) for n in range(5)),
        5,
    )
    storage.write_bytes(f"{prefix}/labels.txt", b"1 5 G1")

    def upload(number: int) -> None:  # A box of free space makes each copy a different file.
        storage.write_bytes(
            f"{prefix}/{number}.mp4", path.read_bytes() + b"\0\0\0\x0cfree" + number.to_bytes(4)
        )

    rows = []
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(upload, range(10_000)))
        for count in (1000, 10_000):
            lines = [
                "video,annotation,user",
                *(f"{number}.mp4,labels.txt,{number % 8}" for number in range(count)),
            ]
            storage.write_bytes(f"{prefix}/manifest.csv", "\n".join(lines).encode())
            rows.append(
                Row(f"check, {count:,} videos on S3", raygest(bench, "check", prefix).seconds, "s")
            )
    finally:
        storage.remove(prefix)
    return rows
