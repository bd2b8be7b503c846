"""The commands that run on Ray."""

from typing import Annotated

from typer import Option

from raygest.cli.options import (
    Data,
    Folds,
    ModelName,
    OptionalData,
    Out,
    RecipeName,
    Register,
    Repeats,
    SetOptions,
    Split,
    Workers,
    names,
)  # fmt: skip


def louo(
    data: OptionalData = None,
    out: Out = None,
    recipe: RecipeName = None,
    settings: SetOptions = None,
    split: Split = "user",
    folds: Folds = "",
    repeats: Repeats = 1,
    workers: Workers = 1,
    register: Register = None,
) -> None:
    """Train and score a model for each held-out user. Repeat the command to resume it."""
    from raygest.cli.terminal import Terminal

    _check_recipe(recipe, data, settings)
    with Terminal() as terminal:
        from raygest.workflows.louo import Study, louo

        louo(
            Study(
                data, out, recipe, settings or (), split, names(folds), repeats, workers, register
            ),
            terminal,
        )


def tune(
    space: Annotated[
        str, Option(metavar="FILE", help="TOML: recipe keys, each with choices or a range.")
    ],
    data: OptionalData = None,
    candidates: Annotated[
        int, Option(min=1, max=10_000, metavar="N", help="Candidates in each search.")
    ] = 8,
    inner_folds: Annotated[
        int, Option(min=2, metavar="N", help="Groups of users that score a candidate.")
    ] = 3,
    metric: Annotated[
        str | None, Option(metavar="MODE/METRIC", help="What to raise. Default: window/accuracy.")
    ] = None,
    grid: Annotated[
        bool, Option("--grid", help="Try every combination of the choices, to the end.")
    ] = False,
    plain: Annotated[
        bool, Option("--plain", help="One search on all users. Its score is a selection score.")
    ] = False,
    out: Out = None,
    recipe: RecipeName = None,
    settings: SetOptions = None,
    split: Split = "user",
    folds: Folds = "",
    repeats: Repeats = 1,
    workers: Workers = 1,
    register: Register = None,
) -> None:
    """Search recipe keys within each fold, then score the winners. Repeat the command to resume it."""
    from raygest.cli.terminal import Terminal

    _check_recipe(recipe, data, settings)
    with Terminal() as terminal:
        from raygest.workflows.louo import Study
        from raygest.workflows.tune import Search, tune

        study = Study(
            data, out, recipe, settings or (), split, names(folds), repeats, workers, register
        )
        tune(study, Search(space, candidates, inner_folds, metric, grid, plain), terminal)


def evaluate(model: ModelName, data: Data, out: Out = None) -> None:
    """Predict and score every video of DATA. Repeat the command to do what is missing."""
    from raygest.cli.terminal import Terminal

    with Terminal() as terminal:
        from raygest.workflows.evaluate import evaluate

        evaluate(model, data, out, terminal)


def _check_recipe(recipe: str | None, data: str | None, settings: list[str] | None) -> None:
    """A typo should not wait for Ray and torch to load."""
    from raygest.config import load_recipe, recipe_name

    load_recipe(recipe_name(recipe, data), settings or ())
