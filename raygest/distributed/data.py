"""Ray Data: videos into the frame store, and blocks of pixels from it to a worker."""

import logging
import pickle
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray.data._internal.execution.execution_callback import ExecutionCallback

from raygest.data.batches import BLOCK_BYTES, BatchSource, Block
from raygest.data.recording import Recording
from raygest.distributed.nodes import this_node
from raygest.distributed.placement import Placement
from raygest.errors import InputError, RaygestError, one_line

SCHEDULER_ROUND_SECONDS = 0.05
RETRIES = 2  # For a video whose process dies. Ray Data would try for ever.

R = TypeVar("R")


def map_videos(
    function: Callable[[Recording], R],
    recordings: Sequence[Recording],
    *,
    tasks: int | None = None,
    actors: Placement | None = None,
) -> Iterator[tuple[Recording, R | RaygestError]]:
    """Each recording with its result, or with the error that it caused, as soon as it is ready.

    By default every free CPU takes part. So many `tasks` need no free CPU. `actors` keep the
    function, and whatever it loads, from one recording to the next.
    """
    if not recordings:
        return
    data_context().execution_options.preserve_order = False
    numbers = _numbers(len(recordings))
    work = ray.put((function, recordings))
    numbers.context.max_errored_blocks = -1
    if actors:
        results = numbers.map_batches(
            _Actor,
            batch_size=1,
            fn_constructor_args=[work],
            compute=ray.data.ActorPoolStrategy(size=actors.trials, max_tasks_in_flight_per_actor=1),
            num_cpus=actors.cpus,
            num_gpus=actors.gpus,
            max_task_retries=RETRIES,
        )
    else:
        results = numbers.map_batches(
            partial(_apply, work),
            batch_size=None,
            compute=ray.data.TaskPoolStrategy(size=tasks),
            num_cpus=0 if tasks else 1,
            max_retries=RETRIES,
        )
    unanswered = dict(enumerate(recordings))
    for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
        for number, result in zip(batch["number"], batch["result"], strict=True):
            yield unanswered.pop(number), pickle.loads(result)
    cause = (
        f"the process that read it died {RETRIES + 1} times, perhaps for lack of memory; "
        "see the log"
    )
    for recording in unanswered.values():
        yield recording, InputError(f"{recording.video}: {cause}")


def load_blocks(source: BatchSource, tasks: int) -> Iterator[Block]:
    """The loader that gathers blocks by parallel tasks on this node, through shared memory.

    Each worker runs its own pipeline. Splitting one between workers would drop the rows that do not
    divide evenly, and could not start at the step that a restarted worker finds in its checkpoint.
    """
    if len(source) == 0:
        return
    options = data_context().execution_options
    options.preserve_order = True
    options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=2 * (tasks + 1) * BLOCK_BYTES
    )
    stream = _numbers(len(source)).map_batches(
        partial(_gather, ray.put(source)),
        batch_size=None,
        num_cpus=0,
        label_selector=this_node(),
        compute=ray.data.TaskPoolStrategy(size=tasks),
    )
    try:
        yield from stream.iter_batches(batch_size=None, prefetch_batches=0)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, RaygestError):
            raise error.cause from None
        raise


def data_context() -> ray.data.DataContext:
    """Ray Data's settings in this process, set up for raygest's pipelines."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.execution_no_progress_timeout_s = -1  # One long video may take hours.
    context.raise_original_map_exception = True
    context.print_on_execution_start = False
    context.custom_execution_callback_classes = [_Paced]
    logging.getLogger("ray.data").setLevel(logging.WARNING)
    return context


class _Paced(ExecutionCallback):
    """Ray Data's scheduler spins while it is ahead, which would halve a CPU worker's speed."""

    next_round = 0.0

    def on_execution_step(self, executor: Any) -> None:
        time.sleep(max(0, self.next_round - time.monotonic()))
        self.next_round = time.monotonic() + SCHEDULER_ROUND_SECONDS


def _numbers(count: int) -> ray.data.Dataset:
    """A block for each number. `ray.data.range` needs a task, which could wait for a CPU."""
    return ray.data.from_blocks([pa.table({"number": [number]}) for number in range(count)])


def _gather(source: ray.ObjectRef, batch: Block) -> Iterator[Block]:
    for number in batch["number"].tolist():
        yield _fetched(source)[number]


class _Actor:
    def __init__(self, work: ray.ObjectRef) -> None:
        self._work = work

    def __call__(self, batch: Block) -> Iterator[Block]:
        yield from _apply(self._work, batch)


def _apply(work: ray.ObjectRef, batch: Block) -> Iterator[Block]:
    function, recordings = _fetched(work)
    for number in batch["number"].tolist():
        try:
            result = function(recordings[number])
        except RaygestError as error:
            result = error
        except Exception as error:  # Ray Data would take it for a process that died.
            traceback.print_exc()
            result = RaygestError(f"{recordings[number].video}: failed with {one_line(error)}")
        yield {
            "number": np.array([number]),
            "result": np.array([pickle.dumps(result)], dtype=object),
        }


@lru_cache(maxsize=4)
def _fetched(reference: ray.ObjectRef) -> Any:
    return ray.get(reference)
