"""Unusual settings, each timed in turns with the usual one that it should keep up with."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import tf_sparseconv as sc

from . import report
from .every_layer import voxels_of

Run = Callable[[], Any]


def _convolution(voxels: np.ndarray, channels: int, filters: int, groups: int, back: bool) -> Run:
    """On a map that has been built."""
    x = sc.SparseTensor(tf.random.normal([len(voxels), channels], seed=0), voxels)
    layer = sc.layers.Conv3D(filters, 3, groups=groups, use_bias=False)

    @tf.function(autograph=False)
    def step(x: sc.SparseTensor) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x.features)
            y = layer(x).features
        return tape.gradient(y, [x.features, layer.kernel.value], y) if back else y

    return lambda: step(x)


def _pooling(voxels: np.ndarray, size: int, traced: bool) -> Run:
    """With the sets and the map."""
    layer = sc.layers.AveragePooling3D(size)

    def step(features: tf.Tensor, coordinates: tf.Tensor) -> tf.Tensor:
        return layer(sc.SparseTensor(features, coordinates)).features

    run = tf.function(step, autograph=False) if traced else step
    arguments = tf.ones([len(voxels), 16]), tf.constant(voxels)
    return lambda: run(*arguments)


def _eager_and_graph(voxels: np.ndarray) -> tuple[Run, Run]:
    model = sc.models.MinkUNet(4, 20, "14")
    features = tf.random.normal([len(voxels), 4], seed=0)
    batch = {"features": features, "coordinates": tf.constant(voxels)}
    graph = tf.function(lambda batch: model(batch), autograph=False)
    return lambda: model(batch), lambda: graph(batch)


def _pairs(scan: np.ndarray) -> dict[str, tuple[Run, Run]]:
    blob, pairs = voxels_of("blob", 32**3, 3), {}
    pairs["32 groups of 2 channels, forward and backward; no groups"] = (
        _convolution(blob, 64, 64, 32, True),
        _convolution(blob, 64, 64, 1, True),
    )
    for back, passes in enumerate(["forward", "forward and backward"]):
        pairs[f"1 channel to 1, {passes}; 1 to 16"] = (
            _convolution(scan, 1, 1, 1, bool(back)),
            _convolution(scan, 1, 16, 1, bool(back)),
        )
    for traced, mode in enumerate(["eagerly", "as a graph"]):
        pairs[f"Pooling of size 32, {mode}; size 2"] = (
            _pooling(scan, 32, bool(traced)),
            _pooling(scan, 2, bool(traced)),
        )
    pairs["MinkUNet14 on 500 voxels, eagerly; as a graph"] = _eager_and_graph(
        voxels_of("surface", 500, 3)
    )
    return pairs


def _seconds(run: Run) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def run(scan: np.ndarray, rounds: int) -> dict[str, list[float]]:
    """Each pair's best seconds."""
    tf.get_logger().setLevel("ERROR")  # it takes the cases for retraces of one function
    best = {
        name: np.min([[*map(_seconds, pair)] for _ in range(1 + 5 * rounds)], axis=0).tolist()
        for name, pair in _pairs(scan).items()
    }
    rows = [
        [name, *(f"{x:.2f}" for x in (a * 1e3, b * 1e3, a / b))] for name, (a, b) in best.items()
    ]
    report.print_table(["case; beside", "ms", "the other, ms", "ratio"], rows)
    return best
