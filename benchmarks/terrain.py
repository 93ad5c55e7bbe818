"""How well a classifier finds the ground on hard terrain, beside PDAL's SMRF.

    python -m benchmarks.terrain MODEL DATA [--choosing]

With `--choosing`, it uses the scenes and tiles that are set aside for choosing settings, in place
of those that the manual reports. `release/aerial/split.py` lists both.
"""

import argparse
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import laspy
import numpy as np

import tf_sparseconv as sc
from release.aerial import scenes, split

from .report import print_table
from .smrf import smrf_ground

Columns = dict[str, np.ndarray]
Row = list[str]
_NAMES = "x", "y", "z", "intensity", "return_number", "number_of_returns", "classification"
_GROUND, _BUILDING, _NOISE, _SCORED = 2, 6, (7, 18), (1, 2, 3, 4, 5, 6)


def _read(path: Path) -> Columns:
    las = laspy.read(path)
    return {name: np.array(las[name]) for name in _NAMES}


def _rows(scan: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in scan.items()}


def _codes(model: sc.scans.Classifier, scan: Columns) -> np.ndarray:
    return model.predict({name: scan[name] for name in scan if name != "classification"}).codes


def _ground_iou(scan: Columns, codes: np.ndarray) -> float:
    truth, said = scan["classification"] == _GROUND, codes == _GROUND
    return np.sum(truth & said) / np.sum((truth | said) & np.isin(scan["classification"], _SCORED))


def thinned_scans(model: sc.scans.Classifier, seed: int, tiles: list[Path]) -> Iterator[Row]:
    """The share of points that are wrongly taken for ground, or wrongly not, by positions alone."""
    sets = {
        "Generated, 0.1 to 1.6 points/m²": [
            scenes.generate(scenes.SPARSE, (), seed, n) for n in range(60)
        ],
        "Generated, 8 to 100 points/m²": [
            scenes.generate(scenes.DENSE, (), seed, n) for n in range(20)
        ],
    }
    for path in tiles:
        scan, rng = _read(path), np.random.default_rng(0)
        scan = _rows(scan, np.isin(scan["classification"], _SCORED))
        count, area = len(scan["x"]), np.ptp(scan["x"]) * np.ptp(scan["y"])
        for density in (1, 0.2):
            rows = [rng.choice(count, int(area * density), replace=False) for _ in range(5)]
            sets[f"{path.name}, {density} points/m²"] = [_rows(scan, each) for each in rows]
    for title, scans in sets.items():
        errors = []
        for scan in scans:
            truth, bare = scan["classification"] == _GROUND, {axis: scan[axis] for axis in "xyz"}
            said = _codes(model, bare) == _GROUND, smrf_ground(bare)
            errors.append([np.mean(each != truth) for each in said])
        yield [title, *(f"{x:.1%}" for f in (np.mean, np.median) for x in f(errors, axis=0))]


