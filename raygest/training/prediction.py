"""Runs a fold's trained frame network over stored videos, on all of its workers."""

import itertools
from collections.abc import Callable, Generator, Sequence

import numpy as np

from raygest.config import Recipe
from raygest.data.batches import PredictionBatches
from raygest.data.store import StoredVideo
from raygest.decoding.decoder import Outputs
from raygest.inference.predictor import Predictor
from raygest.training.worker import Worker


def predict_videos(
    predictor: Predictor,
    videos: Sequence[StoredVideo],
    recipe: Recipe,
    worker: Worker,
    report: Callable[[float], None],
) -> list[Outputs]:
    """The outputs for every video. Workers take videos in turn, so each is predicted once."""
    group = worker.group
    mine = videos[group.rank :: group.size]
    lengths = [len(video.frames[:: recipe.store_stride]) for video in mine]
    total = sum(lengths)

    def pictures() -> Generator[np.ndarray, None, None]:
        blocks = worker.loader(PredictionBatches(mine, recipe))
        rows = itertools.chain.from_iterable(block["pixels"] for block in blocks)
        for done, picture in enumerate(rows):
            report(done / total)
            yield picture

    source = pictures()
    outputs = [predictor.whole(itertools.islice(source, length)) for length in lengths]
    source.close()
    by_rank = group.gather(outputs)
    return [by_rank[number % group.size][number // group.size] for number in range(len(videos))]
