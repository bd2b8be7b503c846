"""The commands that run on Ray."""

from raygest.cli.options import Folds, OptionalData, Out, RecipeName, Repeats, Settings, Workers, names


def louo(
    data: OptionalData = None,
    out: Out = None,
    recipe: RecipeName = None,
    settings: Settings = None,
    folds: Folds = "",
    repeats: Repeats = 1,
    workers: Workers = 1,
) -> None:
    """Train and score a model for each held-out user. Repeat the command to resume it."""
    from raygest.cli.terminal import Terminal

    with Terminal() as terminal:
        from raygest.workflows.louo import Study, louo

        louo(Study(data, out, recipe, settings or (), names(folds), repeats, workers), terminal)
