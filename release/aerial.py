"""Trains the model that ships, `tf_sparseconv/scans/aerial.keras`. docs/aerial.md lists the data.

    python -m release.oldest_keras -m release.aerial DATA

`DATA` holds the folders `aerial` and `sites`. The oldest Keras writes a file that all can read.
"""

import argparse
import functools
from pathlib import Path

import numpy as np

import tf_sparseconv as sc
from tf_sparseconv.scans._inference.loading import SHIPPED

CLASSES = {"other": [1], "ground": [2], "vegetation": [5, 3, 4], "building": [6]}
STEPS = 750


def _without_class_1(path: Path) -> sc.io.Points:
    """Much of this site's ground is in class 1, which must not be learnt as "other"."""
    points = sc.io.read_points(path)
    codes = points.attributes["classification"]
    points.attributes["classification"] = np.where(codes == 1, 0, codes)
    return points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--output", type=Path, default=SHIPPED["aerial"])
    options = parser.parse_args()
    sites = options.data / "sites"
    scans = [
        options.data / "aerial",
        *sorted(sites.glob("village_*.laz")),
        sites / "steep_forest.laz",
        _without_class_1(sites / "st_barth.laz"),
    ]
    log = functools.partial(print, flush=True)
    sc.scans.train(scans, CLASSES, 0.5, STEPS, output=options.output, log=log)


if __name__ == "__main__":
    main()
