"""Recipes as users give them: a shipped one's name or a TOML file, and `KEY=VALUE` settings."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raygest import storage
from raygest.config.later_keys import LATER_KEYS, SHIPPED_IN_0_1, with_later_keys
from raygest.config.recipe import OWN_CLASS, TIMM, Recipe
from raygest.errors import InputError

SHIPPED = Path(__file__).parents[1] / "recipes"


def recipe_names() -> list[str]:
    """The names of the shipped recipes."""
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def recipe_for_network(network: str) -> str:
    """The shipped recipe that suits a network."""
    if network.startswith(TIMM):
        return "timm"
    if network == "motion":
        return "best_cpu"
    if network == "light" or OWN_CLASS.fullmatch(network):
        return "light"
    return "features" if network == "features" else "fast"


def load_recipe(name: str, settings: Sequence[str] = (), *, as_in_0_1: bool = False) -> Recipe:
    """A shipped recipe or a TOML file, with `KEY=VALUE` settings applied.

    `as_in_0_1` gives what the same name and settings meant in release 0.1.0.
    """
    is_shipped = name in recipe_names()
    location = str(SHIPPED / f"{name}.toml") if is_shipped else storage.absolute(name)
    if not storage.is_file(location):
        raise InputError(
            f"{name}: neither a file nor one of the recipes {', '.join(recipe_names())}"
        )
    keys = read_toml(location)
    is_search_winner = bool(keys.get("chosen_on"))  # It lists all keys that its release had.
    if as_in_0_1 and is_shipped:
        keys |= LATER_KEYS | SHIPPED_IN_0_1.get(name, {})
    elif as_in_0_1 or is_search_winner:
        keys = with_later_keys(keys)
    source = f"{name} with --set" if settings else name
    return Recipe().updated(keys | parse_settings(settings), source)


def read_toml(location: str) -> dict[str, Any]:
    """The content of a TOML file."""
    try:
        return tomllib.loads(storage.read_text(location, limit=1 << 20))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{location}: not valid TOML: {error}") from None


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    """The keys and the values of `KEY=VALUE` settings. A list is written with commas."""
    keys: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"--set {setting}: expected KEY=VALUE")
        takes_list = isinstance(getattr(Recipe(), key, None), tuple)
        if takes_list:
            items = text.strip("[]").split(",")
            keys[key] = [item.strip("\"' ") for item in items if item.strip()]
        else:
            keys[key] = text.strip("\"'")
    return keys
