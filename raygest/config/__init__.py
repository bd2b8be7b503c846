"""Recipes, and how they are read."""

from raygest.config.later_keys import LATER_KEYS, with_later_keys, without_later_keys
from raygest.config.loading import (
    SHIPPED,
    load_recipe,
    parse_settings,
    read_toml,
    recipe_for_network,
    recipe_names,
)
from raygest.config.members import MEMBER_NETWORKS
from raygest.config.recipe import OWN_CLASS, TIMM, Recipe

__all__ = [
    "LATER_KEYS",
    "MEMBER_NETWORKS",
    "OWN_CLASS",
    "SHIPPED",
    "TIMM",
    "Recipe",
    "load_recipe",
    "parse_settings",
    "read_toml",
    "recipe_for_network",
    "recipe_names",
    "with_later_keys",
    "without_later_keys",
]
