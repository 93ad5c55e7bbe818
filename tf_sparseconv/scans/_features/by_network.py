"""The features that each kind of network takes."""

from collections.abc import Callable
from typing import Any

from .._networks import ScanClassifier, ScanPointClassifier
from .of_points import PointFeatures
from .of_voxels import VoxelFeatures
from .protocol import Features

FEATURES: dict[type, Callable[[Any], Features]] = {
    ScanPointClassifier: PointFeatures,
    ScanClassifier: VoxelFeatures,
}
