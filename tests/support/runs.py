"""Run folders made from given labels, with no training."""

import numpy as np
import pyarrow as pa

from raygest.config import Recipe
from raygest.metrics.tables import SCHEMA, score_sequences
from raygest.runs.folder import claim
from raygest.runs.scoring import summary_of


def write_run(folder, videos, gestures, error_rate=0.2, frames=600):
    """`videos` maps names to users. Each has random segments, with some stretches mispredicted."""
    tables, random = [], np.random.default_rng(0)
    for name, user in videos.items():
        truth = np.repeat(
            random.integers(len(gestures), size=frames), random.integers(10, 50, frames)
        )[:frames]
        for mode, stretch in (("snippet", 2), ("window", 10)):
            wrong = np.repeat(
                random.random(frames) < error_rate * random.uniform(0.5, 1.5), stretch
            )[:frames]
            labels = (
                np.array(gestures, object)[codes % len(gestures)]
                for codes in (truth, truth + wrong)
            )
            keys = [[value] * frames for value in (name, user, 0, mode)]
            tables.append(
                pa.table(
                    [*keys, 6 * np.arange(frames), 2 + np.arange(frames) / 5, *labels],
                    schema=SCHEMA,
                )
            )
    predictions, users = pa.concat_tables(tables), sorted(set(videos.values()))
    entries = score_sequences([predictions])
    settings = {
        "job": "louo",
        "recipe": Recipe().model_dump(),
        "split": "user",
        "repeats": 1,
        "workers": 1,
    }
    settings |= {
        "folds": dict.fromkeys(users),
        "data": {name: {"video": "0" * 64, "annotation": "1" * 64} for name in videos},
    }
    folds = [
        {"user": user, "repeat": 0, "curves": {"loss": [[1, 2.0], [2, 1.0]]}} for user in users
    ]
    results = {
        "summary": summary_of(entries, [Recipe()]),
        "selection_score": False,
        "synthetic": True,
        "data": "videos",
    }
    with claim(str(folder), "run", settings) as run:
        return run.write_results(
            results | {"wall_seconds": 1, "folds": folds, "videos": entries}, [predictions]
        )
