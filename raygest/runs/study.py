"""Opening a study: all of its input is checked before a run folder or a GPU is taken."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from raygest.config import TIMM, Recipe
from raygest.data.dataset import Dataset
from raygest.data.folds import Fold, choose_folds, make_folds
from raygest.data.store_upkeep import require_room, using_the_store
from raygest.decoding.modes import require_known
from raygest.own_code import source_sha256
from raygest.runs.display import Display
from raygest.runs.filling import recordings_of
from raygest.runs.folder import RunFolder, claim, require_same_training
from raygest.runs.inputs import (
    for_dataset,
    initial_sha256,
    is_synthetic,
    prepare,
    read_training_data,
)
from raygest.runs.recipe_choice import RecipeChoice, choice_with_a_run, recipe_choices
from raygest.tracking import registry
from raygest.tracking.recorder import Recorder
from raygest.training.job import InitialWeights

EVERYONE = "all-users"


@dataclass(frozen=True, kw_only=True)
class Study:
    """What the user asked for. The fields are the options of `raygest louo` and `train`."""

    data: str | None = None
    out: str | None = None
    recipe: str | None = None
    settings: Sequence[str] = ()
    split: str = "user"
    folds: Sequence[str] = ()
    repeats: int = 1
    workers: int = 1
    register: str | None = None
    fresh: bool = False
    allow_code: Collection[str] = ()
    callbacks: Sequence[Any] = ()
    """Ray Tune's, for the trials of the folds. They have no option."""

    @property
    def protocol(self) -> dict[str, Any]:
        """The options besides the recipe and the folds that shape a result."""
        return {"split": self.split, "repeats": self.repeats, "workers": self.workers}


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """A study whose input is sound, and whose run folder and MLflow run this job holds."""

    study: Study
    recipe: Recipe
    dataset: Dataset
    folds: list[Fold]
    initial_weights: InitialWeights | None
    run: RunFolder
    recorder: Recorder
    display: Display
    started: float

    @cached_property
    def everyone(self) -> Fold:
        """The fold that trains on all users and holds nothing out."""
        return Fold(EVERYONE, tuple(self.dataset.annotated), (), is_final=True)


def cross_validation(study: Study, dataset: Dataset, display: Display) -> list[Fold]:
    """The folds that `--split` and `--folds` ask for."""
    return choose_folds(make_folds(dataset, study.split, display.note), study.folds)


@contextmanager
def open_study(
    study: Study,
    display: Display,
    *,
    job: Callable[[Recipe], dict[str, Any]],
    check: Callable[[Recipe, Sequence[Fold]], None] = lambda recipe, folds: None,
    split: Callable[[Study, Dataset, Display], list[Fold]] = cross_validation,
    fine_tunes: bool = False,
) -> Iterator[RunContext]:
    """Checks a study, and opens its run.

    `job` gives the workflow's own settings under a recipe, and `check` makes its own checks. If it
    `fine_tunes`, a MODEL that `init` names brings its recipe.
    """
    started = time.time()
    if study.register:
        registry.check_name(study.register)
    data = study.data or os.environ.get("RAYGEST_DATA")
    choices = _choices(study, has_data=bool(data), fine_tunes=fine_tunes)
    dataset = read_training_data(data, choices[0].recipe, display)
    is_recipe_open = not (study.recipe or os.environ.get("RAYGEST_RECIPE"))
    if dataset.has_only_features and choices[0].recipe.reads_video and is_recipe_open:
        choices = _choices(replace(study, recipe="features"), has_data=True, fine_tunes=False)
        display.say("DATA has feature files and no videos, so the recipe is features.")
    choices = [replace(each, recipe=for_dataset(each.recipe, dataset)) for each in choices]
    folds = split(study, dataset, display)
    common_settings = study.protocol | _data_settings(dataset, folds)

    def settings_under(recipe: Recipe) -> dict[str, Any]:
        code = {"code_sha256": source_sha256(recipe.own_classes)} if recipe.own_classes else {}
        return code | job(recipe) | {"recipe": recipe.model_dump()} | common_settings

    choice = choice_with_a_run(choices, settings_under)
    if choice.note:
        display.say(choice.note)
    recipe = choice.recipe
    if recipe.features == "join" and recipe.reads_video:
        display.say(
            "Each feature file joins the network's features; --set features=none ends that."
        )
    if recipe.network.startswith(TIMM) and recipe.init == "random":
        display.note(f"{recipe.network} starts from random weights; see --set init=imagenet.")
    settings = settings_under(recipe)
    initial_weights = prepare(recipe, folds, study.workers)
    if initial_weights and initial_weights.provenance.lacks_users:
        display.note(
            f"{recipe.init} does not record its users; make sure that none is held out here."
        )
    check(recipe, folds)
    settings["init_sha256"] = initial_sha256(recipe, initial_weights)

    folder = claim(study.out, choice.title, settings, fresh=study.fresh, say=display.say)
    with folder as run, display.log_to(run.name):
        has_work = run.results() is None
        if has_work:
            require_same_training(run.location, [run.begun_by])
            require_room(dataset.annotated if study.register else recordings_of(folds), recipe)
        params = {**recipe.params(), **study.protocol, "synthetic": is_synthetic(dataset)}
        tags = {"job": settings["job"], "data": dataset.location, "folder": run.location}
        store = using_the_store() if has_work or study.register else nullcontext()
        with store, Recorder(run.key, run.name, params, tags) as recorder:
            yield RunContext(
                study=study,
                recipe=recipe,
                dataset=dataset,
                folds=folds,
                initial_weights=initial_weights,
                run=run,
                recorder=recorder,
                display=display,
                started=started,
            )


def _choices(study: Study, *, has_data: bool, fine_tunes: bool) -> list[RecipeChoice]:
    choices = recipe_choices(
        study.recipe,
        study.settings,
        has_data=has_data,
        out=None if study.fresh else study.out,
        allow_code=study.allow_code,
        fine_tunes=fine_tunes,
    )
    require_known(choices[0].recipe, choices[0].name)
    return choices[:1] if study.fresh else choices


def _data_settings(dataset: Dataset, folds: Sequence[Fold]) -> dict[str, Any]:
    return {
        "folds": {fold.name: fold.members() for fold in folds},
        "users_on_both_sides": any(map(_shares_a_user, folds)),
        "data": {
            recording.name: {"user": recording.user, **recording.hashes()}
            for recording in dataset.annotated
        },
    }


def _shares_a_user(fold: Fold) -> bool:
    training_users = {recording.user for recording in fold.train}
    return any(recording.user in training_users for recording in fold.test)
