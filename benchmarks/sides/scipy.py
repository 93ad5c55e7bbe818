"""SciPy's k-d tree, built and queried in the fastest way that it has."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy.spatial import cKDTree

from ..inputs import NEAREST, RADIUS, Inputs

VERSION = scipy.__version__


def setup(name: str, inputs: Inputs) -> Callable[[], list[Any]] | None:
    points = np.float64(inputs.points)

    def tree() -> cKDTree:
        return cKDTree(points, balanced_tree=False, compact_nodes=False)

    if name == "points radius":  # each pair once, in no order, and without a point's own
        return lambda: [2 * len(tree().query_pairs(RADIUS, output_type="ndarray")) + len(points)]
    if name == "points nearest":
        return lambda: [tree().query(points, NEAREST, workers=-1)[0][:, -1] ** 2]
    return None
