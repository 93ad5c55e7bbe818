"""Classifying LiDAR scans: training, predicting, scoring and exporting, on files of any size."""

from ._classifier import Classifier, Prediction, load
from ._cluster import local_workers
from ._copies import FileResult
from ._scores import Scores
from ._surveys import FilesFailed
from ._training import train
from ._warnings import ScanWarning

__all__ = [
    "Classifier",
    "FileResult",
    "FilesFailed",
    "Prediction",
    "ScanWarning",
    "Scores",
    "load",
    "local_workers",
    "train",
]
