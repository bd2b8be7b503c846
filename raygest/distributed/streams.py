"""Ray Data pipelines: videos into the frame store, and blocks of pixels from it to a worker."""

import logging
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray.data._internal.execution.execution_callback import ExecutionCallback

from raygest.data.blocks import BLOCK_BYTES, Block, Blocks
from raygest.distributed.nodes import this_node
from raygest.distributed.placement import Placement
from raygest.errors import RaygestError

SCHEDULER_ROUND_SECONDS = 0.05

T = TypeVar("T")
R = TypeVar("R")


def map_unordered(
    function: Callable[[T], R], items: Sequence[T], *, tasks: int | None = None, actors: Placement | None = None
) -> Iterator[tuple[T, R | RaygestError]]:
    """Each item with its result, or with the error that it caused, as soon as it is ready.

    By default every free CPU takes part. So many `tasks` need no free CPU. `actors` keep the function, and
    whatever it loads, from one item to the next.
    """
    if not items:
        return
    data_context().execution_options.preserve_order = False
    numbers, work = _numbers(len(items)), ray.put((function, items))
    if actors:
        pool = ray.data.ActorPoolStrategy(size=actors.trials, max_tasks_in_flight_per_actor=1)
        results = numbers.map_batches(
            _Actor, batch_size=1, fn_constructor_args=[work], compute=pool, num_cpus=actors.cpus, num_gpus=actors.gpus
        )
    else:
        compute = ray.data.TaskPoolStrategy(size=tasks)
        results = numbers.map_batches(
            partial(_apply, work), batch_size=None, compute=compute, num_cpus=0 if tasks else 1
        )
    for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
        for number, result in zip(batch["number"], batch["result"], strict=True):
            yield items[number], pickle.loads(result)


def feed(blocks: Blocks, tasks: int) -> Iterator[Block]:
    """Blocks in order, gathered by parallel tasks on this node, so that they arrive through shared memory.

    Each worker runs its own pipeline. Splitting one between workers would drop the rows that do not divide
    evenly, and could not start at the step that a restarted worker finds in its checkpoint.
    """
    if not len(blocks):
        return
    options = data_context().execution_options
    options.preserve_order = True
    options.resource_limits = ray.data.ExecutionResources.for_limits(object_store_memory=2 * (tasks + 1) * BLOCK_BYTES)
    stream = _numbers(len(blocks)).map_batches(
        partial(_gather, ray.put(blocks)),
        batch_size=None,
        num_cpus=0,
        label_selector=this_node(),
        compute=ray.data.TaskPoolStrategy(size=tasks),
    )
    try:
        yield from stream.iter_batches(batch_size=None, prefetch_batches=0)
    except ray.exceptions.RayTaskError as error:
        raise error.cause if isinstance(error.cause, RaygestError) else error from None


def data_context() -> ray.data.DataContext:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.execution_no_progress_timeout_s = -1  # One long video may take hours.
    context.raise_original_map_exception = True
    context.print_on_execution_start = False
    context.custom_execution_callback_classes = [_Paced]
    logging.getLogger("ray.data").setLevel(logging.WARNING)
    return context


class _Paced(ExecutionCallback):
    """While it is ahead of its consumer, Ray Data's scheduler spins, which halves the speed of a CPU worker."""

    next_round = 0.0

    def on_execution_step(self, executor: Any) -> None:
        time.sleep(max(0, self.next_round - time.monotonic()))
        self.next_round = time.monotonic() + SCHEDULER_ROUND_SECONDS


def _numbers(count: int) -> ray.data.Dataset:
    """A block for each number. Unlike `ray.data.range`, it needs no task that could wait for a CPU."""
    return ray.data.from_blocks([pa.table({"number": [number]}) for number in range(count)])


def _gather(blocks: ray.ObjectRef, batch: Block) -> Iterator[Block]:
    for number in batch["number"].tolist():
        yield _fetched(blocks)[number]


class _Actor:
    def __init__(self, work: ray.ObjectRef) -> None:
        self._work = work

    def __call__(self, batch: Block) -> Iterator[Block]:
        yield from _apply(self._work, batch)


def _apply(work: ray.ObjectRef, batch: Block) -> Iterator[Block]:
    function, items = _fetched(work)
    for number in batch["number"].tolist():
        try:
            result = function(items[number])
        except RaygestError as error:
            result = error
        yield {"number": np.array([number]), "result": np.array([pickle.dumps(result)], dtype=object)}


@lru_cache(maxsize=4)
def _fetched(reference: ray.ObjectRef) -> Any:
    return ray.get(reference)
