"""The commands that run on Ray."""

from typing import Annotated

from typer import Option

from raygest.cli.options import (
    AllowCode,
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


TrainingSplit = Annotated[
    str,
    Option(
        metavar="FOLDER|32:8:40",
        help="Split files, or so many training, validation and test videos in name order. "
        "Default: the manifest's column `split`, or else none is held out.",
        show_default=False,
    ),
]
FoldName = Annotated[
    str | None, Option(metavar="NAME", help="The fold of the split files. Default: the first.")
]
RegisterTrained = Annotated[str | None, Option(metavar="NAME", help="Register the model.")]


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
    allow_code: AllowCode = None,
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
            allow_code=allow_code or (),
        )
        louo(study, terminal)


def train(
    data: Data,
    out: Out = None,
    recipe: RecipeName = None,
    settings: SetOptions = None,
    split: TrainingSplit = "",
    fold: FoldName = None,
    workers: Workers = 1,
    register: RegisterTrained = None,
    fresh: Fresh = False,
    allow_code: AllowCode = None,
) -> None:
    """Train one model, and score it on any test videos. Repeat the command to resume it."""
    from raygest.cli.terminal import Terminal

    check_recipe(recipe, settings)
    with Terminal() as terminal:
        with importing():
            from raygest.runs.study import Study
            from raygest.workflows.train import train
        study = Study(
            data=data,
            out=out,
            recipe=recipe,
            settings=settings or (),
            split=split,
            folds=[fold] if fold else [],
            workers=workers,
            register=register,
            fresh=fresh,
            allow_code=allow_code or (),
        )
        train(study, terminal)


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
    allow_code: AllowCode = None,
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
            allow_code=allow_code or (),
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


def evaluate(
    model: ModelName,
    data: Data,
    out: Out = None,
    fresh: Fresh = False,
    allow_code: AllowCode = None,
) -> None:
    """Predict and score every video of DATA. Repeat the command to do what is missing."""
    from raygest.cli.terminal import Terminal

    with Terminal() as terminal:
        with importing():
            from raygest.workflows.evaluate import evaluate

        evaluate(model, data, out, terminal, fresh=fresh, allow_code=allow_code or ())
