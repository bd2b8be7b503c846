"""Times raygest beside the best stock alternative, on real frames, and prints Markdown tables."""

import argparse
import os
import tempfile
from pathlib import Path

import torch

from benchmarks import growth, jobs, networks, own_networks, phases, temporal, usage
from benchmarks.bench import Bench, Row
from raygest.config import Recipe, load_recipe
from raygest.device.hardware import Hardware

SECTIONS = {
    "training": networks.training,
    "inference": networks.inference,
    "latency": networks.latency,
    "profile": networks.profile,
    "store": networks.store,
    "temporal": temporal.temporal,
    "ray": jobs.ray,
    "trial": jobs.trial,
    "memory": jobs.memory,
    "study": jobs.study,
    "prediction": usage.prediction,
    "own": own_networks.own_networks,
    "phases": phases.phases,
    "files": usage.files,
    "growth": growth.growth,
    "listing": usage.listing,
}
ONLY_3D = ("training", "inference", "latency")  # Their baseline is the stock 3D network.


def main() -> None:
    """Runs the sections that the command line names."""
    hardware = Hardware.best()
    options = _parse()
    recipe = _recipe(options, hardware)
    hardware = Hardware.best(precision=recipe.precision)
    print(f"{hardware}; torch {torch.__version__}; {recipe.size} px; batch {recipe.batch_size}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            data=os.path.abspath(options.data),
            recipe_name=options.recipe,
            recipe=recipe,
            hardware=hardware,
            scratch=Path(scratch),
            seconds=options.seconds,
            minutes=options.minutes,
        )
        for name in options.sections or _suitable_sections(recipe, hardware):
            print(f"\n{SECTIONS[name].__doc__}\n")
            print(f"| {name.capitalize()} | Measured | Ratio |\n| --- | ---: | --- |")
            for row in SECTIONS[name](bench):
                print(_as_markdown(row), flush=True)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", help="a JIGSAWS task folder or a manifest, on disk")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument("--recipe", default="fast")
    parser.add_argument("--size", type=int, help="for the 3D network: 224 on a GPU, else 112")
    parser.add_argument("--batch", type=int, help="for the 3D network: 32 on a GPU, else 4")
    parser.add_argument("--seconds", type=float, default=3, help="the least time for each timing")
    parser.add_argument("--minutes", type=float, default=60, help="the length of the long video")
    options = parser.parse_args()
    for name in options.sections:
        if name not in SECTIONS:
            parser.error(f"no such section: {name}")
        if name in ONLY_3D and load_recipe(options.recipe).network != "3d":
            parser.error(f"the section {name} needs a recipe with network=3d")
    return options


def _recipe(options: argparse.Namespace, hardware: Hardware) -> Recipe:
    recipe = load_recipe(options.recipe)
    size, batch = recipe.size, recipe.batch_size
    if recipe.network == "3d":
        size, batch = (224, 32) if hardware.is_gpu else (112, 4)
    return recipe.updated(
        {"size": options.size or size, "batch_size": options.batch or batch, "init": "random"}
    )


def _suitable_sections(recipe: Recipe, hardware: Hardware) -> list[str]:
    unsuitable = set()
    if recipe.network != "3d":
        unsuitable.update(ONLY_3D)
    elif not hardware.is_gpu:
        unsuitable.add("study")
    if "RAYGEST_BENCHMARK_S3" not in os.environ:
        unsuitable.add("listing")
    return [name for name in SECTIONS if name not in unsuitable]


def _as_markdown(row: Row) -> str:
    value = f"{row.value:,.0f}" if row.value >= 100 else f"{row.value:#.3g}"
    return f"| {row.what} | {value} {row.unit} | {row.ratio} |"


if __name__ == "__main__":
    main()
