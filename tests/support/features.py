"""Feature files that tell the labels, for the generated videos or without any."""

from pathlib import Path

import numpy as np

from raygest.data import synthetic
from raygest.data.dataset import read_dataset

QUICK = ["temporal_effort=0.1", "scale_with_data=false"]


def telling(classes, seed=0):
    """[frames, 6]: noisy one-hot channels in very different units, and a constant one."""
    noise = np.random.default_rng(seed).normal(scale=0.3, size=(len(classes), 6))
    values = (np.eye(6)[classes] + noise) * [1e-4, 1, 1e3, 0.1, 1, 0] + [0.2, 0, 5e4, 0, 0, 7]
    return values.astype(np.float32)


def add_features(study):
    """Gives each video of a copy of the generated ones a file with a row for each frame."""
    for seed, recording in enumerate(read_dataset(str(study)).recordings):
        frames = np.arange(recording.frames)
        labels = recording.labels_at(frames, frames / synthetic.FPS)
        classes = [list(synthetic.DIRECTIONS).index(label or "up") for label in labels]
        np.save(study / f"{recording.name}.npy", telling(classes, seed))
    set_column(study, "features", {user: f"{user}1.npy" for user in "ABCD"})
    return study


def set_column(study, name, by_user):
    manifest = Path(study, "manifest.csv")
    header, *rows = manifest.read_text().splitlines()
    rows = [f"{row},{by_user.get(row.split(',')[2], '')}" for row in rows]
    manifest.write_text("\n".join([f"{header},{name}", *rows]))


def write_ms_tcn(folder, videos=6, frames=300):
    """The last two videos are the test of split1, and the first two that of split2."""
    for name in ("features", "groundTruth", "splits"):
        (folder / name).mkdir(parents=True)
    for number in range(videos):
        random = np.random.default_rng(number)
        classes = np.tile(random.permutation(4), 9).repeat(random.integers(15, 40, 36))
        classes = classes[: frames + number]
        np.save(folder / f"features/v{number}.npy", telling(classes, number).T)
        (folder / f"groundTruth/v{number}.txt").write_text("".join(f"g{c}\n" for c in classes))
    names = [f"v{number}.txt\n" for number in range(videos)]
    for fold, test in (("split1", names[-2:]), ("split2", names[:2])):
        train = [name for name in names if name not in test]
        (folder / f"splits/train.{fold}.bundle").write_text("".join(train))
        (folder / f"splits/test.{fold}.bundle").write_text("".join(test))
    return folder
