"""Which recipe a command means. A run that is resumed keeps the one that it began with.

The same words can stand for several recipes: the default depends on the machine, and release 0.1.0
read a recipe without the later keys.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from raygest import storage
from raygest.config import OWN_CLASS, Recipe, load_recipe, parse_settings, recipe_for_network
from raygest.decoding.modes import require_known
from raygest.device.choice import is_cpu_only
from raygest.device.hardware import has_usable_gpu
from raygest.distributed.environment import has_cluster
from raygest.errors import InputError
from raygest.models.networks import NETWORKS
from raygest.own_code import require_allowed
from raygest.runs.folder import (
    IDENTITY,
    RESULTS,
    as_stored,
    began_under_0_1,
    default_folders,
    read_settings,
)
from raygest.runs.models import is_model, recipe_of

NO_GPU = "This machine has no usable GPU, so the recipe is light; --recipe names another."
KEPT = "The run keeps the recipe that it began with."
RESUMED = "Resuming the unfinished run of the recipe {0}; --recipe {1} starts a new one."
KEPT_FROM_0_1 = (
    "The run began under raygest 0.1.0, so it keeps that release's recipe, with region=centre; "
    "a new --out starts a new one."
)
FROM_THE_MODEL = "The recipe is that of {0}; --recipe names another."
FOR_THE_SETTINGS = "The recipe is {0}, which these settings are for; --recipe names another."


@dataclass(frozen=True)
class RecipeChoice:
    """A recipe that a command can stand for."""

    name: str
    recipe: Recipe
    note: str = ""
    """What the user is told if it is chosen."""
    only_to_finish: bool = False
    """Whether it is only chosen for an unfinished run."""
    only_from_0_1: bool = False
    """Whether it is only chosen for a run that release 0.1.0 began."""

    @property
    def title(self) -> str:
        """How the name of its default run folder begins."""
        return PurePath(self.name).stem


def recipe_choices(
    name: str | None,
    settings: Sequence[str],
    *,
    has_data: bool,
    out: str | None,
    allow_code: Collection[str] = (),
    fine_tunes: bool = False,
) -> list[RecipeChoice]:
    """The recipe of a new run, then those of runs that the same command may have begun.

    With `out`, only the one that is meant for that folder. If the job `fine_tunes`, a MODEL that
    `init` names brings its recipe.
    """
    name = name or os.environ.get("RAYGEST_RECIPE")
    out = storage.absolute(out) if out else None
    earlier = _recipe_in(out) if out else None
    keys = parse_settings(settings)
    named = [keys.get(key, "") for key in ("network", "temporal")]
    allowed = [*allow_code, *filter(OWN_CLASS.fullmatch, named)]
    if earlier and not name:
        recipe = earlier.updated(keys, "--set")
        require_allowed(recipe.own_classes, allowed, str(out))
        return [RecipeChoice("recipe", recipe, KEPT)]
    inherited = None if name else _inherited(keys, fine_tunes)
    if inherited:
        require_allowed(inherited.own_classes, allowed, inherited.init)
        return [RecipeChoice("tuned", inherited, FROM_THE_MODEL.format(inherited.init))]
    if not name and not has_data:
        name = "demo"
    choices = _named(name, settings) if name else _defaults(settings)
    if not out:
        return choices
    for choice in choices:
        if choice.recipe == earlier and (not choice.only_from_0_1 or began_under_0_1(out)):
            return [choice]
    return choices[:1]


def choice_with_a_run(
    choices: Sequence[RecipeChoice], settings_under: Callable[[Recipe], dict[str, Any]]
) -> RecipeChoice:
    """The first choice that has a run in its default folder, or else the very first.

    Initial weights are not compared, since finding their hash may take a download.
    """
    if len(choices) == 1:
        return choices[0]
    for choice in choices:
        for folder in default_folders(choice.title):
            if choice.only_to_finish and storage.is_file(storage.join(folder, RESULTS)):
                continue
            with suppress(InputError):  # Another run's damaged folder, or another recipe's options.
                if choice.only_from_0_1 and not began_under_0_1(folder):
                    continue
                wanted = as_stored(settings_under(choice.recipe))
                stored = read_settings(folder) or {}
                if all(stored.get(key) == value for key, value in wanted.items()):
                    return choice
    return choices[0]


def _inherited(keys: Mapping[str, Any], fine_tunes: bool) -> Recipe | None:
    """The recipe of the MODEL that `init` names, if no shipped one is meant or has its network."""
    init = keys.get("init", "random")
    if init in ("random", "imagenet") or not is_model(init):
        return None
    own = recipe_of(init)
    is_same_network = keys.get("network", own.network) == own.network
    is_shipped = own.network in NETWORKS and not own.ensemble
    if not is_same_network or (is_shipped and not fine_tunes):
        return None
    for_its_data = {"features": "auto", "features_fps": 0, "keep": "last"}
    return own.updated({**for_its_data, "bootstrap": False, "frozen": False, **keys}, "--set")


def _named(name: str, settings: Sequence[str]) -> list[RecipeChoice]:
    today = RecipeChoice(name, load_recipe(name, settings))
    return [today, *_as_in_0_1(name, settings)]


def _defaults(settings: Sequence[str]) -> list[RecipeChoice]:
    """The default that suits the machine, unless the settings only suit the other one."""
    implied = _implied_by(parse_settings(settings))
    if implied in ("features", "timm", "best_cpu"):
        return [
            RecipeChoice(implied, load_recipe(implied, settings), FOR_THE_SETTINGS.format(implied))
        ]
    has_gpus = not is_cpu_only() and (has_cluster() or has_usable_gpu())
    usual, other = ("fast", "light") if has_gpus else ("light", "fast")
    recipes = {}
    for name in (usual, other):
        with suppress(InputError):
            recipe = load_recipe(name, settings)
            require_known(recipe, name)
            recipes[name] = recipe
    if other in recipes and (implied == other or usual not in recipes):
        choices = [RecipeChoice(other, recipes[other], FOR_THE_SETTINGS.format(other))]
    else:
        choices = [RecipeChoice(usual, load_recipe(usual, settings), "" if has_gpus else NO_GPU)]
        if other in recipes:
            note = RESUMED.format(other, usual)
            choices.append(RecipeChoice(other, recipes[other], note, only_to_finish=True))
    return choices + _as_in_0_1("fast", settings)


def _implied_by(keys: Mapping[str, Any]) -> str | None:
    """The default recipe for the network that `--set` names, or whose weights it names."""
    network = keys.get("network")
    init = keys.get("init", "random")
    if network is None and init != "random":
        network = recipe_of(init).network if is_model(init) else "3d"
    if network is None:
        return None
    return recipe_for_network(network)


def _as_in_0_1(name: str, settings: Sequence[str]) -> list[RecipeChoice]:
    try:
        recipe = load_recipe(name, settings, as_in_0_1=True)
    except InputError:
        return []
    return [RecipeChoice(name, recipe, KEPT_FROM_0_1, only_from_0_1=True)]


def _recipe_in(folder: str) -> Recipe | None:
    storage.require_reachable(folder)
    settings = read_settings(folder)
    if settings is None:
        return None
    return Recipe.from_stored(settings["recipe"], storage.join(folder, IDENTITY))
