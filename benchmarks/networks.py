"""The networks and the frame store against stock PyTorch and PyAV. These need no Ray."""

import gc
import os
from collections.abc import Callable
from functools import partial

import av
import numpy as np
import torch
from torch.profiler import ProfilerActivity
from torch.utils.data import DataLoader

from benchmarks.bench import GPU_WARM_UP_CALLS, Bench, Row, against_best, seconds_for
from benchmarks.stock import CLASSES, PilSnippets, Stock, variants
from raygest.config import Recipe
from raygest.data.batches import TrainingBatches, in_process, steps_of
from raygest.data.store import StoredVideo, ensure_stored
from raygest.decoding.modes import Labeller, Route
from raygest.decoding.sequence_models import SequenceModels
from raygest.device.hardware import Hardware
from raygest.device.upload import upload
from raygest.inference.predictor import Predictor
from raygest.models.hmm import DurationHmm
from raygest.models.normalisation import IMAGENET
from raygest.models.weights import new_network
from raygest.training.fallback import fastest_step
from raygest.training.worker import ProcessGroup

UNTRAINED_HMM = DurationHmm.learn([np.arange(CLASSES)], CLASSES)


def training(bench: Bench) -> list[Row]:
    """Snippets a second. Only raygest and the conventional set-up pay for augmentation."""
    batch = bench.recipe.batch_size
    stock = _stock_rates(bench, Stock.train)
    stock["stock float32, fed by a PIL DataLoader"] = batch / _conventional_step(bench)
    ours = {}
    memory = []
    for kernels in ("torch", "triton") if bench.hardware.compiled else ("torch",):
        title = f"raygest, kernels={kernels}"
        if bench.hardware.is_gpu:
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        ours[title] = batch / bench.time(bare_step(bench, kernels), burst=10)
        if bench.hardware.is_gpu:
            reserved = torch.cuda.max_memory_reserved() / 2**30
            memory.append(Row(f"{title}: GPU memory reserved", reserved, "GiB"))
    return against_best(stock, ours, "snippets/s") + memory


def profile(bench: Bench) -> list[Row]:
    """Where one of raygest's training steps goes."""
    on_gpu = bench.hardware.is_gpu
    step = bare_step(bench, bench.recipe.kernels)
    for _ in range(GPU_WARM_UP_CALLS if on_gpu else 1):
        step()
    activity = ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU
    with torch.profiler.profile(activities=[activity]) as profiler:
        float(step())
    microseconds = {
        event.key: event.self_device_time_total if on_gpu else event.self_cpu_time_total
        for event in profiler.key_averages()
    }
    total = sum(microseconds.values())
    largest = sorted(microseconds.items(), key=lambda item: -item[1])[:16]
    return [Row(name[:70], spent / 1e3, "ms", f"{spent / total:.0%}") for name, spent in largest]


def inference(bench: Bench) -> list[Row]:
    """Window inference. raygest starts from frames on the host, and stock on the device."""
    recipe = bench.recipe
    stock = _stock_rates(bench, Stock.infer)
    frames = bench.frames(1024 if bench.hardware.is_gpu else 24)

    def rate(hardware: Hardware) -> float:
        predictor = Predictor(new_network(recipe, CLASSES), recipe, hardware)

        def label() -> None:
            labeller = Labeller(Route.of("window", recipe), SequenceModels(UNTRAINED_HMM))
            labeller.whole(predictor.whole(frames))

        return len(frames) / bench.time(label)

    ours = {"raygest": rate(bench.hardware.uncompiled())}
    if bench.hardware.compiled:
        ours["raygest, compiled as for folds of many hours"] = rate(bench.hardware)
    return against_best(stock, ours, "snippets/s")


def latency(bench: Bench) -> list[Row]:
    """One snippet, as in the paper's Table 3. raygest's time is from a frame to probabilities."""
    stock = {}
    for title, make in _variants(bench).items():
        if "compiled" not in title:
            stock[f"3D, {title}"] = 1e3 * _time_stock(bench, make(), Stock.infer, batch=1, burst=1)
    ours = {"3D, raygest": 1e3 * _live_frame(bench, bench.recipe)}
    return against_best(stock, ours, "ms") + _latency_2d(bench)


