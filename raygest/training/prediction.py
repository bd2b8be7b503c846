"""The outputs for stored videos: from a fold's network on all of its workers, or from files."""

import itertools
from collections.abc import Callable, Generator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from raygest.config import Recipe
from raygest.data.batches import PredictionBatches
from raygest.data.framing import centre
from raygest.data.plan import VideoView
from raygest.data.store import StoredVideo
from raygest.decoding.decoder import Outputs
from raygest.inference.familiarity import appearance, thumbnail
from raygest.inference.predictor import Predictor
from raygest.training.augmentation import warp
from raygest.training.frozen import stored_features
from raygest.training.worker import Worker


def predict_views(
    predictor: Predictor,
    views: Sequence[VideoView],
    worker: Worker,
    report: Callable[[float], None],
) -> list[Outputs]:
    """The outputs for every view. Workers take views in turn, so each is predicted once."""
    group = worker.group
    mine = views[group.rank :: group.size]
    source = PredictionBatches(mine, predictor.size)

    def all_pictures() -> Generator[np.ndarray, None, None]:
        blocks = (block["pixels"] for block in worker.loader(source))
        for done, picture in enumerate(itertools.chain.from_iterable(blocks)):
            report(done / source.frames)
            yield picture

    pictures = all_pictures()
    outputs = []
    for view in mine:
        transform = None if view.affine is None else partial(_warped, affine=view.affine)
        own_pictures = itertools.islice(pictures, len(view.positions))
        outputs.append(predictor.whole(own_pictures, transform=transform))
    pictures.close()
    by_rank = group.gather(outputs)
    return [by_rank[number % group.size][number // group.size] for number in range(len(views))]


def fixed_outputs(view: VideoView, recipe: Recipe) -> Outputs:
    """What stands for a trained network's outputs: a frozen one's features, or none at all."""
    if recipe.reads_video:
        features, _ = stored_features(view.stored, view.positions)
        return Outputs.of_features(features)
    return Outputs.of_features(np.empty((len(view.positions), 0), np.float32))


def with_feature_file(outputs: Outputs, view: VideoView) -> Outputs:
    """A view's outputs, joined by its video's feature file."""
    assert view.stored.features
    return outputs.with_more_features(view.stored.features.at(view.stored.seconds[view.positions]))


def appearance_of(video: StoredVideo, positions: np.ndarray, recipe: Recipe) -> np.ndarray:
    """What `Familiarity` judges some stored frames by."""
    if recipe.trains_network:
        pictures = video.read(positions.tolist())
        return appearance(np.stack([thumbnail(centre(each, recipe.size)) for each in pictures]))
    if recipe.reads_video:
        _, looks = stored_features(video, positions)
        return looks
    assert video.features
    return video.features.at(video.seconds[positions])


def _warped(pixels: Tensor, affine: np.ndarray) -> Tensor:
    """Bytes [frames, size, size, 3], all under one affine map."""
    on_device = torch.tensor(affine, device=pixels.device)
    planes = warp(pixels[None], on_device[None], size=pixels.shape[1])[0]
    return planes.round_().to(torch.uint8).permute(0, 2, 3, 1)
