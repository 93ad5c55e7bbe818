"""From points to batches of voxels: `quantize` and `collate` in NumPy, the rest in `tf.data`."""

from ._augment import augment, crop
from ._batch import batch
from ._collate import collate
from ._kitti import read_kitti
from ._label_maps import SEMANTIC_KITTI_CLASSES
from ._mix import mix
from ._paste import paste_objects
from ._prebuild import prebuild_maps
from ._quantize import Quantized, quantize
from ._read_clouds import read_clouds
from ._voxelize import voxelize

__all__ = [
    "SEMANTIC_KITTI_CLASSES",
    "Quantized",
    "augment",
    "batch",
    "collate",
    "crop",
    "mix",
    "paste_objects",
    "prebuild_maps",
    "quantize",
    "read_clouds",
    "read_kitti",
    "voxelize",
]
