"""Large studies and long videos, on made-up input, each in a process with capped memory."""

import json
import multiprocessing
import pickle
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import pyarrow as pa
from mlflow.exceptions import MlflowException

from benchmarks.bench import Bench, Row, seconds_for
from benchmarks.jobs import raygest
from raygest import storage
from raygest.config import Recipe
from raygest.data.dataset import Dataset, read_dataset
from raygest.data.encoding import write_timed
from raygest.data.folds import make_folds
from raygest.data.store import StoredVideo
from raygest.decoding.decoder import Outputs
from raygest.decoding.modes import Labeller, Route
from raygest.decoding.sequence_models import SequenceModels
from raygest.inference.model import Model
from raygest.metrics.tables import score_sequences
from raygest.models.hmm import DurationHmm
from raygest.models.weights import new_network
from raygest.runs.folder import claim
from raygest.runs.folds import FoldRun
from raygest.runs.scoring import summary_of, with_truth
from raygest.tracking.pyfunc import Served

CAP_GIB = 6
SECONDS = 40 * 60
FAST = Recipe()


def growth(bench: Bench) -> Iterator[Row]:
    """Videos last 40 minutes. A process may reserve 6 GiB; its peak is of resident memory."""
    data = _study(bench.scratch / "long", videos=80)
    yield from _checking(bench, data)
    for what, work in {
        "jobs of 50 users": partial(_jobs, data),
        "scores and report of 800 videos in five modes": partial(_pooling, data),
        "offline, 10 hours with 100 gestures": partial(_offline, hours=10, gestures=100),
        "offline, 2 hours with 1,000 gestures": partial(_offline, hours=2, gestures=1000),
        "a request of 200 MiB": _request,
    }.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield process.submit(_capped, what, work).result()


def _capped(what: str, work: Callable[[], str]) -> Row:
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_GIB << 30, CAP_GIB << 30))
    start = time.perf_counter()
    remark = work()
    return Row(what, time.perf_counter() - start, "s", f"{remark}; peak {_peak() / 2**30:.2f} GiB")


def _peak() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _study(folder: Path, videos: int) -> Path:
    """Tiny pictures, one every 5 s. What is stored depends only on a video's length."""
    folder.mkdir()
    rows = ["video,user,start_seconds,end_seconds,label"]
    for number in range(videos):
        noise = np.random.default_rng(number).integers(256, size=(16, 16, 3), dtype=np.uint8)
        write_timed(folder / f"{number}.mp4", [(t, noise) for t in range(0, SECONDS, 5)], fps=0.2)
        for start in range(0, SECONDS, 60):
            rows.append(f"{number}.mp4,{number},{start},{start + 60},phase {start // 60 % 7}")
    (folder / "manifest.csv").write_text("\n".join(rows))
    return folder


def _checking(bench: Bench, data: Path) -> Iterator[Row]:
    check = [sys.executable, "-m", "raygest", "check", str(data), "--recipe=fast", "--json"]
    needed = json.loads(subprocess.check_output(check))["store_bytes"]
    yield Row("store of 80 videos for fast, as check says", needed / 1e9, "GB")
    if needed > shutil.disk_usage(bench.scratch).free:
        start = time.perf_counter()
        with suppress(subprocess.CalledProcessError):
            raygest(bench, "louo", data, "--recipe=fast", "--set=init=random")
        yield Row("until louo refuses it", time.perf_counter() - start, "s")
    for what in ("check of DATA", "check of DATA again"):
        yield Row(what, raygest(bench, "check", bench.data).seconds, "s")


def _jobs(data: Path) -> str:
    recordings = read_dataset(str(data)).recordings[:50]
    frames = np.arange(SECONDS * 10)
    stored = {
        each.sha256: StoredVideo("", (112, 112, 3), frames.copy(), frames / 10, stamp=0)
        for each in recordings
    }
    folds = make_folds(Dataset("", recordings))
    makers = [FoldRun("", fold, 0, FAST, None).job_maker(stored) for fold in folds]
    for make_job in makers:
        make_job().stage_costs()
    return f"{len(pickle.dumps(makers)) / 1e6:.0f} MB are sent"


def _pooling(data: Path) -> str:
    first = read_dataset(str(data)).recordings[0]
    names = [
        f"hospital-{number % 8}/cholecystectomy/2026/case-{number:04}" for number in range(800)
    ]
    recordings = {name: replace(first, name=name, user=name[:10]) for name in names}
    frames = np.arange(SECONDS * 5)
    late = pa.array(first.labels_at(frames, np.maximum(0, frames / 5 - 3)))
    unscored = str(data / "predictions.parquet")
    columns = {"frame": frames, "seconds": frames / 5, "predicted": late}
    tables = (
        pa.table({"video": [name] * len(frames), "mode": [mode] * len(frames), **columns})
        for name in names
        for mode in FAST.modes
    )
    storage.write_tables(unscored, tables)

    def predictions() -> Iterator[pa.Table]:
        return with_truth(storage.read_tables(unscored), recordings, repeat=0)

    scores = score_sequences(predictions())
    settings = {"job": "louo", "recipe": FAST.model_dump(), "folds": {}, "data": {}}
    settings |= {"split": "user", "repeats": 1, "workers": 1}
    results = {"summary": summary_of(scores, [FAST]), "videos": scores, "folds": []}
    results |= {"selection_score": False, "synthetic": True, "data": "", "wall_seconds": 0}
    with claim(str(data / "run"), "", settings) as run:
        run.write_results(results, predictions())
    return f"{len(scores) * len(frames):,} rows"


def _offline(hours: int, gestures: int) -> str:
    probabilities = np.empty((hours * 3600 * 5, gestures, 16), np.float32)
    np.random.default_rng(0).random(out=probabilities, dtype=np.float32)
    learnt = SequenceModels(DurationHmm.learn([np.arange(gestures).repeat(50)], gestures))
    before = _peak()
    Labeller(Route.of("offline", FAST), learnt).whole(Outputs(probabilities, probabilities[:, :0]))
    share = (_peak() - before) / probabilities.nbytes
    return f"{share:.2f} times the probabilities' {probabilities.nbytes / 2**30:.2f} GiB on top"


def _request() -> str:
    learnt = SequenceModels(DurationHmm.learn([np.arange(2)], 2))
    served = Served(Model(FAST, ["a", "b"], new_network(FAST, 2), learnt))

    def refuse() -> None:
        with suppress(MlflowException):
            served.predict(pandas.DataFrame({"video": [bytes(200 << 20)]}))
            raise AssertionError("it was accepted")

    return f"refused in {1000 * seconds_for(refuse):.0f} ms"
