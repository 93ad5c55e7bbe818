"""Pooling, points and normalisation against the brute force."""

import keras
import numpy as np
import oracle
import pytest
import tensorflow as tf
from helpers import BAD_INPUT, TOLERANCE, as_float64, assert_close, random_tensor
from oracle import Cloud

import tf_sparseconv as sc


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("reduce", ["max", "mean", "sum"])
def test_pooling_in_all_float_types(rng, dtype, reduce):
    x = random_tensor(rng, 19, dtype, count=5000, side=16)  # each item is several pieces long
    small = random_tensor(rng, 19, dtype)
    assert_close(
        sc.nn.global_pool(x, reduce), oracle.global_pool(Cloud.of(x), reduce, 2), TOLERANCE[dtype]
    )
    for offsets in (sc.offsets.cube(3, 3), [[1, 1, 1]]):  # the second leaves windows empty
        expected = oracle.pool(Cloud.of(small), offsets, 2, reduce)
        assert_close(
            sc.nn.pool(small, offsets, 2, reduce=reduce), expected.features, TOLERANCE[dtype]
        )


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_max_gradient_in_all_float_types(rng, dtype):
    """Small integers tie often, and an offset given twice must not count twice."""
    values = rng.integers(0, 3, (50, 19))
    x = sc.SparseTensor(tf.cast(values, dtype), [[0, i] for i in range(50)])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = sc.nn.pool(x, [[0], [1], [1]], 2).features
    second_wins = values[1::2] > values[::2]
    expected = np.stack([~second_wins, second_wins], axis=1).reshape(50, 19)
    np.testing.assert_array_equal(as_float64(tape.gradient(y, x)), expected)


def test_max_keeps_nan():
    for rows in (3, 3000):
        for place in (0, 1, rows - 1):
            features = np.where(np.arange(rows) == place, np.nan, 1.0)[:, None]
            x = sc.SparseTensor(features, [[0, i] for i in range(rows)])
            assert np.isnan(sc.nn.global_pool(x, "max")[0, 0])


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("rank", "stride"), [(1, 1), (2, 3), (3, 1), (3, 2), (7, 2)])
def test_points_in_all_float_types(rng, dtype, rank, stride):
    size = rng.uniform(0.5, 1, rank)
    positions, items = rng.normal(size=(40, rank)) * 3 / rank, rng.integers(0, 2, 40)
    features = tf.cast(rng.normal(size=(40, 9)), dtype)
    points = sc.PointTensor(features, positions, batch_index=items, voxel_size=size)
    cells = np.floor(positions / size).astype(int) // stride * stride
    homes = list(map(tuple, np.column_stack([items, cells]).tolist()))
    voxels = list(dict.fromkeys(homes)) if stride == 1 else sorted(set(homes))
    values, tolerance = as_float64(features), TOLERANCE[dtype]

    for how in ("mean", "sum", "max", "first"):
        x = points.voxelize(how, stride)
        np.testing.assert_array_equal(x.coordinates, voxels)
        groups = [[v for v, home in zip(values, homes, strict=True) if home == u] for u in voxels]
        assert_close(x, [oracle.reduced(rows, how, 9) for rows in groups], tolerance)

    kept = sc.nn.prune(x, np.arange(len(voxels)) % 3 > 0)
    cloud = Cloud.of(kept)
    assert_close(points.voxelize("first", target=kept), cloud.features, 0)
    assert_close(points.devoxelize(kept), [cloud.rows.get(h, np.zeros(9)) for h in homes], 0)
    for normalize in (False, True):
        result = points.devoxelize(kept, "linear", normalize)
        assert result.dtype == dtype
        assert_close(
            result, oracle.interpolate(cloud, items, positions / size, normalize), tolerance
        )

    sums = {}
    for item, position, row in zip(items, positions / size, values, strict=True):
        for voxel, weight in oracle.corners(item, position, np.ones(rank)):
            sums[voxel] = sums.get(voxel, 0) + weight * row
    np.testing.assert_array_equal(points.splat().coordinates, sorted(sums))
    assert_close(points.splat(), [sums[voxel] for voxel in sorted(sums)], tolerance)