def disturbed_town(model: sc.scans.Classifier, town: Columns) -> Iterator[Row]:
    rng, count, z = np.random.default_rng(0), len(town["x"]), town["z"]
    plain = _codes(model, town)
    yield ["Undisturbed", f"ground IoU {_ground_iou(town, plain):.3f}"]
    for title, lift in (
        ("Every second point 20 cm higher", np.arange(count) % 2 * 0.2),
        ("8 cm of noise in z", rng.normal(0, 0.08, count)),
    ):
        yield [title, f"ground IoU {_ground_iou(town, _codes(model, town | {'z': z + lift})):.3f}"]
    level = np.median(z[town["classification"] == _GROUND])
    for title, heights in (
        ("1% more points 20 m below", np.full(count // 100, level - 20.5)),
        ("1% more points at -9999", np.full(count // 100, -9999.0)),
        ("5% more points in a cloud 150 m up", level + rng.normal(150, 3, count // 20)),
        ("100 birds", level + rng.uniform(40, 120, 100)),
    ):
        noise = _rows(town, rng.integers(count, size=len(heights))) | {"z": heights}
        codes = _codes(model, {name: np.append(town[name], noise[name]) for name in town})
        iou, changed = _ground_iou(town, codes[:count]), np.mean(codes[:count] != plain)
        found = np.isin(codes[count:], _NOISE).mean()
        yield [title, f"ground IoU {iou:.3f}; {changed:.2%} change; {found:.1%} of it is noise"]
    is_roof = town["x"] < town["x"].min() + 20
    floor = np.quantile(z[is_roof & (town["classification"] == _GROUND)], 0.9)
    yield [
        "A flat roof along the edge, 20 m wide and 6 m up",
        _roof(model, town, is_roof, floor + 6),
    ]
    yield ["Cut into four files", _seams(model, town, plain)]


def _roof(model: sc.scans.Classifier, scan: Columns, is_roof: np.ndarray, level: float) -> str:
    roof = {"z": level + np.random.default_rng(0).normal(0, 0.02, len(is_roof))}
    roof |= {name: 1 for name in ("return_number", "number_of_returns") if name in scan}
    codes = _codes(model, scan | {k: np.where(is_roof, v, scan[k]) for k, v in roof.items()})[
        is_roof
    ]
    return f"{np.mean(codes == _GROUND):.1%} is ground; {np.mean(codes == _BUILDING):.1%} building"


def _seams(model: sc.scans.Classifier, town: Columns, plain: np.ndarray) -> str:
    x, y = (town[axis] - (town[axis].min() + town[axis].max()) / 2 for axis in "xy")
    quarters, codes = (x > 0) * 2 + (y > 0), np.zeros_like(plain)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{quarter}.npy") for quarter in range(4)]
        for quarter, path in enumerate(paths):
            columns = [town[name][quarters == quarter] for name in _NAMES[:-1]]
            np.save(path, np.rec.fromarrays(columns, names=_NAMES[:-1]))
        for quarter, result in enumerate(model.predict_files(paths, Path(folder, "classified"))):
            codes[quarters == quarter] = np.load(result.output)["classification"]
    is_near = np.minimum(abs(x), abs(y)) < 3
    return f"{np.mean((codes != plain)[is_near]):.2%} change within 3 m of a seam"


def halls_and_a_cliff(model: sc.scans.Classifier, field: Columns) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for hall, side, density in ((80, 100, 10), (150, 220, 5), (150, 220, 0.5)):
        x, y = rng.uniform(-side / 2, side / 2, (2, int(side**2 * density)))
        square = {"x": x + 1000, "y": y + 1000, "z": rng.normal(0, 0.02, len(x))}
        title = f"A hall of {hall} m, 8 m high, on a bare square of {side} m, {density} points/m²"
        yield [title, _roof(model, square, np.maximum(abs(x), abs(y)) < hall / 2, 8)]
    x, y = (field[axis] - field[axis].mean() for axis in "xy")
    lift = 15 * np.clip((x + 8 * np.sin(y / 15)) / 3, 0, 1)
    codes = _codes(model, field | {"z": field["z"] + lift})[field["classification"] == _GROUND]
    shares = (
        f"{np.mean(codes == _GROUND):.1%} is ground; {np.mean(codes == _BUILDING):.1%} building"
    )
    yield ["Fields whose east is 15 m higher, beyond a winding face 3 m wide", shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--choosing", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", sc.scans.ScanWarning)
    model = sc.scans.load(options.model)
    if options.choosing:
        seed, tiles = split.CHOOSING_SEED, split.paths(options.data, split.CHOOSING)[:1] * 2
    else:
        seed, tiles = split.REPORTED_SEED, split.paths(options.data, split.REPORTED)[:2]
    heads = ["total error on", "mean", "SMRF's mean", "median", "SMRF's median"]
    print_table(heads, list(thinned_scans(model, seed, tiles)))
    town, field = map(_read, tiles)
    print_table(
        ["input", "result"], [*disturbed_town(model, town), *halls_and_a_cliff(model, field)]
    )


if __name__ == "__main__":
    main()
