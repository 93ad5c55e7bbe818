"""Settings that the CPU gives a path of their own: narrow groups, large windows, many look-ups."""

import numpy as np
import oracle
import pytest
import tensorflow as tf
from helpers import TOLERANCE, as_float64, assert_close, random_tensor, random_voxels

import tf_sparseconv as sc

CUBE = sc.offsets.cube(3, 3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("groups", "depth", "columns"),
    [(32, 2, 2), (7, 3, 2), (12, 1, 3), (12, 5, 1), (2, 8, 8), (1, 1, 1), (3, 1, 1)],
)
def test_narrow_groups_in_both_float_types(rng, dtype, groups, depth, columns):
    x = random_tensor(rng, groups * depth, dtype, count=150)
    kernel = tf.constant(rng.normal(size=(27, depth, groups * columns)), dtype)
    with tf.GradientTape() as tape:
        tape.watch([x.features, kernel])
        y = sc.nn.conv(x, kernel, CUBE, groups=groups).features
    upstream = tf.constant(rng.normal(size=y.shape), dtype)
    dx, dw = tape.gradient(y, [x.features, kernel], upstream)

    full = oracle.ungrouped(as_float64(kernel), groups)
    wanted = oracle.by_pairs(x.C.numpy(), as_float64(x.features), full, as_float64(upstream))
    assert_close(y, wanted[0], TOLERANCE[dtype])
    assert_close(dx, wanted[1], TOLERANCE[dtype])
    assert_close(
        oracle.ungrouped(as_float64(dw), groups), wanted[2] * (full != 0), TOLERANCE[dtype]
    )


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_value_that_is_not_finite_stays_in_its_group(rng, bad):
    x, kernel = random_tensor(rng, 16, "float32"), tf.constant(rng.random((27, 2, 16), np.float32))

    def results(features):
        with tf.GradientTape() as tape:
            tape.watch([features, kernel])
            y = sc.nn.conv(x.with_features(features), kernel, CUBE, groups=8).features
        return [y, *tape.gradient(y, [features, kernel], y)]

    spoilt = tf.tensor_scatter_nd_update(x.features, [[5, 0]], [bad])
    for actual, clean in zip(results(spoilt), results(x.features), strict=True):
        assert not np.isfinite(actual[..., :2]).all()
        assert_close(actual[..., 2:], clean[..., 2:], TOLERANCE["float32"])


def pairs_by_brute_force(inputs, outputs, offsets):
    """Rows of (output, element, input), in that order."""
    element_of = {(0, *offset): k for k, offset in enumerate(offsets.tolist())}
    gaps = inputs[np.newaxis].astype(np.int64) - outputs[:, np.newaxis]
    near = np.argwhere(np.abs(gaps).max(axis=2) <= np.abs(offsets).max())
    found = ((o, element_of.get(tuple(gaps[o, i].tolist())), i) for o, i in near.tolist())
    return sorted(pair for pair in found if pair[1] is not None)


WINDOWS = {
    "as large as its stride": (sc.offsets.cube(16, 3, 16), 16),
    "overlapping": (sc.offsets.cube(9, 3, 4), 4),
    "symmetric": (sc.offsets.cube(11, 3), 1),
    "even": (sc.offsets.cube(8, 3), 1),
    "dilated": (sc.offsets.cube(7, 3, dilation=2), 1),
    "descending": (sc.offsets.cube(8, 3, 8)[::-1], 8),
    "with the first offset last": (np.roll(sc.offsets.cube(8, 3, 8), -1, axis=0), 8),
}


@pytest.mark.parametrize("outlier", [0, 2**30 - 2**10], ids=["short keys", "long keys"])
@pytest.mark.parametrize("name", WINDOWS)
def test_large_windows(rng, name, outlier):
    (offsets, stride), voxels = WINDOWS[name], random_voxels(rng, 700, side=20)
    voxels = np.concatenate([voxels, np.int32([[1, *[50 + outlier] * 3]])])
    x = sc.SparseTensor(rng.normal(size=(len(voxels), 1)), voxels)
    expected = pairs_by_brute_force(voxels, x.manager.coordinates(stride).numpy(), offsets)

    lists = x.manager.kernel_map(offsets, 1, stride)
    outputs = tf.ragged.row_splits_to_segment_ids(lists.neighbors_row_splits)
    found = np.column_stack([outputs, lists.neighbors_kernel_index, lists.neighbors_index])
    np.testing.assert_array_equal(found, expected)

    # The input's gradient runs over the reverse plan.
    kernel, (o, k, i) = rng.normal(size=(len(offsets), 1, 1)), found.T
    with tf.GradientTape() as tape:
        tape.watch(x.features)
        y = sc.nn.conv(x, kernel, offsets, stride).features
    wanted = np.bincount(i, kernel[k, 0, 0] * y.numpy()[o, 0], len(voxels))
    assert_close(tape.gradient(y, x.features, y)[:, 0], wanted)


@pytest.mark.parametrize("count", [1, 2, 700])
@pytest.mark.parametrize("queries", [3, 1001])
def test_finding_few_and_many_voxels(rng, count, queries):
    voxels = random_voxels(rng, count, side=10, stride=2)
    asked = np.column_stack([rng.integers(0, 3, queries), rng.integers(-13, 13, (queries, 3))])
    asked[::2] = voxels[rng.integers(len(voxels), size=len(asked[::2]))]
    row = {voxel: i for i, voxel in enumerate(map(tuple, voxels.tolist()))}
    found = sc.CoordinateManager(voxels, tensor_stride=2).find(asked, 2)
    assert found.numpy().tolist() == [row.get(voxel, -1) for voxel in map(tuple, asked.tolist())]
