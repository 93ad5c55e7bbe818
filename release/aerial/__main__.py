"""Trains `tf_sparseconv/scans/aerial.keras`, which docs/aerial.md describes.

    python -m release.oldest_keras -m release.aerial DATA

`DATA` holds the folders `aerial` and `sites`. The oldest Keras writes a file that all can read.
If the run is stopped, the same command goes on from where it was.
"""

import argparse
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import tf_sparseconv as sc
from tf_sparseconv._toolkit import writing
from tf_sparseconv.scans._features.of_points import USUAL_ATTRIBUTES
from tf_sparseconv.scans._features.with_overview import OverviewFeatures
from tf_sparseconv.scans._inference.engine import Engine
from tf_sparseconv.scans._inference.loading import SHIPPED
from tf_sparseconv.scans._networks import ScanOverviewClassifier
from tf_sparseconv.scans._training.loop import own_random_state

from ..environments import ROOT
from . import overview, scenes, split
from .sites import Site, read_site

CLASSES = {
    "other": [1],
    "ground": [2],
    "vegetation": [5, 3, 4],
    "building": [6],
    "low_noise": [7],
    "high_noise": [18],
}
_OVERVIEW_SCENES, _OVERVIEW_STEPS = 3200, 7000
_DETAIL_SCENES, _DETAIL_STEPS = 1500, 7000
_HALL_SCENES, _HALL_STEPS = 1000, 700
_log = functools.partial(print, flush=True)


def _scenes(
    kinds: Sequence[scenes.Kind], sites: Sequence[Site], seed: int, count: int
) -> Iterator[np.ndarray]:
    return (scenes.generate(kinds[n % len(kinds)], sites, seed, n) for n in range(count))


def _untrained(overview_weights: Path) -> sc.scans.Classifier:
    with own_random_state(0):
        model = ScanOverviewClassifier(
            overview.CUBE,
            voxel_size=0.5,
            features=[{"name": name} for name in OverviewFeatures.names_for(USUAL_ATTRIBUTES)],
            classes=[{"name": name, "codes": codes} for name, codes in CLASSES.items()],
            attributes=[{"name": name} for name in USUAL_ATTRIBUTES],
            unit="metre",
        )
    with np.load(overview_weights) as saved:
        model.overview.set_weights(list(saved.values()))
    return sc.scans.Classifier(Engine(model))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--output", type=Path, default=SHIPPED["aerial"])
    parser.add_argument("--work", type=Path, default=ROOT / "build/aerial", help="for checkpoints")
    parser.add_argument("--share", type=float, default=1, help="of the scenes and of the steps")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    sites = [read_site(split.paths(options.data, each)) for each in split.TRAINING]

    def part(count: int) -> int:
        return max(1, round(count * options.share))

    if not (weights := options.work / "overview.npz").exists():
        wide = _scenes(scenes.FOR_OVERVIEW, sites, split.OVERVIEW_SEED, part(_OVERVIEW_SCENES))
        checkpoint, steps = options.work / "overview.checkpoint", part(_OVERVIEW_STEPS)
        first = overview.fit([*map(overview.thinned, wide)], steps, checkpoint, _log)
        with writing(weights) as file:
            np.savez(file, *first.get_weights())
    if not (both := options.work / "aerial.keras").exists():
        close = _scenes(scenes.FOR_DETAIL, sites, split.DETAIL_SEED, part(_DETAIL_SCENES))
        start, steps = _untrained(weights), part(_DETAIL_STEPS)
        sc.scans.train([*close], steps=steps, start_from=start, unit="metre", output=both, log=_log)

    # The widest halls are too rare among the first scenes for the overview to be sure of them.
    classifier = sc.scans.load(both)
    halls = _scenes(scenes.FOR_HALLS, sites, split.HALLS_SEED, part(_HALL_SCENES))
    checkpoint, steps = options.work / "halls.checkpoint", part(_HALL_STEPS)
    first = classifier.model.overview
    last = overview.fit([*map(overview.thinned, halls)], steps, checkpoint, _log, first)
    first.set_weights(last.get_weights())
    classifier.save(options.output)


if __name__ == "__main__":
    main()
