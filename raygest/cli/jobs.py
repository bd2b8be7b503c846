"""The commands that run on Ray."""

from typing import Annotated

from typer import Option

from raygest.cli.options import (
    Data,
    Folds,
    Fresh,
    ModelName,
    OptionalData,
    Out,
    RecipeName,
    Register,
    Repeats,
    SetOptions,
    Split,
    Workers,
    check_recipe,
    names,
)
from raygest.distributed.environment import importing

SpaceFile = Annotated[
    str, Option(metavar="FILE", help="TOML: recipe keys, each with choices or a range.")
]
Candidates = Annotated[
    int, Option(min=1, max=10_000, metavar="N", help="Candidates in each search.")
]
InnerFolds = Annotated[
    int, Option(min=2, metavar="N", help="Groups of users that score a candidate.")
]
Metric = Annotated[
    str | None,
    Option(
        metavar="MODE/METRIC",
        help="What to raise. Default: the accuracy of window, or else of the recipe's last mode.",
    ),
]
Grid = Annotated[bool, Option("--grid", help="Try every combination of the choices, to the end.")]
Plain = Annotated[
    bool, Option("--plain", help="One search on all users. Its score is a selection score.")
]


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
    fresh: Fresh = False,
) -> None:
    """Train and score a model for each held-out user. Repeat the command to resume it."""
    from raygest.cli.terminal import Terminal

    check_recipe(recipe, settings)
    with Terminal() as terminal:
        with importing():
            from raygest.runs.study import Study
            from raygest.workflows.louo import louo

        study = Study(
            data=data,
            out=out,
            recipe=recipe,
            settings=settings or (),
            split=split,
            folds=names(folds),
            repeats=repeats,
            workers=workers,
            register=register,
            fresh=fresh,
        )
        louo(study, terminal)


def tune(
    space: SpaceFile,
    data: OptionalData = None,
    candidates: Candidates = 8,
    inner_folds: InnerFolds = 3,
    metric: Metric = None,
    grid: Grid = False,
    plain: Plain = False,
    out: Out = None,
    recipe: RecipeName = None,
    settings: SetOptions = None,
    split: Split = "user",
    folds: Folds = "",
    repeats: Repeats = 1,
    workers: Workers = 1,
    register: Register = None,
    fresh: Fresh = False,
) -> None:
    """Search recipe keys in each fold, then score the winners. Repeat the command to resume it."""
    from raygest.cli.terminal import Terminal

    check_recipe(recipe, settings)
    with Terminal() as terminal:
        with importing():
            from raygest.runs.study import Study
            from raygest.workflows.tune import Search, tune

        study = Study(
            data=data,
            out=out,
            recipe=recipe,
            settings=settings or (),
            split=split,
            folds=names(folds),
            repeats=repeats,
            workers=workers,
            register=register,
            fresh=fresh,
        )
        search = Search(
            space=space,
            candidates=candidates,
            inner_folds=inner_folds,
            metric=metric,
            grid=grid,
            plain=plain,
        )
        tune(study, search, terminal)


def evaluate(model: ModelName, data: Data, out: Out = None, fresh: Fresh = False) -> None:
    """Predict and score every video of DATA. Repeat the command to do what is missing."""
    from raygest.cli.terminal import Terminal

    with Terminal() as terminal:
        with importing():
            from raygest.workflows.evaluate import evaluate

        evaluate(model, data, out, terminal, fresh=fresh)
