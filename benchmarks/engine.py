"""The engine against stock PyTorch. These need no Ray."""

import os
import time
from collections.abc import Callable
from functools import partial

import av
import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.bench import Bench, Row, against_best
from benchmarks.stock import CLASSES, PilSnippets, Stock, variants
from raygest.config import Recipe
from raygest.data.batches import TrainingBatches, in_process, steps_of
from raygest.data.store import ensure_stored
from raygest.decoding import window as decoders
from raygest.device import Hardware
from raygest.inference.predictor import Predictor
from raygest.models.weights import new_network
from raygest.training.augmentation import normalise
from raygest.training.process_group import ProcessGroup
from raygest.training.step import Step


def training(bench: Bench) -> list[Row]:
    """Snippets a second. Only raygest and the conventional set-up pay for augmentation."""
    batch, hardware = bench.recipe.batch_size, bench.hardware
    stock = {
        title: batch / _time_stock(bench, make(), Stock.train, batch)
        for title, make in _variants(bench).items()
    }
    stock["stock float32, fed by a PIL DataLoader"] = batch / _conventional(bench)
    ours, memory = {}, []
    for kernels in ("torch", "triton") if hardware.compiled else ("torch",):
        title = f"raygest, kernels={kernels}" if hardware.compiled else "raygest"
        if hardware.is_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        ours[title] = batch / bench.time(bare_step(bench, kernels), burst=10)
        if hardware.is_gpu:
            memory.append(
                Row(
                    f"{title}: GPU memory reserved", torch.cuda.max_memory_reserved() / 2**30, "GiB"
                )
            )
    return against_best(stock, ours, "snippets/s") + memory


def profile(bench: Bench) -> list[Row]:
    """Where one of raygest's training steps goes."""
    step, on_gpu = bare_step(bench, bench.recipe.kernels), bench.hardware.is_gpu
    for _ in range(6 if on_gpu else 1):
        step()
    kind = torch.profiler.ProfilerActivity.CUDA if on_gpu else torch.profiler.ProfilerActivity.CPU
    with torch.profiler.profile(activities=[kind]) as profiler:
        float(step())
    spent = {
        e.key: e.self_device_time_total if on_gpu else e.self_cpu_time_total
        for e in profiler.key_averages()
    }
    largest = sorted(spent, key=lambda name: -spent[name])[: 16 if on_gpu else 8]
    return [
        Row(name[:70], spent[name] / 1e3, "ms", f"{spent[name] / sum(spent.values()):.0%}")
        for name in largest
    ]


def inference(bench: Bench) -> list[Row]:
    """Window inference. raygest starts from frames on the host; stock gets its snippets on the device."""
    batch, recipe = bench.recipe.batch_size, bench.recipe
    stock = {
        title: batch / _time_stock(bench, make(), Stock.infer, batch)
        for title, make in _variants(bench).items()
    }
    frames = bench.frames(1024 if bench.hardware.is_gpu else 24, recipe.size)

    def rate(hardware: Hardware) -> float:
        predictor = Predictor(new_network(recipe, CLASSES), recipe, hardware)
        return len(frames) / bench.time(
            lambda: decoders.window(predictor.whole(frames).probabilities, 1)
        )

    ours = {"raygest": rate(bench.hardware.for_predicting())}
    if bench.hardware.compiled:
        ours["raygest, compiled as for folds of many hours"] = rate(bench.hardware)
    return against_best(stock, ours, "snippets/s")


def latency(bench: Bench) -> list[Row]:
    """One snippet at batch 1, as in the paper's Table 3. raygest's time runs from a frame to probabilities."""
    eager = {title: make for title, make in _variants(bench).items() if "compiled" not in title}
    stock = {
        f"3D, {title}": 1e3 * _time_stock(bench, make(), Stock.infer, 1, burst=1)
        for title, make in eager.items()
    }
    return against_best(
        stock, {"3D, raygest": 1e3 * _live_frame(bench, bench.recipe)}, "ms"
    ) + _latency_2d(bench)


