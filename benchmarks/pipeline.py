"""Times the input pipeline of examples/semantickitti.py, and batches of many clouds."""

import argparse
import itertools
import runpy
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_sparseconv as sc

from .report import print_table

ROOT = Path(__file__).resolve().parents[1]
SCAN = ROOT.parent / "shared/data/scans/semantickitti_00_000000.bin"
BATCH_SIZE, BATCHES, ROUNDS = 4, 50, 5
CLOUDS, VOXELS = 2048, 1000


def _seconds(elements: Iterator[object]) -> tuple[float, float]:
    """On the clock, and of all cores together."""
    start, used = time.perf_counter(), time.process_time()
    for _ in elements:
        pass
    return time.perf_counter() - start, time.process_time() - used


def _scans(scan: Path) -> None:
    example = runpy.run_path(str(ROOT / "examples/semantickitti.py"))
    batches = example["training_batches"]([str(scan)], BATCH_SIZE)
    # One iterator is drained without a pause, so no round finds a stock of finished batches.
    stream = iter(batches)
    rounds = [_seconds(itertools.islice(stream, BATCHES)) for _ in range(1 + ROUNDS)]
    each = np.array(rounds[1:]) / (BATCHES * BATCH_SIZE)  # the first also builds the graphs
    rows = [[f"{1 / wall:.0f}", f"{used * 1e3:.1f}"] for wall, used in each]
    print_table(["scans a second, from the file to batches", "CPU ms for each"], rows)


def _batching() -> None:
    cloud = {"coordinates": tf.ones([VOXELS, 3], tf.int32), "features": tf.ones([VOXELS, 4])}
    clouds = tf.data.Dataset.from_tensors(cloud).repeat(CLOUDS)
    batched = {size: sc.data.batch(clouds, size) for size in (8, 64, 512)}
    turns = [[_seconds(iter(x))[0] for x in batched.values()] for _ in range(ROUNDS)]
    times = dict(zip(batched, np.min(turns, axis=0), strict=True))
    rows = [[str(size), f"{x * 1e3:.0f}", f"{x / times[8]:.2f}"] for size, x in times.items()]
    print_table(["batch size", f"ms for {CLOUDS} clouds", "as a multiple of the first"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pipeline", description=__doc__)
    parser.add_argument("--scan", type=Path, default=SCAN, help="a .bin file that has labels")
    _scans(parser.parse_args().scan)
    _batching()
