"""The table of frame networks. The recipe key `network` names a row, or brings its own."""

from collections.abc import Sequence

from raygest.config import OWN_CLASS, TIMM, Recipe
from raygest.errors import InputError
from raygest.models.ensemble import ensemble_of
from raygest.models.motion import LightCnn, MotionResNet
from raygest.models.network import FrameNetwork
from raygest.models.resnet2d import ResNet2D
from raygest.models.resnet3d import ResNet3D
from raygest.models.scnn import SpatialCnn
from raygest.models.timm_backbone import TimmBackbone, require_timm_name
from raygest.own_code import import_class


class NoNetwork(FrameNetwork):
    """Stands in where all features come from files. It has no weights, and is never run."""

    cost = 0


NETWORKS: dict[str, type[FrameNetwork]] = {
    "light": LightCnn,
    "motion": MotionResNet,
    "3d": ResNet3D,
    "2d": ResNet2D,
    "scnn": SpatialCnn,
    "features": NoNetwork,
}


def network_type(recipe: Recipe) -> type[FrameNetwork]:
    """The class of a recipe's frame network. The user's own is imported."""
    if recipe.ensemble:
        return ensemble_of(*map(network_type, recipe.members()))
    if recipe.network in NETWORKS:
        return NETWORKS[recipe.network]
    if recipe.network.startswith(TIMM):
        return TimmBackbone
    return import_class(recipe.network, FrameNetwork)


def assembled(recipe: Recipe, members: Sequence[FrameNetwork]) -> FrameNetwork:
    """The frame network of a model, from one for each of the recipe's members."""
    if not recipe.ensemble:
        return members[0]
    return ensemble_of(*map(type, members))(recipe, members[0].gestures, members)


def require_network(recipe: Recipe, source: str) -> None:
    """Refuses a network that does not exist. `source` is what the error blames."""
    if recipe.network.startswith(TIMM):
        require_timm_name(recipe.network, source)
    elif OWN_CLASS.fullmatch(recipe.network):
        network_type(recipe)
    elif recipe.network not in NETWORKS:
        raise InputError(
            f"{source}: network is {recipe.network!r}, but should be one of {', '.join(NETWORKS)}, "
            "timm:NAME or package.module:Class"
        )
