"""The clouds, the clock and the options that the benchmarks share."""

import argparse
import io
import time
from pathlib import Path

import numpy as np

from benchmarks.inputs import Inputs

SCAN, VOXEL_SIZE = "semantickitti_00_000000.bin", 0.05


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("inputs", type=Path, help=f"a folder that may hold {SCAN} and wheels")
    parser.add_argument("--points", type=int, help="use only this many, in small patches")
    parser.add_argument("--rounds", type=int, default=30)
    return parser


def _generated_sweep(rng, count):
    """Rays of a rotating scanner, which end on the ground or on a wavy wall."""
    azimuth = rng.uniform(0, 2 * np.pi, count)
    slope = rng.choice(np.linspace(-0.45, 0.03, 64), count)
    reach = np.minimum(12 + 6 * np.sin(5 * azimuth), 1.7 / np.maximum(-slope, 1e-3))
    return reach[:, None] * np.column_stack([np.cos(azimuth), np.sin(azimuth), slope])


def load_points(options):
    """The cloud's name and its points."""
    if (scan := options.inputs / SCAN).exists():
        name, points = "the KITTI scan", np.fromfile(scan, np.float32).reshape(-1, 4)[:, :3]
    else:
        name, points = "a generated cloud", _generated_sweep(np.random.default_rng(0), 120_000)
    return name, _patches(points, options.points) if options.points else points


def _patches(points, count, size=6):
    """Far apart, so that every stride has enough rows for its statistics to be steady."""
    centers = points[:: len(points) * size // count]
    distances = np.linalg.norm(points - centers[:, None], axis=2)
    return points[np.argpartition(distances, size, axis=1)[:, :size].ravel()]


def rotated_batch(points, count):
    """The first item is not rotated. The peer needs coordinates that are not negative."""
    items = []
    for item in range(count):
        cos, sin = np.cos(item), np.sin(item)
        cells = np.floor(points @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]] / VOXEL_SIZE)
        cells = cells[np.sort(np.unique(cells, axis=0, return_index=True)[1])]
        cells -= cells.min(axis=0) // 16 * 16  # which keeps the cells of every stride
        items.append(np.column_stack([np.full(len(cells), item), cells]))
    return np.concatenate(items).astype(np.int32)


def seeded_inputs(voxels):
    file = io.BytesIO()
    np.savez(file, coordinates=voxels, positions=[], point_rows=[])
    file.seek(0)
    return Inputs(file)


def best_seconds(runs, rounds):
    """The sides take turns."""
    best = np.full(len(runs), np.inf)
    for _ in range(rounds):
        for i, run in enumerate(runs):
            start = time.perf_counter()
            run()
            best[i] = min(best[i], time.perf_counter() - start)
    return best
