"""How well classifiers do on classified scans, and on those scans sloped, noisy or rescaled.

    python -m benchmarks.transfer MODEL... --files FILE... [--changes] [--smrf]

The scores are the means over the models, such as those of several seeds. `--smrf` adds the
ground's IoU by PDAL's `filters.smrf` with its default settings, for which `pdal` must be installed.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import laspy
import numpy as np

import tf_sparseconv as sc

from .report import print_table
from .smrf import smrf_ground

_GROUND, _NOISE = 2, 7
Change = Callable[[laspy.LasData], object]


def _columns(las: laspy.LasData) -> dict[str, np.ndarray]:
    names = "x", "y", "z", "intensity", "return_number", "number_of_returns", "classification"
    return {name: np.array(las[name]) for name in names}


def _sloped(gradient: float) -> Change:
    return lambda las: _columns(las) | {"z": las.z + gradient * (las.xyz[:, 0] - las.x.min())}


def _turned(gradient: float) -> Change:
    def change(las: laspy.LasData) -> dict[str, np.ndarray]:
        (x, _, z), angle = (las.xyz - las.xyz.min(axis=0)).T, np.arctan(gradient)
        cos, sin = np.cos(angle), np.sin(angle)
        return _columns(las) | {"x": cos * x - sin * z, "z": sin * x + cos * z}

    return change


def _noisy(share: float, depths: tuple[float, float]) -> Change:
    """The added points have the code 0, so they are seen by the network but not scored."""

    def change(las: laspy.LasData) -> dict[str, np.ndarray]:
        columns, rng = _columns(las), np.random.default_rng(0)
        ground = np.flatnonzero(columns["classification"] == _GROUND)
        rows = rng.choice(ground, round(share * len(las)))
        noise = {name: values[rows] for name, values in columns.items()}
        noise["z"] -= rng.uniform(*depths, len(rows))
        noise["classification"][:] = 0
        return {name: np.concatenate([columns[name], noise[name]]) for name in columns}

    return change


def _rescaled(factor: float) -> Change:
    return lambda las: _columns(las) | {"intensity": las.intensity * float(factor)}


_CHANGES: dict[str, Change] = {
    "on a 30% slope": _sloped(0.3),
    "on a 60% slope": _sloped(0.6),
    "turned to 30%, walls too": _turned(0.3),
    "turned to 60%, walls too": _turned(0.6),
    "0.015% of points 30 m below": _noisy(0.00015, (30, 30)),
    "1% of points 1 to 20 m below": _noisy(0.01, (1, 20)),
    "intensity x 16": _rescaled(16),
    "intensity all zero": _rescaled(0),
    "a quarter of the points": lambda las: {k: v[::4] for k, v in _columns(las).items()},
}


def _smrf_iou(files: list[Path], scored_codes: list[int]) -> float:
    """Noise that the file marks is ignored, as it is by the classifier. SMRF needs metres."""
    both = either = 0
    for path in files:
        las = laspy.read(path)
        truth, system = np.array(las.classification), las.header.parse_crs()
        metres = system.axis_info[0].unit_conversion_factor if system else 1.0
        scan = {name: values[truth != _NOISE] for name, values in _columns(las).items()}
        said = smrf_ground(scan | {axis: scan[axis] * metres for axis in "xyz"})
        truth = scan["classification"]
        is_ground, scored = truth == _GROUND, np.isin(truth, scored_codes)
        both, either = both + (said & is_ground).sum(), either + ((said | is_ground) & scored).sum()
    return both / either


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--files", nargs="+", type=Path, required=True, action="append")
    parser.add_argument("--changes", action="store_true", help="of the first --files, in metres")
    parser.add_argument("--smrf", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", sc.scans.ScanWarning)
    classifiers, rows = [*map(sc.scans.load, options.models)], []
    classes = classifiers[0].classes

    def score(title: str, scans: list, smrf: str = "") -> None:
        scores = [each.evaluate(scans) for each in classifiers]
        means = np.mean([[*x.iou.values(), x.mean_iou, x.accuracy] for x in scores], axis=0)
        each_model = " ".join(f"{each.mean_iou:.3f}" for each in scores)
        rows.append([title, *(f"{value:.3f}" for value in means), each_model, smrf])

    for files in options.files:
        codes = [code for each in classes.values() for code in each]
        score(files[0].name, files, f"{_smrf_iou(files, codes):.3f}" if options.smrf else "")
    for title, change in _CHANGES.items() if options.changes else ():
        score(title, [change(laspy.read(path)) for path in options.files[0]])
    print_table(["scans", *classes, "mean IoU", "accuracy", "by model", "SMRF's ground"], rows)


if __name__ == "__main__":
    main()