def store(bench: Bench) -> list[Row]:
    """Filling the frame store on one core, against a PyAV loop that scales and keeps nothing."""
    bench.frames(1)  # Fills a store once, so that imports are not timed.
    folder = str(bench.scratch / "timed")
    recordings = bench.dataset.recordings[::8]
    ours = 0.0
    bare = 0.0
    for recording in recordings:
        fill = partial(ensure_stored, folder, bench.recipe, recording)
        ours += seconds_for(fill)
        stored, _ = fill()
        bare += seconds_for(partial(_decode_and_scale, recording.video, stored))
    frames = sum(recording.frames for recording in recordings)
    return [
        Row("bare PyAV", frames / bare, "source frames/s"),
        Row("raygest", frames / ours, "source frames/s", f"{ours / bare:.2f}x the time"),
    ]


def bare_step(bench: Bench, kernels: str) -> Callable[[], torch.Tensor]:
    """raygest's whole step on a real batch that is already on the device."""
    recipe = bench.recipe.updated({"kernels": kernels})
    network = new_network(recipe, CLASSES)
    source = TrainingBatches(
        bench.job.train,
        recipe,
        frame_offsets=network.frame_offsets,
        columns=network.columns,
        seed=0,
        first_step=0,
        rows=np.arange(recipe.batch_size),
    )
    batch = next(upload(steps_of(in_process(source)), bench.hardware.device))
    step = fastest_step(network, recipe, bench.hardware, ProcessGroup(), batch=batch, note=print)
    return partial(step, batch, rate=1e-4)


def _decode_and_scale(video: str, like: StoredVideo) -> None:
    kept = set(like.frames.tolist())
    height, width, _ = like.shape
    with av.open(video) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for number, frame in enumerate(container.decode(video=0)):
            if number in kept:
                frame.to_ndarray(width=width, height=height, format="rgb24", threads=1)


def _variants(bench: Bench) -> dict[str, Callable[[], Stock]]:
    return variants(bench.hardware.device, bench.hardware.dtype)


def _stock_rates(bench: Bench, method: Callable[..., object]) -> dict[str, float]:
    batch = bench.recipe.batch_size
    return {
        title: batch / _time_stock(bench, make(), method, batch=batch, burst=10)
        for title, make in _variants(bench).items()
    }


def _time_stock(
    bench: Bench, stock: Stock, method: Callable[..., object], *, batch: int, burst: int
) -> float:
    frames = IMAGENET(torch.from_numpy(bench.frames(batch + 15)))
    snippets = stock.on_device(frames.unfold(0, 16, 1).permute(0, 3, 4, 1, 2))
    return bench.time(partial(method, stock, snippets), burst)


def _conventional_step(bench: Bench) -> float:
    on_gpu = bench.hardware.is_gpu
    stock = _variants(bench)["stock float32"]()
    snippets = PilSnippets(list(bench.frames(500)), bench.recipe.size)
    workers = (os.cpu_count() or 1) if on_gpu else 0
    loader = DataLoader(snippets, bench.recipe.batch_size, num_workers=workers, pin_memory=on_gpu)
    batches = iter(loader)
    return bench.time(lambda: stock.train(stock.on_device(next(batches))), burst=2 * workers)


def _live_frame(bench: Bench, recipe: Recipe) -> float:
    network = new_network(recipe, CLASSES)
    predictor = Predictor(network, recipe, bench.hardware.uncompiled(), batch=1)
    frame = torch.from_numpy(bench.frames(1))
    predictor.restart(frame[0])
    return bench.time(partial(predictor.advance, frame))


def _latency_2d(bench: Bench) -> list[Row]:
    import torchvision

    device = bench.hardware.device
    network = torchvision.models.resnet18(num_classes=CLASSES)
    network.to(device).eval().requires_grad_(False)
    picture = IMAGENET(torch.from_numpy(bench.frames(1)))
    picture = picture.permute(0, 3, 1, 2).contiguous().to(device)
    stock = {"2D, stock float32": 1e3 * bench.time(partial(network, picture))}
    ours = {"2D, raygest": 1e3 * _live_frame(bench, bench.recipe.updated({"network": "2d"}))}
    return against_best(stock, ours, "ms")
