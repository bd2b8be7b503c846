"""Small generated videos whose gestures differ only in motion.

A pattern that wraps around the picture's edges slides left, right, up or down. Every offset is as
likely under one gesture as under another, so no single frame says anything about the label.
"""

import io
from collections.abc import Iterable

import numpy as np

from raygest import storage
from raygest.data.encoding import write_timed

VERSION = 1
DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}
FPS = 15
SHAPE = 48, 64


def generate(folder: str, users: str = "ABCD", trials: int = 2, rounds: int = 2) -> str:
    """Writes videos, annotations and a manifest, unless they are there.

    Each letter of `users` is a user, and a trial shows every gesture once in each round. Returns
    the manifest's location.
    """
    manifest = storage.join(folder, "manifest.csv")
    if storage.is_file(manifest):
        return manifest
    lines = ["video,annotation,user,trial"]
    for user in users:
        for trial in range(1, trials + 1):
            name = f"{user}{trial}"
            _write_trial(folder, name=name, user=user, trial=trial, rounds=rounds)
            lines.append(f"{name}.mp4,{name}.csv,{user},{trial}")
    text = "\n".join(lines) + "\n"
    storage.write_bytes(manifest, text.encode())
    return manifest


def _write_trial(folder: str, name: str, user: str, trial: int, rounds: int) -> None:
    random = np.random.default_rng([ord(user), trial])
    gestures: list[str] = []
    for _ in range(rounds):
        gestures.extend(random.permutation(list(DIRECTIONS)))
    lengths = random.integers(4 * FPS, 7 * FPS, len(gestures))
    pictures = _pictures(user, np.repeat(gestures, lengths), random)
    timed = ((number / FPS, picture) for number, picture in enumerate(pictures))
    with storage.writing(storage.join(folder, f"{name}.mp4")) as path:
        write_timed(path, timed, FPS)
    annotation = _annotation(gestures, lengths)
    storage.write_bytes(storage.join(folder, f"{name}.csv"), annotation.encode())


def _pictures(user: str, gestures: np.ndarray, random: np.random.Generator) -> Iterable[np.ndarray]:
    """A picture for each frame's gesture: low-pass noise, moved by a Fourier phase shift."""
    style = np.random.default_rng(ord(user))
    tint = style.uniform(0.7, 1, 3)
    pixels_per_frame = style.uniform(0.7, 1)

    row_frequencies = np.fft.fftfreq(SHAPE[0])[:, None, None]
    column_frequencies = np.fft.fftfreq(SHAPE[1])[None, :, None]
    noise = random.normal(size=(*SHAPE, 1))
    low_pass = np.exp(-200 * (row_frequencies**2 + column_frequencies**2))
    spectrum = np.fft.fft2(noise, axes=(0, 1)) * low_pass

    moves = [DIRECTIONS[gesture] for gesture in gestures]
    offsets = np.cumsum(moves, axis=0) * pixels_per_frame
    for down, across in offsets:
        shift = np.exp(-2j * np.pi * (row_frequencies * down + column_frequencies * across))
        pattern = np.fft.ifft2(spectrum * shift, axes=(0, 1)).real
        brightness = 128 + 110 * np.tanh(pattern / pattern.std())
        yield (brightness * tint).astype(np.uint8)


def _annotation(gestures: list[str], lengths: np.ndarray) -> str:
    text = io.StringIO()
    print("start_seconds,end_seconds,label", file=text)
    for gesture, length, end in zip(gestures, lengths, np.cumsum(lengths), strict=True):
        print(f"{(end - length) / FPS:.3f},{end / FPS:.3f},{gesture}", file=text)
    return text.getvalue()
