"""The table of frame networks. The recipe key `network` names a row."""

from raygest.config import Recipe
from raygest.models.light import LightCnn
from raygest.models.network import FrameNetwork
from raygest.models.resnet2d import ResNet2D
from raygest.models.resnet3d import ResNet3D
from raygest.models.scnn import SpatialCnn

NETWORKS: dict[str, type[FrameNetwork]] = {
    "light": LightCnn,
    "3d": ResNet3D,
    "2d": ResNet2D,
    "scnn": SpatialCnn,
}


def network_type(recipe: Recipe) -> type[FrameNetwork]:
    """The class of a recipe's frame network."""
    return NETWORKS[recipe.network]
