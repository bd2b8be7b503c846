"""The table of frame networks. The recipe key `network` names a row, or brings its own."""

from raygest.config import OWN_CLASS, TIMM, Recipe
from raygest.errors import InputError
from raygest.models.light import LightCnn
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
    "3d": ResNet3D,
    "2d": ResNet2D,
    "scnn": SpatialCnn,
    "features": NoNetwork,
}


def network_type(recipe: Recipe) -> type[FrameNetwork]:
    """The class of a recipe's frame network. The user's own is imported."""
    if recipe.network in NETWORKS:
        return NETWORKS[recipe.network]
    if recipe.network.startswith(TIMM):
        return TimmBackbone
    return import_class(recipe.network, FrameNetwork)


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
