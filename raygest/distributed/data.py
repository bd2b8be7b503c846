"""Ray Data: videos into the frame store, and blocks of pixels from it to a worker."""

import logging
import os
import traceback
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import ray
import ray.data

from raygest import storage
from raygest.data.batches import BatchSource, Block
from raygest.data.recording import Recording
from raygest.distributed.nodes import this_node
from raygest.distributed.placement import Placement
from raygest.errors import InputError, RaygestError, one_line

ATTEMPTS = 3  # For a video whose process dies.
BLOCKS_PER_TASK = 2  # In one window.

Row = Mapping[str, Any]
"""Numbers, texts and flat arrays of numbers, by name."""


def map_videos(
    function: Callable[[Recording], Row],
    recordings: Sequence[Recording],
    *,
    tasks: int | None = None,
    actors: Placement | None = None,
) -> Iterator[tuple[Recording, Row | RaygestError]]:
    """Each recording with its result, or with the error that it caused, as soon as it is ready.

    By default every free CPU takes part. So many `tasks` need no free CPU. `actors` keep the
    function, and whatever it loads, from one recording to the next.
    """
    if not recordings:
        return
    attempts_folder = storage.join(storage.home(), "attempts", uuid.uuid4().hex)
    work = ray.put(_Work(function, recordings, attempts_folder))
    answers = _applied(work, _numbers(range(len(recordings))), tasks, actors)
    tables: Iterable[pa.Table] = answers.iter_batches(
        batch_size=None, batch_format="pyarrow", prefetch_batches=0
    )
    for table in tables:
        for row in table.to_pylist():
            yield recordings[row.pop("number")], _outcome_in(row)
    storage.remove(attempts_folder)


def load_blocks(source: BatchSource, tasks: int) -> Iterator[Block]:
    """The loader that gathers blocks by parallel tasks on this node, through shared memory.

    It gathers one window of blocks while the one before is used. One long pipeline would have to be
    held back, and Ray Data's scheduler then spins, which takes a core and the interpreter's lock.
    """
    if len(source) == 0:
        return
    window = BLOCKS_PER_TASK * tasks
    shared = ray.put(source)
    ready = deque([source[0]])  # Made here, so that training begins while Ray Data starts.
    with ThreadPoolExecutor(1) as thread:
        for start in range(1, len(source), window):
            numbers = range(start, min(start + window, len(source)))
            coming = thread.submit(_gathered, shared, numbers, tasks)
            yield from _draining(ready)
            ready = coming.result()
        yield from _draining(ready)


def _draining(blocks: deque[Block]) -> Iterator[Block]:
    """The blocks, each of which is let go of once it is used."""
    while blocks:
        yield blocks.popleft()


def _gathered(source: ray.ObjectRef, numbers: range, tasks: int) -> deque[Block]:
    dataset = _numbers(numbers)
    dataset.context.execution_options.preserve_order = True
    blocks = dataset.map_batches(
        partial(_gather, source),
        batch_size=None,
        num_cpus=0,
        label_selector=this_node(),
        compute=ray.data.TaskPoolStrategy(size=tasks),
    )
    try:
        return deque(blocks.iter_batches(batch_size=None, prefetch_batches=0))
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, RaygestError):
            raise error.cause from None
        raise


def _numbers(numbers: Iterable[int]) -> ray.data.Dataset:
    """A block for each number. `ray.data.range` needs a task, which could wait for a CPU."""
    logging.getLogger("ray.data").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", "The maximum number of concurrent tasks")
    dataset = ray.data.from_blocks([pa.table({"number": [number]}) for number in numbers])
    context = dataset.context
    context.enable_progress_bars = False
    context.execution_no_progress_timeout_s = -1  # One long video may take hours.
    context.raise_original_map_exception = True
    context.print_on_execution_start = False
    return dataset


def _gather(source: ray.ObjectRef, batch: Block) -> Iterator[Block]:
    for number in batch["number"].tolist():
        yield _fetched(source)[number]


def _applied(
    work: ray.ObjectRef, numbers: ray.data.Dataset, tasks: int | None, actors: Placement | None
) -> ray.data.Dataset:
    if actors:
        return numbers.map_batches(
            _Actor,
            batch_size=1,
            fn_constructor_args=[work],
            compute=ray.data.ActorPoolStrategy(size=actors.trials, max_tasks_in_flight_per_actor=1),
            num_cpus=actors.cpus,
            num_gpus=actors.gpus,
        )
    return numbers.map_batches(
        partial(_apply, work),
        batch_size=None,
        compute=ray.data.TaskPoolStrategy(size=tasks),
        num_cpus=0 if tasks else 1,
    )


class _Actor:
    def __init__(self, work: ray.ObjectRef) -> None:
        self._work = work

    def __call__(self, batch: Block) -> Iterator[pa.Table]:
        yield from _apply(self._work, batch)


def _apply(work: ray.ObjectRef, batch: Block) -> Iterator[pa.Table]:
    for number in batch["number"].tolist():
        yield pa.Table.from_pylist([{"number": number, **_fetched(work).row(number)}])


@dataclass(frozen=True)
class _Work:
    """A function for some recordings, and a folder in which each call is noted until it ends.

    Ray Data repeats a task whose process dies or whose block is lost, and would for ever.
    """

    function: Callable[[Recording], Row]
    recordings: Sequence[Recording]
    attempts_folder: str

    def row(self, number: int) -> Row:
        recording = self.recordings[number]
        attempts = storage.join(self.attempts_folder, str(number))
        try:
            if len(storage.list_files(attempts)) >= ATTEMPTS:
                raise RaygestError(
                    f"{recording.video}: the process that read it died {ATTEMPTS} times, "
                    "perhaps for lack of memory; repeat the command"
                )
            storage.write_bytes(storage.join(attempts, uuid.uuid4().hex), b"")
            return self.function(recording)
        except RaygestError as error:
            return _row_of(error)
        except Exception as error:
            traceback.print_exc()
            return _row_of(RaygestError(f"{recording.video}: failed with {one_line(error)}"))
        finally:
            with suppress(RaygestError):
                storage.remove(attempts)


def _row_of(error: RaygestError) -> Row:
    # In bytes, since a file's name need not be UTF-8.
    return {"error": os.fsencode(str(error)), "is_input": isinstance(error, InputError)}


def _outcome_in(row: Row) -> Row | RaygestError:
    if row.get("error") is None:
        return row
    message = os.fsdecode(row["error"])
    return InputError(message) if row["is_input"] else RaygestError(message)


@lru_cache(maxsize=4)
def _fetched(reference: ray.ObjectRef) -> Any:
    return ray.get(reference)
