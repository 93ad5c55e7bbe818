"""Ready-made networks, and the blocks that they are made of."""

from ._blocks import BottleneckBlock, ConvBlock, ResidualBlock
from ._centerpoint import CenterPoint
from ._minkunet import MinkUNet
from ._ptv3 import PointTransformerV3
from ._recompute import Recompute
from ._resnet import ResNet
from ._second import SECOND
from ._spvcnn import SPVCNN
from ._transformer import TransformerBlock

__all__ = [
    "SECOND",
    "SPVCNN",
    "BottleneckBlock",
    "CenterPoint",
    "ConvBlock",
    "MinkUNet",
    "PointTransformerV3",
    "Recompute",
    "ResNet",
    "ResidualBlock",
    "TransformerBlock",
]
