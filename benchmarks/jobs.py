"""Whole commands, each in a process of its own."""

import gc
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import av
import psutil
import torch

from benchmarks.bench import Bench, Row
from benchmarks.networks import bare_step

NO_WORK = ["--recipe=demo", "--set=epochs=1", "--set=snippets_per_epoch=2", "--set=batch_size=2"]
STEADY_SECONDS = 40


class Cost(NamedTuple):
    """What a command took."""

    seconds: float
    peak_gib: float


def ray(bench: Bench) -> list[Row]:
    """Training through Ray Data, Train and Tune, once it is steady, against the bare step."""
    batch = bench.recipe.batch_size
    step_seconds = bench.time(bare_step(bench, bench.recipe.kernels), burst=10)
    steps = max(10, round(STEADY_SECONDS / step_seconds))
    length = {"epochs": 10, "snippets_per_epoch": steps * batch // 10, "scale_with_data": False}
    recipe = bench.recipe.updated(length)
    recipe_file = bench.scratch / "recipe.toml"
    recipe_file.write_text(recipe.to_toml())
    data = looped_videos(bench, "steady", count=2, seconds=8)
    run = bench.scratch / "steady-run"
    raygest(bench, "louo", data, "--recipe", recipe_file, "--folds=0", "--out", run)
    rate = _results(run)["folds"][0]["snippets_per_second"]
    bare = batch / step_seconds
    return [
        Row("bare step", bare, "snippets/s"),
        Row("through Ray", rate, "snippets/s", f"{rate / bare:.0%} of the bare step"),
    ]


def trial(bench: Bench) -> list[Row]:
    """What a job, and each further trial in it, costs when there is next to nothing to train."""
    cores = psutil.cpu_count() or 1
    job = ["louo", looped_videos(bench, "idle", count=2, seconds=4), *NO_WORK, "--folds=0"]
    one_round = raygest(bench, *job, f"--repeats={cores}").seconds
    two_rounds = raygest(bench, *job, f"--repeats={2 * cores}").seconds
    return [
        Row(f"a job of {cores} trials", one_round, "s"),
        Row("each further trial", (two_rounds - one_round) / cores, "s"),
    ]


def memory(bench: Bench) -> list[Row]:
    """The peak of a job's processes and Ray's object store together, without the page cache."""
    options = [*NO_WORK, "--set=size=112", "--set=store_fps=10", "--set=width=4", "--folds=0"]
    peaks = {}
    for count, minutes in ((4, 1), (40, 1), (4, 10)):
        what = f"{count} videos of {minutes} min"
        data = looped_videos(bench, what, count=count, seconds=60 * minutes)
        peaks[what] = raygest(bench, "louo", data, *options).peak_gib
    smallest = peaks["4 videos of 1 min"]
    return [Row(what, peak, "GiB", f"{peak / smallest:.2f}x") for what, peak in peaks.items()]


def study(bench: Bench) -> list[Row]:
    """Every fold of DATA with the recipe as it is shipped, from undecoded videos to the report."""
    run = bench.scratch / "study"
    cost = raygest(bench, "louo", bench.data, "--recipe", bench.recipe_name, "--out", run)
    rows = [Row("all folds", cost.seconds / 60, "min"), Row("peak memory", cost.peak_gib, "GiB")]
    for mode, scores in _results(run)["summary"].items():
        rows.append(Row(f"{mode} accuracy", scores["accuracy"], "%"))
    return rows


def raygest(bench: Bench, *arguments: object) -> Cost:
    """Runs a command from a cold start, with a home of its own."""
    gc.collect()
    torch.cuda.empty_cache()
    command = [sys.executable, "-m", "raygest", *map(str, arguments)]
    home = str(bench.scratch / "home")
    variables = os.environ | {"RAYGEST_HOME": home, "MLFLOW_TRACKING_URI": "", "RAY_ADDRESS": ""}
    shared_before = psutil.virtual_memory().shared
    peak = 0
    start = time.perf_counter()
    with psutil.Popen(command, env=variables, stdout=subprocess.DEVNULL) as process:
        while not _ends_soon(process):
            family = [process, *process.children(recursive=True)]
            shared = psutil.virtual_memory().shared - shared_before
            peak = max(peak, sum(map(_private_bytes, family)) + shared)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - start, peak / 2**30)


def looped_videos(bench: Bench, name: str, *, count: int, seconds: float) -> Path:
    """A data set of DATA's first video, cut or looped to a length. Two users share the copies."""
    folder = bench.scratch / name
    folder.mkdir()
    labels = ["start_seconds,end_seconds,label", "0,2,G0", f"2,{seconds - 1},G1"]
    (folder / "labels.csv").write_text("\n".join(labels))
    manifest = ["video,annotation,user"]
    for number in range(count):
        with av.open(str(folder / f"{number}.avi"), "w") as target:
            _loop(bench.dataset.recordings[0].video, target, seconds, stills=number)
        manifest.append(f"{number}.avi,labels.csv,{min(number, 1)}")
    (folder / "manifest.csv").write_text("\n".join(manifest))
    return folder


def _results(run: Path) -> dict[str, Any]:
    return json.loads((run / "results.json").read_text())


def _loop(video: str, target: "av.container.OutputContainer", seconds: float, stills: int) -> None:
    """It begins with so many repeats of the first picture, so that no two copies are the same."""
    stream = None
    written = 0
    while True:
        with av.open(video) as source:
            original = source.streams.video[0]
            frame_time = 1 / original.average_rate
            stream = stream or target.add_stream_from_template(original)
            stream.time_base = frame_time
            for packet in source.demux(original):
                if written * frame_time >= seconds:
                    return
                if packet.size:
                    packet.stream = stream
                    packet.time_base = frame_time
                    packet.pts = packet.dts = written
                    target.mux(packet)
                    written += 1
                if written <= stills:
                    break


def _ends_soon(process: psutil.Popen) -> bool:
    with suppress(psutil.TimeoutExpired):
        process.wait(0.25)
        return True
    return False


def _private_bytes(process: psutil.Process) -> int:
    try:
        memory = process.memory_info()
    except psutil.NoSuchProcess:
        return 0
    return memory.rss - memory.shared
