"""Times raygest beside the best stock alternative, on real frames, and prints Markdown tables.

python -m benchmarks DATA [SECTION...] [--size N] [--batch N]
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch

from benchmarks import engine, jobs, usage
from benchmarks.bench import Bench
from raygest.config import Recipe
from raygest.device import Hardware

SECTIONS = {
    section.__name__: section
    for section in (
        engine.training,
        engine.inference,
        engine.latency,
        engine.profile,
        engine.store,
        jobs.ray,
        jobs.trial,
        jobs.memory,
        jobs.study,
        usage.prediction,
        usage.files,
        usage.listing,
    )
}


def main() -> None:
    hardware = Hardware.best()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a JIGSAWS task folder or a manifest, on disk")
    parser.add_argument(
        "sections",
        nargs="*",
        help=f"any of {', '.join(SECTIONS)}; by default all that suit the device",
    )
    parser.add_argument("--size", type=int, default=224 if hardware.is_gpu else 112)
    parser.add_argument("--batch", type=int, default=32 if hardware.is_gpu else 4)
    parser.add_argument(
        "--seconds", type=float, default=3, help="the least time spent on each timing"
    )
    parser.add_argument(
        "--minutes", type=float, default=60, help="the length of the long video to predict"
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    unsuited = {"study": not hardware.is_gpu, "listing": "RAYGEST_BENCHMARK_S3" not in os.environ}
    names = options.sections or [name for name in SECTIONS if not unsuited.get(name)]

    print(f"{hardware}; torch {torch.__version__}; {options.size} px; batch {options.batch}")
    recipe = Recipe(size=options.size, batch_size=options.batch, init="random")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            options.data, recipe, hardware, Path(scratch), options.seconds, options.minutes
        )
        for name in names:
            print(
                f"\n{SECTIONS[name].__doc__}\n\n| {name.capitalize()} | Measured | Ratio |\n| --- | ---: | --- |"
            )
            for row in SECTIONS[name](bench):
                digits = 0 if row.value >= 100 else 1 if row.value >= 10 else 2
                print(
                    f"| {row.what} | {row.value:,.{digits}f} {row.unit} | {row.ratio} |", flush=True
                )


if __name__ == "__main__":
    main()
