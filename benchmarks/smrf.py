"""The ground as PDAL's `filters.smrf` finds it with its default settings. It needs `pdal`."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import laspy
import numpy as np


def smrf_ground(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Whether each point is ground. Positions are in metres."""
    bare = laspy.create(point_format=6)
    bare.header.scales = np.full(3, 0.001)
    bare.x, bare.y, bare.z = (columns[axis] - columns[axis].min() for axis in "xyz")
    for name in ("return_number", "number_of_returns"):  # SMRF refuses zeros
        bare[name] = np.maximum(columns.get(name, np.zeros(len(bare), int)), 1)
    with tempfile.TemporaryDirectory() as folder:
        bare.write(source := Path(folder, "in.las"))
        target = Path(folder, "out.las")
        subprocess.run(
            ["pdal", "translate", source, target, "smrf"], check=True, capture_output=True
        )
        return np.array(laspy.read(target).classification) == 2
