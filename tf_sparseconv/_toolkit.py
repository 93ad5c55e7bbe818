"""What `scans` and `cli` may use of the library, besides its public names and `io._toolkit`.

None of it is promised to users.
"""

import tensorflow as tf

from ._arguments import integer
from ._atomic import hidden_folder, naming_full_disk, replacing, writing
from ._extras import require
from ._keras.private import adopt, sublayers
from ._library import BUILD
from ._native import instruction_set, instruction_sets
from ._printable import printable, printable_errors
from ._tensors import PointTensor, SparseTensor
from .data._augment import Augmentation
from .layers._base import register
from .layers._dense import Dense
from .models._base import Network
from .models._stages import Stages
from .models._unet import UNet

__all__ = [
    "BUILD",
    "Augmentation",
    "Dense",
    "Network",
    "Stages",
    "UNet",
    "adopt",
    "hidden_folder",
    "instruction_set",
    "instruction_sets",
    "integer",
    "naming_full_disk",
    "printable",
    "printable_errors",
    "register",
    "replacing",
    "require",
    "sublayers",
    "voxel_rows",
    "writing",
]


def voxel_rows(points: PointTensor, voxels: SparseTensor) -> tf.Tensor:
    """Each point's row in `voxels`, which must have a voxel for every point."""
    return points._voxel_map(voxels.manager, voxels.tensor_stride, linear=False).lists()[0]
