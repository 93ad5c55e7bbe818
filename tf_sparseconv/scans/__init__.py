"""Classifying LiDAR scans: training, predicting, scoring and exporting, on files of any size."""

from ._classifier import Classifier, Prediction, load
from ._inference.dask_workers import local_workers
from ._inference.many_files import FilesFailed
from ._inference.one_file import FileResult
from ._scores import Scores
from ._training.train import train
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
