"""Small generated videos whose gestures differ only in motion.

A pattern that wraps around the picture's edges slides left, right, up or down. Every offset is as likely
under one gesture as under another, so no single frame says anything about the label.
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
    """Writes videos, annotations and a manifest, unless they are there. Returns the manifest's location."""
    manifest = storage.join(folder, "manifest.csv")
    if storage.is_file(manifest):
        return manifest
    lines = ["video,annotation,user,trial"]
    for user in users:
        for trial in range(1, trials + 1):
            random = np.random.default_rng([ord(user), trial])
            gestures = [g for _ in range(rounds) for g in random.permutation(list(DIRECTIONS))]
            lengths = random.integers(4 * FPS, 7 * FPS, len(gestures))
            name = f"{user}{trial}"
            with storage.writing(storage.join(folder, f"{name}.mp4")) as path:
                pictures = enumerate(_pictures(user, np.repeat(gestures, lengths), random))
                write_timed(path, ((number / FPS, picture) for number, picture in pictures), FPS)
            storage.write_bytes(
                storage.join(folder, f"{name}.csv"), _annotation(gestures, lengths).encode()
            )
            lines.append(f"{name}.mp4,{name}.csv,{user},{trial}")
    storage.write_bytes(manifest, "\n".join([*lines, ""]).encode())
    return manifest


def _pictures(user: str, gestures: np.ndarray, random: np.random.Generator) -> Iterable[np.ndarray]:
    style = np.random.default_rng(ord(user))
    tint, pixels_per_frame = style.uniform(0.7, 1, 3), style.uniform(0.7, 1)
    down, across = np.fft.fftfreq(SHAPE[0])[:, None, None], np.fft.fftfreq(SHAPE[1])[None, :, None]
    spectrum = np.fft.fft2(random.normal(size=(*SHAPE, 1)), axes=(0, 1)) * np.exp(
        -200 * (down**2 + across**2)
    )
    for y, x in np.cumsum([DIRECTIONS[gesture] for gesture in gestures], axis=0) * pixels_per_frame:
        pattern = np.fft.ifft2(
            spectrum * np.exp(-2j * np.pi * (down * y + across * x)), axes=(0, 1)
        ).real
        yield ((128 + 110 * np.tanh(pattern / pattern.std())) * tint).astype(np.uint8)


def _annotation(gestures: list[str], lengths: np.ndarray) -> str:
    text = io.StringIO()
    print("start_seconds,end_seconds,label", file=text)
    for gesture, length, end in zip(gestures, lengths, np.cumsum(lengths), strict=True):
        print(f"{(end - length) / FPS:.3f},{end / FPS:.3f},{gesture}", file=text)
    return text.getvalue()
