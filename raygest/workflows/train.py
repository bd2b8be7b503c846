"""Trains one model on a fixed split, or on all of the data, and scores any test videos once."""

from typing import Any

from raygest.data.dataset import Dataset
from raygest.data.folds import Fold
from raygest.data.provenance import Provenance
from raygest.data.training_split import calibration_fold, training_split
from raygest.metrics.tables import score_sequences
from raygest.runs.calibration import tested
from raygest.runs.display import Display
from raygest.runs.folds import FoldRun
from raygest.runs.results import conclude, pool_results
from raygest.runs.scoring import summary_of
from raygest.runs.study import RunContext, Study, open_study
from raygest.runs.trials import train_missing
from raygest.text import counted, examples


def train(study: Study, display: Display) -> None:
    """Trains the model, or goes on from what an earlier attempt left."""
    settings = {"job": "train", "fold": list(study.folds)}
    opened = open_study(study, display, job=lambda recipe: settings, split=_split, fine_tunes=True)
    with opened as context:
        (fold,) = context.folds
        final = FoldRun(context.run.location, fold, 0, context.recipe, context.initial_weights)
        stand_in = _stand_in(context, fold)
        trainings = [final, stand_in] if stand_in else [final]
        train_missing(context, trainings, trainings)
        display.stage("Scoring")
        results = context.run.results()
        if results is None:
            results = pool_results(context, [final], _own_results(final, stand_in))
        conclude(
            context,
            results,
            fold_runs=[],
            final=final,
            scored_on=lambda: counted(len(fold.test), "test video"),
            other_records=[lambda: stand_in.record(context.recorder)] if stand_in else [],
        )
        if not study.register:
            display.say(f"Model:   {final.folder}/model")


def _split(study: Study, dataset: Dataset, display: Display) -> list[Fold]:
    fold = training_split(dataset, study.split, study.folds, display.note)
    display.say(
        f"Videos: {len(fold.train)} for training, {len(fold.validation)} for validation "
        f"and {len(fold.test)} for the test."
    )
    if fold.shared_users:
        display.note(f"on more than one side of the split: {examples(fold.shared_users, 20)}")
    return [fold]


def _stand_in(context: RunContext, fold: Fold) -> FoldRun | None:
    """Without validation videos, a model of fewer users shows how reliable the final one is."""
    if fold.validation or not context.recipe.calibrate:
        return None
    weights = context.initial_weights
    smaller = calibration_fold(fold, weights.provenance if weights else Provenance())
    if smaller is None:
        context.display.note("no user can be set aside, so the confidence is not calibrated.")
        return None
    context.display.say(
        "A second model leaves some training users out, to calibrate the confidence; "
        "`val` videos or --set calibrate=false spare it."
    )
    return FoldRun(context.run.location, smaller, 0, context.recipe, weights)


def _own_results(final: FoldRun, stand_in: FoldRun | None) -> dict[str, Any]:
    fold = final.fold
    validation = score_sequences(final.predictions(fold.validation))
    if stand_in:
        fitted_on = stand_in.reliabilities(stand_in.fold.test)
    else:
        fitted_on = final.reliabilities(fold.validation)
    return {
        "validation": {"summary": summary_of(validation, [final.recipe]), "videos": validation},
        "calibration": tested(fitted_on, final.reliabilities(fold.test)),
        "shared_users": fold.shared_users,
    }
