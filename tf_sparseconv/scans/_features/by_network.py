"""The features that each kind of network takes."""

from typing import Any

from .._networks import ScanClassifier, ScanOverviewClassifier, ScanPointClassifier
from .of_points import PointFeatures
from .of_voxels import VoxelFeatures
from .with_overview import OverviewFeatures

FEATURES: dict[type, Any] = {
    ScanOverviewClassifier: OverviewFeatures,
    ScanPointClassifier: PointFeatures,
    ScanClassifier: VoxelFeatures,
}
