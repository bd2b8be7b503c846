"""Arguments that several commands take."""

import csv
import os
from typing import Annotated, Any

from typer import Argument, Option

DATA_HELP = "A manifest, or a folder of JIGSAWS, Cholec80 or MS-TCN, on disk or at s3://."

Data = Annotated[str, Argument(metavar="DATA", help=DATA_HELP)]
OptionalData = Annotated[
    str | None,
    Argument(metavar="[DATA]", help=f"{DATA_HELP} Default: RAYGEST_DATA, or generated videos."),
]
Out = Annotated[
    str | None, Option(metavar="RUN", help="The run folder. Default: one under RAYGEST_HOME/runs.")
]
RecipeName = Annotated[
    str | None,
    Option(
        "--recipe",
        metavar="NAME|FILE",
        help="A shipped recipe or a TOML file. Default: RAYGEST_RECIPE, or else fast, "
        "or light on a machine with no GPU.",
    ),
]
SetOptions = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Changes a recipe key. Repeatable.")
]
Folds = Annotated[
    str, Option(metavar="B,C", help="The folds to run. Default: all.", show_default=False)
]
Repeats = Annotated[
    int, Option(min=1, max=100, metavar="N", help="Runs of each fold, with different seeds.")
]
Workers = Annotated[int, Option(min=1, metavar="N", help="Data-parallel workers for each fold.")]
Split = Annotated[
    str,
    Option(
        metavar="user|trial|K|FOLDER",
        help="What a fold holds out: a user, a trial, one of K groups of users, "
        "or what split files say.",
    ),
]
Register = Annotated[
    str | None, Option(metavar="NAME", help="Also fit a model on all users, and register it.")
]
Fresh = Annotated[
    bool, Option("--fresh", help="Start anew. An earlier run is kept, under earlier/.")
]
ModelName = Annotated[
    str, Argument(metavar="MODEL", help="models:/name@alias, models:/name/3 or a model's folder.")
]
AllowCode = Annotated[
    list[str] | None,
    Option(metavar="MODULE", help="Lets a stored model or run import this module. Repeatable."),
]
Json = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]


def names(commas: str) -> list[str]:
    """The names in a list with commas. One that holds a comma is quoted, as in a CSV file."""
    cells = next(csv.reader([commas], skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def check_recipe(recipe: str | None, settings: list[str] | None) -> dict[str, Any]:
    """The keys that `--recipe` and `--set` give. It finds a typo before Ray and torch load."""
    from raygest.config import Recipe, load_recipe, parse_settings

    recipe = recipe or os.environ.get("RAYGEST_RECIPE")
    if recipe:
        return load_recipe(recipe, settings or ()).model_dump()
    keys = parse_settings(settings or ())
    for key, value in keys.items():
        Recipe.check_key(key, value, "--set")
    return keys