def test_points_build_their_maps_and_weights_once(rng, on_cpu):
    points = sc.PointTensor(*rng.normal(size=(2, 40, 3)))
    x, copy = points.voxelize(tensor_stride=2), points * 2
    assert copy.voxelize().manager is x.manager
    for built in (
        lambda p: p._weights(x.tensor_stride, x.dtype),
        lambda p: p._voxel_map(x.manager, x.tensor_stride, True).lists()[0],
    ):
        assert np.shares_memory(*(np.asarray(memoryview(built(p))) for p in (points, copy)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"positions": [[0.0], [1e12]]}, "positions: row 1 .* outside int32"),
        ({"positions": np.zeros((2, 1), np.float16)}, "positions: expected float32 or float64"),
        ({"positions": np.zeros((2, 8))}, "positions: expected 1 to 7 columns"),
        ({"positions": np.zeros((3, 1))}, "features: has 2 rows"),
        ({"batch_index": [0, -1]}, r"batch_index\[1\]: is -1"),
        ({"batch_index": [0]}, "batch_index: has 1 entries"),
        ({"voxel_size": 0}, "voxel_size: must be positive"),
        ({"voxel_size": (1, 1)}, "voxel_size: expected one value or 1"),
    ],
)
def test_bad_points(changes, message):
    with pytest.raises(BAD_INPUT, match=message):
        sc.PointTensor(**{"features": np.ones((2, 1)), "positions": np.zeros((2, 1)), **changes})


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("activation", [None, "relu", "tanh"])
def test_batch_norm_equals_keras_in_all_float_types(rng, dtype, training, activation):
    rows, upstream = tf.cast(rng.normal(3, 2, size=(2, 700, 19)), dtype)
    policy = dtype if dtype in ("float32", "float64") else f"mixed_{dtype}"
    ours = sc.layers.BatchNormalization(activation, dtype=policy)
    stock = keras.layers.BatchNormalization(dtype="float64")
    weights, results = rng.uniform(0.5, 2, (4, 19)).astype(np.float32), []
    for layer, after in ((ours, None), (stock, activation)):
        layer.build(rows.shape)
        layer.set_weights(weights)
        x = tf.cast(rows, layer.compute_dtype)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = keras.activations.get(after)(layer(x, training=training))
        gradients = tape.gradient(y, [x, layer.gamma, layer.beta], tf.cast(upstream, y.dtype))
        results.append([y, *gradients, layer.moving_mean, layer.moving_variance])
    # Keras itself computes parts of this in float32.
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, max(TOLERANCE[dtype], TOLERANCE["float32"]))


def test_batch_norm_far_from_zero(rng):
    rows = rng.normal(1e4, 1, (5000, 3)).astype(np.float32)
    y = sc.layers.BatchNormalization(epsilon=1e-9)(rows, training=True)
    np.testing.assert_allclose(np.std(as_float64(y), axis=0), 1, rtol=1e-5)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("groups", [1, 3, -1])
def test_group_norm_in_all_float_types(rng, dtype, groups):
    x = random_tensor(rng, 6, dtype, items=3)
    y = sc.layers.GroupNormalization(groups, dtype=dtype)(x)
    assert y.dtype == dtype
    assert_close(y, oracle.group_norm(Cloud.of(x), groups % 7, 1e-3).features, TOLERANCE[dtype])


def test_bad_arguments(rng):
    x = random_tensor(rng)
    for call, message in [
        (lambda: sc.nn.pool(x, [[0, 0, 0]], reduce="avg"), "reduce: expected one of"),
        (lambda: sc.nn.broadcast(x, np.ones((3, 2))), "per_item: expected a row for each"),
        (lambda: sc.nn.prune(x, [True]), "mask: has 1 rows"),
        (lambda: sc.nn.prune(x, x[:, :1]), "mask: expected booleans"),
        (lambda: sc.nn.union([]), "xs: expected a list"),
        (lambda: sc.nn.union([x, random_tensor(rng, 2)]), "features: cannot add"),
        (lambda: sc.layers.GroupNormalization(2)(x), "groups: is 2"),
    ]:
        with pytest.raises(BAD_INPUT, match=message):
            call()
