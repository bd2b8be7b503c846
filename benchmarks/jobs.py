"""Whole commands, each in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import av
import psutil

from benchmarks.bench import Bench, Row
from benchmarks.engine import bare_step
from raygest.config import Recipe

NO_WORK = ["--recipe=demo", "--set=epochs=1", "--set=snippets_per_epoch=2", "--set=batch_size=2"]


class Cost(NamedTuple):
    seconds: float
    peak_gib: float


def ray(bench: Bench) -> list[Row]:
    """Training through Ray Data, Train and Tune, once it is steady, against the bare step."""
    step_seconds = bench.time(bare_step(bench, bench.recipe.kernels), burst=10)
    steps = max(10, round(40 / step_seconds))
    recipe = bench.recipe.updated(
        {"epochs": 1, "snippets_per_epoch": steps * bench.recipe.batch_size}
    )
    data, run = clips(bench, "steady", count=2, seconds=8), bench.scratch / "steady-run"
    raygest(bench, "louo", data, "--recipe", recipe_file(bench, recipe), "--folds=0", "--out", run)
    rate = json.loads((run / "results.json").read_text())["folds"][0]["snippets_per_second"]
    bare = recipe.batch_size / step_seconds
    return [
        Row("bare step", bare, "snippets/s"),
        Row("through Ray", rate, "snippets/s", f"{rate / bare:.0%} of the bare step"),
    ]


def trial(bench: Bench) -> list[Row]:
    """What a job, and each further trial in it, costs when there is next to nothing to train."""
    data, cores = clips(bench, "idle", count=2, seconds=4), psutil.cpu_count() or 1
    job = ["louo", data, *NO_WORK, "--folds=0"]
    some, more = (
        raygest(bench, *job, f"--repeats={count}").seconds for count in (cores, 2 * cores)
    )
    return [
        Row(f"a job of {cores} trials", some, "s"),
        Row("each further trial", (more - some) / cores, "s"),
    ]


def memory(bench: Bench) -> list[Row]:
    """The peak of a job's processes and Ray's object store together, without the page cache."""
    options = [*NO_WORK, "--set=size=112", "--set=store_fps=10", "--set=width=4", "--folds=0"]
    inputs = {
        "4 videos of 1 min": (4, 60),
        "40 videos of 1 min": (40, 60),
        "4 videos of 10 min": (4, 600),
    }
    peaks = {
        what: raygest(bench, "louo", clips(bench, what, *shape), *options).peak_gib
        for what, shape in inputs.items()
    }
    return [
        Row(what, peak, "GiB", f"{peak / peaks['4 videos of 1 min']:.2f}x")
        for what, peak in peaks.items()
    ]


def study(bench: Bench) -> list[Row]:
    """Every fold of DATA with the recipe `fast`, from undecoded videos to results."""
    minutes = (
        raygest(
            bench, "louo", bench.data, "--recipe=fast", "--out", bench.scratch / "study"
        ).seconds
        / 60
    )
    accuracy = json.loads((bench.scratch / "study/results.json").read_text())["summary"]["window"][
        "accuracy"
    ]
    return [Row("all folds", minutes, "min"), Row("window accuracy", accuracy, "%")]


def raygest(bench: Bench, *arguments: object) -> Cost:
    command = [sys.executable, "-m", "raygest", *map(str, arguments)]
    variables = os.environ | {
        "RAYGEST_HOME": str(bench.scratch / "home"),
        "MLFLOW_TRACKING_URI": "",
        "RAY_ADDRESS": "",
    }
    start, peak, shared_before = time.perf_counter(), 0, psutil.virtual_memory().shared
    with psutil.Popen(command, env=variables, stdout=subprocess.DEVNULL) as process:
        while True:
            try:
                if process.wait(0.25):
                    raise subprocess.CalledProcessError(process.returncode, command)
                return Cost(time.perf_counter() - start, peak / 2**30)
            except psutil.TimeoutExpired:
                family = [process, *process.children(recursive=True)]
                peak = max(
                    peak,
                    sum(map(_private_bytes, family))
                    + psutil.virtual_memory().shared
                    - shared_before,
                )


def recipe_file(bench: Bench, recipe: Recipe) -> Path:
    (bench.scratch / "recipe.toml").write_text(recipe.to_toml())
    return bench.scratch / "recipe.toml"


def clips(bench: Bench, name: str, count: int, seconds: float) -> Path:
    """A data set of DATA's first video, cut or looped to a length. Two users share the copies."""
    folder = bench.scratch / name
    folder.mkdir()
    (folder / "labels.csv").write_text(
        f"start_seconds,end_seconds,label\n0,2,G0\n2,{seconds - 1},G1\n"
    )
    for number in range(count):
        with av.open(str(folder / f"{number}.avi"), "w") as target:
            target.metadata["title"] = (
                f"{name} {number}"  # So that no two copies are the same file.
            )
            _loop(bench.dataset.recordings[0].video, target, seconds)
    rows = [f"{number}.avi,labels.csv,{min(number, 1)}" for number in range(count)]
    (folder / "manifest.csv").write_text("\n".join(["video,annotation,user", *rows]))
    return folder


def _loop(video: str, target: "av.container.OutputContainer", seconds: float) -> None:
    stream, written = None, 0
    while True:
        with av.open(video) as source:
            original = source.streams.video[0]
            stream = stream or target.add_stream_from_template(original)
            stream.time_base = frame_time = 1 / original.average_rate
            for packet in filter(lambda packet: packet.size, source.demux(original)):
                if written * frame_time >= seconds:
                    return
                packet.stream, packet.time_base, packet.pts, packet.dts = (
                    stream,
                    frame_time,
                    written,
                    written,
                )
                target.mux(packet)
                written += 1


def _private_bytes(process: psutil.Process) -> int:
    try:
        memory = process.memory_info()
    except psutil.NoSuchProcess:
        return 0
    return memory.rss - memory.shared
