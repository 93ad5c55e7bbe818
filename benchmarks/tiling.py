"""Peak memory and time of `predict` and `train`, and how far tiling changes the classes.

    python -m benchmarks.tiling [--points 30000000] [--tile-points 1000000] [--model MODEL]

At the default size this needs 3 GB of temporary disk space. `--model` skips the training, and
predicts with that model, such as `aerial`.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .report import print_table

_SIDE = 100  # metres, of one generated scene
_SCENE_POINTS = 120_000
_UNTILED = 10**9


def _generate(path: Path, points: int) -> None:
    """Scenes side by side in a square, written one at a time."""
    import laspy

    from tf_sparseconv.cli._scene import generate_scene

    header = laspy.LasHeader(point_format=6, version="1.4")
    across = math.ceil(math.sqrt(points / _SCENE_POINTS))
    with laspy.open(path, "w", header=header) as writer:
        for index, start in enumerate(range(0, points, _SCENE_POINTS)):
            scene, count = generate_scene(index, _SIDE), min(_SCENE_POINTS, points - start)
            corner = _SIDE * np.array([*divmod(index, across), 0])
            records = laspy.ScaleAwarePointRecord.zeros(count, header=header)
            records.x, records.y, records.z = (scene.positions[:count] + corner).T
            for name, values in scene.attributes.items():
                records[name] = values[:count]
            writer.write_points(records)


def _classes(path: Path) -> Iterator[np.ndarray]:
    import laspy

    with laspy.open(path) as reader:
        yield from (np.array(each.classification) for each in reader.chunk_iterator(10**6))


def _agreement(first: Path, second: Path) -> float:
    counts = [
        ((a == b).sum(), len(a)) for a, b in zip(_classes(first), _classes(second), strict=True)
    ]
    same, total = np.sum(counts, axis=0)
    return same / total


def _python(*arguments: object) -> tuple[float, float]:
    """A fresh process's peak resident bytes, and its seconds of processor time."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"Failed with status {process.returncode}: {' '.join(map(str, arguments))}")
    return usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime


def _command(*arguments: object) -> tuple[float, float]:
    return _python("-m", "_tf_sparseconv_command", *arguments)


def _scan(folder: Path, points: int) -> Path:
    """Made in another process, because a child's peak memory starts from its parent's."""
    if not (path := folder / f"{points}.laz").exists():
        _python("-c", f"from {__spec__.name} import _generate; _generate({str(path)!r}, {points})")
    return path


def _train(source: Path, model: Path) -> tuple[float, float]:
    classes = "--classes", "ground=2", "vegetation=5", "building=6"
    settings = "--voxel-size", 0.5, "--steps", 80, "--output", model
    return _command("train", source, *classes, *settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=30_000_000)
    parser.add_argument("--tile-points", type=int, default=1_000_000)
    parser.add_argument("--model")
    options = parser.parse_args()
    tile, small = options.tile_points, 3 * options.tile_points
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        model = options.model or folder / "model.keras"
        for points in () if options.model else (options.points, small):
            peak, seconds = _train(_scan(folder, points), model)
            rows.append(["train", f"{points:,}", "", f"{peak / 1e9:.2f}", f"{seconds:.0f}", ""])
        for points, most in (
            (small, _UNTILED),
            (small, tile // 4),
            (small, tile),
            (options.points, tile),
        ):
            source, output = _scan(folder, points), folder / f"{points}-{most}.laz"
            peak, seconds = _command("predict", model, source, output, "--tile-points", most)
            untiled = folder / f"{points}-{_UNTILED}.laz"
            compared = untiled.exists() and untiled != output
            agreement = f"{_agreement(untiled, output):.3%}" if compared else ""
            sizes = f"{points:,}", f"{most:,}" if most < _UNTILED else "untiled"
            rows.append(["predict", *sizes, f"{peak / 1e9:.2f}", f"{seconds:.0f}", agreement])
    print_table(["command", "points", "tile points", "peak GB", "CPU seconds", "as untiled"], rows)


if __name__ == "__main__":
    main()
