"""Run by test_instruction_sets.py, in a process where each session has a thread pool of its own."""

import os

import numpy as np
import pytest
import tensorflow as tf
from helpers import TOLERANCE, as_float64, assert_close, random_voxels
from oracle import by_pairs

import tf_sparseconv as sc
from tf_sparseconv._primitives.rowwise import gelu, layer_norm


def on_threads(function, ranks):
    """Gives run(threads, voxels, *arrays): the output, and the gradients of all but the last array,
    which is the output's gradient."""
    v1, graph = tf.compat.v1, tf.Graph()
    with graph.as_default():
        voxels = v1.placeholder(tf.int32, [None, 4])
        x, *others, upstream = arrays = [v1.placeholder(tf.float32, [None] * n) for n in ranks]
        y = function(sc.SparseTensor(x, voxels), *others).features
        results = [y, *tf.gradients(y, [x, *others], upstream)]
    sessions = {}
    for threads in (1, 4):
        before = len(os.listdir("/proc/self/task"))
        config = v1.ConfigProto(intra_op_parallelism_threads=threads)
        sessions[threads] = v1.Session(graph=graph, config=config)
    assert len(os.listdir("/proc/self/task")) >= before + 4

    def run(threads, *values):
        return sessions[threads].run(results, dict(zip([voxels, *arrays], values, strict=True)))

    return run


@pytest.fixture(scope="module")
def convolve():
    return on_threads(lambda x, kernel: sc.nn.conv(x, kernel, sc.offsets.cube(3, 3)), (2, 3, 2))


def random_case(rng, count, side, widths):
    voxels = random_voxels(rng, count, side=side)
    shapes = (len(voxels), widths[0]), (27, *widths), (len(voxels), widths[1])
    return voxels, *(rng.normal(size=shape).astype(np.float32) for shape in shapes)


def check(convolve, voxels, *arrays):
    one, four = (convolve(threads, voxels, *arrays) for threads in (1, 4))
    expected = by_pairs(voxels, *map(as_float64, arrays))
    for serial, parallel, wanted in zip(one, four, expected, strict=True):
        assert_close(serial, wanted, TOLERANCE["float32"])
        assert serial.tobytes() == parallel.tobytes()
    return one


@pytest.mark.parametrize("widths", [(1, 1), (7, 13), (33, 65), (4, 32), (96, 48), (130, 24)])
def test_dense_features(rng, convolve, widths):
    check(convolve, *random_case(rng, 12000 if widths == (7, 13) else 1500, 30, widths))


# The threads decide how a small cloud is tiled, and the tiles whether its filter is packed.
@pytest.mark.parametrize(
    ("count", "widths"),
    [
        (9000, (32, 64)),
        (5000, (32, 64)),
        (700, (70, 93)),
        (700, (96, 96)),
        (700, (100, 256)),
        (700, (129, 260)),
    ],
)
def test_features_that_are_mostly_zero(rng, convolve, count, widths):
    voxels, x, kernel, gradient = random_case(rng, count, 16 if count < 1000 else 30, widths)
    x[:, 1:] = np.maximum(x[:, 1:] - 0.8, 0)  # a tiny first term could tip the next one's rounding
    y, _, _ = check(convolve, voxels, x, kernel, gradient)
    # These are too small to change a sum, but are not skipped.
    tiny = np.where(x == 0, np.float32(1e-30), x)
    assert y.tobytes() == convolve(1, voxels, tiny, kernel, gradient)[0].tobytes()

    x[:, 3] = 0
    kernel[13, 3, 5] = gradient[0, 7] = np.inf
    y, _, dw = convolve(1, voxels, x, kernel, gradient)
    assert np.isnan(y[:, 5]).all()
    assert np.isnan(dw[13, 3, 7])


@pytest.mark.parametrize("patch_size", [20, 1600])
def test_attention_and_the_steps_around_it(rng, patch_size):
    def block(x, gamma, beta):
        qkv = x.with_features(gelu(layer_norm(x.features, gamma, beta, 1e-5)))
        return sc.nn.serialized_attention(qkv, 2, patch_size, "hilbert")

    run, voxels = on_threads(block, (2, 1, 1, 2)), random_voxels(rng, 5000, side=30)
    arrays = [rng.normal(size=shape) for shape in [(len(voxels), 60), 60, 60, (len(voxels), 20)]]
    for serial, parallel in zip(run(1, voxels, *arrays), run(4, voxels, *arrays), strict=True):
        assert serial.any() and serial.tobytes() == parallel.tobytes()


def test_search_and_continuous_convolution(rng):
    def block(x, positions, filters):
        index, splits, distances = sc.ops.fixed_radius_search(
            positions, positions, 0.1, return_distances=True
        )
        arguments = filters, positions, 0.2, None, positions, x.features, None
        return x.with_features(sc.ops.continuous_conv(*arguments, index, distances, splits))

    run, voxels = on_threads(block, (2, 2, 5, 2)), random_voxels(rng, 5000, side=30)
    shapes = (len(voxels), 9), (len(voxels), 3), (3, 3, 3, 9, 20), (len(voxels), 20)
    arrays = [rng.random(shape) for shape in shapes]
    for serial, parallel in zip(run(1, voxels, *arrays), run(4, voxels, *arrays), strict=True):
        assert serial.any() and serial.tobytes() == parallel.tobytes()