def store(bench: Bench) -> list[Row]:
    """Filling the frame store on one core, against a PyAV loop that scales the same frames and keeps none."""
    recordings, recipe = bench.dataset.recordings[::8], bench.recipe
    bench.frames(1, 1)  # Fills a store once, so that imports are not timed.
    start = time.perf_counter()
    clips = [
        ensure_stored(str(bench.scratch / "timed"), recipe, recording)[0]
        for recording in recordings
    ]
    ours, start = time.perf_counter() - start, time.perf_counter()
    for recording, clip in zip(recordings, clips, strict=True):
        kept, (height, width, _) = set(clip.frames.tolist()), clip.shape
        with av.open(recording.video) as container:
            container.streams.video[0].thread_count = 1
            for number, frame in enumerate(container.decode(video=0)):
                if number in kept:
                    frame.to_ndarray(width=width, height=height, format="rgb24", threads=1)
    bare, frames = time.perf_counter() - start, sum(recording.frames for recording in recordings)
    unit = "source frames/s"
    return [
        Row("bare PyAV", frames / bare, unit),
        Row("raygest", frames / ours, unit, f"{ours / bare:.2f}x the time"),
    ]


def bare_step(bench: Bench, kernels: str) -> Callable[[], torch.Tensor]:
    """raygest's whole step on a real batch that is already on the device."""
    recipe = bench.recipe.updated({"kernels": kernels})
    blocks = TrainingBatches(bench.job.train, recipe, 0, 0, np.arange(recipe.batch_size))
    batch = next(bench.hardware.upload(steps_of(in_process(blocks))))
    return partial(
        Step(new_network(recipe, CLASSES), recipe, bench.hardware, ProcessGroup()), batch, 1e-4
    )


def _variants(bench: Bench) -> dict[str, Callable[[], Stock]]:
    return variants(bench.hardware.device, bench.hardware.dtype)


def _time_stock(
    bench: Bench, stock: Stock, method: Callable[..., object], batch: int, burst: int = 10
) -> float:
    frames = normalise(torch.from_numpy(bench.frames(batch + 15, bench.recipe.size)))
    snippets = stock.on_device(frames.unfold(0, 16, 1).permute(0, 3, 4, 1, 2))
    return bench.time(partial(method, stock, snippets), burst)


def _conventional(bench: Bench) -> float:
    recipe, stock = bench.recipe, _variants(bench)["stock float32"]()
    snippets = PilSnippets(list(bench.frames(500, 2 * recipe.stored_side)), recipe.size)
    workers = os.cpu_count() or 1 if bench.hardware.is_gpu else 0
    batches = iter(
        DataLoader(
            snippets, recipe.batch_size, num_workers=workers, pin_memory=bench.hardware.is_gpu
        )
    )
    return bench.time(lambda: stock.train(stock.on_device(next(batches))), burst=2 * workers)


def _live_frame(bench: Bench, recipe: Recipe) -> float:
    predictor = Predictor(
        new_network(recipe, CLASSES), recipe, bench.hardware.for_predicting(), batch=1
    )
    frame = torch.from_numpy(bench.frames(1, recipe.size))
    predictor.advance(frame, restart=True)
    return bench.time(partial(predictor.advance, frame, restart=False))


def _latency_2d(bench: Bench) -> list[Row]:
    import torchvision

    device, size = bench.hardware.device, bench.recipe.size
    network = (
        torchvision.models.resnet18(num_classes=CLASSES).to(device).eval().requires_grad_(False)
    )
    picture = (
        normalise(torch.from_numpy(bench.frames(1, size)))
        .permute(0, 3, 1, 2)
        .contiguous()
        .to(device)
    )
    stock = {"2D, stock float32": 1e3 * bench.time(partial(network, picture))}
    return against_best(
        stock,
        {"2D, raygest": 1e3 * _live_frame(bench, bench.recipe.updated({"network": "2d"}))},
        "ms",
    )
