"""Convolution against a brute force and against dense convolution."""

import numpy as np
import oracle
import pytest
import tensorflow as tf
from helpers import (
    BAD_INPUT,
    TOLERANCE,
    as_float64,
    assert_close,
    random_tensor,
    random_voxels,
)
from oracle import Cloud, by_pairs

import tf_sparseconv as sc

CUBE = sc.offsets.cube(3, 3)


def assert_same_cloud(y, expected, tolerance=TOLERANCE["float64"]):
    assert y.tensor_stride == expected.stride
    np.testing.assert_array_equal(y.coordinates, expected.coordinates)
    assert_close(y, expected.features, tolerance)


@pytest.mark.parametrize("seed", range(80))
def test_random_geometry(seed):
    rng = np.random.default_rng(seed)
    rank, transposed = 1 + seed % 7, bool(rng.integers(2))
    strides = rng.integers(1, 4, rank) if rng.random() < 0.7 else np.ones(rank, int)
    fine = rng.integers(1, 4, rank)
    in_stride, out_stride = (fine * strides, fine) if transposed else (fine, fine * strides)
    side = [0, 40, 10, 6, 4, 3, 2, 2][rank]
    groups = int(rng.choice([1, 1, 2, 5]))
    depth, columns = rng.choice([1, 1, 3, 9], 2)
    x = random_tensor(rng, groups * depth, tensor_stride=in_stride, rank=rank, side=side, count=90)
    if rng.random() < 0.5:
        offsets = rng.integers(-2, 3, (rng.integers(1, 12), rank))  # unsorted, maybe repeated
    else:
        sizes = rng.integers(1, [0, 12, 6, 5, 4, 3, 3, 3][rank], rank)
        offsets = sc.offsets.cube(sizes, rank, strides, rng.integers(1, 3, rank))
    kernel = rng.normal(size=(len(offsets), depth, groups * columns))
    options = {"groups": groups, "normalize": bool(rng.integers(2))}
    if rng.random() < 0.5:
        options["importance"] = rng.normal(size=len(x.features))

    ours, theirs = {}, {}
    where = rng.choice(["target", "expand", "bounded"] + ["default"] * 2 * (not transposed))
    if where == "target":
        ours["target"] = random_tensor(rng, 1, tensor_stride=out_stride, rank=rank, side=side)
        theirs["voxels"] = Cloud.of(ours["target"]).rows
    elif where != "default":
        options["normalize"] &= not transposed or len(offsets) < 30  # the brute force is quadratic
        options |= {"expand": True, "out_shape": [2] * rank if where == "bounded" else None}
    y = (sc.nn.conv_transpose if transposed else sc.nn.conv)(
        x, kernel, offsets, strides, **options, **ours
    )
    expected = oracle.conv(
        Cloud.of(x), kernel, offsets, strides, transposed=transposed, **options, **theirs
    )
    assert_same_cloud(y, expected)


@pytest.mark.parametrize(
    ("size", "stride", "dilation"), [(3, 1, 1), (4, 1, 1), (3, 1, 2), (2, 2, 1), ((1, 3, 5), 1, 1)]
)
def test_equals_dense_convolution(rng, size, stride, dilation):
    dense = rng.normal(size=(2, 8, 8, 8, 7)) * (rng.random((2, 8, 8, 8, 1)) < 0.3)
    kernel = tf.constant(rng.normal(size=(*np.broadcast_to(size, 3), 7, 13)))
    offsets, x = sc.offsets.cube(size, 3, stride, dilation), sc.SparseTensor.from_dense(dense)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, kernel])
        y = sc.nn.conv(x, tf.reshape(kernel, [-1, 7, 13]), offsets, stride)
        full = tf.nn.convolution(x.to_dense(8), kernel, stride, "SAME", "NDHWC", dilation)
        expected = tf.gather_nd(full, y.coordinates // [1, stride, stride, stride])
    assert_close(y, expected)
    upstream = tf.constant(rng.normal(size=expected.shape))
    ours, theirs = (
        tape.gradient(z, [x.features, kernel], upstream) for z in (y.features, expected)
    )
    for actual, wanted in zip(ours, theirs, strict=True):
        assert_close(actual, wanted)


def test_equals_dense_transposed_convolution(rng):
    dense = rng.normal(size=(2, 4, 4, 4, 5)) * (rng.random((2, 4, 4, 4, 1)) < 0.4)
    kernel = rng.normal(size=(3, 3, 3, 5, 6))
    x = sc.SparseTensor.from_dense(dense, tensor_stride=2)
    offsets = sc.offsets.cube(3, 3, padding=0)
    y = sc.nn.conv_transpose(x, kernel.reshape(27, 5, 6), offsets, 2, expand=True)
    expected = tf.nn.conv3d_transpose(dense, kernel.swapaxes(3, 4), (2, 9, 9, 9, 6), 2, "VALID")
    assert_close(y.to_dense(9), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_float_types_and_scales_with_mostly_zeros(rng, dtype):
    x = random_tensor(rng, 75, dtype, count=900, side=12)
    features = tf.nn.relu(x.features - 0.8)
    kernel, importance = rng.normal(size=(27, 75, 100)), rng.normal(size=len(features))
    results = []
    for each in (features, tf.cast(features, tf.float64)):
        weights = tf.constant(kernel, tf.float64 if results else tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            y = sc.nn.conv(x.with_features(each), weights, CUBE, importance=importance).features
        results.append([y, tape.gradient(y, weights)])
    for ours, wanted in zip(*results, strict=True):
        assert_close(ours, wanted, TOLERANCE[dtype])


def test_float_types_with_outputs_that_bypass_the_cache(rng, on_cpu):
    voxels = random_voxels(rng, 50_000, side=50)
    features, kernel = rng.normal(size=(len(voxels), 64)), rng.normal(size=(27, 64, 64))
    expected = by_pairs(voxels, features, kernel, features)[0]
    sums = by_pairs(voxels, features, np.tile(np.eye(64), (27, 1, 1)), features)[0]
    for dtype in ("float32", "float64"):
        x = sc.SparseTensor(features.astype(dtype), voxels)
        assert x.numpy().nbytes > 8 * 2**20
        assert_close(sc.nn.conv(x, kernel, CUBE), expected, TOLERANCE[dtype])
        assert_close(sc.nn.pool(x, CUBE, reduce="sum"), sums, TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("channels", "filters", "groups"), [(7, 33, 1), (18, 12, 3), (19, 19, 19)])
def test_float_types(rng, dtype, channels, filters, groups):
    x = random_tensor(rng, channels, dtype, count=700, side=9)
    kernel = tf.constant(rng.normal(size=(27, channels // groups, filters)).astype(np.float32))
    kernel = tf.cast(kernel, tf.float64) if dtype == "float64" else kernel
    upstream = tf.cast(rng.normal(size=(len(x.features), filters)), dtype)
    with tf.GradientTape() as tape:
        tape.watch([x, kernel])
        y = sc.nn.conv(x, kernel, CUBE, groups=groups)
    dx, dw = tape.gradient(y.features, [x.features, kernel], upstream)
    assert (y.dtype, dx.dtype, dw.dtype) == (dtype, dtype, kernel.dtype)

    full = oracle.ungrouped(as_float64(kernel), groups)
    expected = by_pairs(x.C.numpy(), as_float64(x), full, as_float64(upstream))
    assert_close(y, expected[0], TOLERANCE[dtype])
    assert_close(dx, expected[1], TOLERANCE[dtype])
    # Half features still have their kernel gradient summed, and given, in float32.
    actual = oracle.ungrouped(as_float64(dw), groups)
    assert_close(actual, expected[2] * (full != 0), TOLERANCE[kernel.dtype.name])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_conversions_round_as_tensorflow_does(dtype):
    every = tf.bitcast(np.arange(2**16, dtype=np.uint16), dtype)
    every = tf.boolean_mask(every, tf.abs(tf.cast(every, tf.float64)) > 1e-30)[:, None]
    voxels = np.column_stack([np.zeros(len(every), int), np.arange(len(every))])
    for factor in np.float32([1, 1.5, 0.3, 1 + 2**-8, 1 + 2**-11, np.nan]):
        y = sc.nn.conv(sc.SparseTensor(every, voxels), [[[factor]]], [[0]])
        if dtype == "bfloat16" or "GPU" in y.features.device:  # the filter is rounded first
            factor = tf.cast(tf.cast(factor, dtype), tf.float32)
        expected = tf.cast(tf.cast(every, tf.float32) * factor, dtype)
        np.testing.assert_array_equal(as_float64(y), as_float64(expected))


@pytest.mark.parametrize(
    ("channels", "filters", "groups"),
    [(2, 1, 1), (3, 1, 1), (33, 70, 1), (64, 64, 1), (4, 2, 2), (24, 24, 3), (5, 5, 5)],
)
def test_float_types_round_a_bfloat16_filter_at_every_width(channels, filters, groups):
    """1.003 rounds to 1, so each sum is exactly 0. Unrounded, it would be 0.003."""
    x = sc.SparseTensor(tf.ones([2, channels], tf.bfloat16), [[0, 0], [0, 1]])
    kernel = np.zeros((2, channels // groups, filters), np.float32)
    kernel[0, 0], kernel[1, -1] = 1.003, -1
    y = sc.nn.conv(x, kernel, [[0], [1]], groups=groups)
    np.testing.assert_array_equal(as_float64(y), np.repeat([[0], [1]], filters, axis=1))


@pytest.mark.parametrize("rank", [3, 7])
def test_keys_wider_than_64_bits(rng, rank):
    reach = 2**31 - 4 if rank == 3 else 2**15
    clusters = [
        random_voxels(rng, 30, rank, side=2) + np.r_[0, [s] * rank] for s in (-reach, reach)
    ]
    voxels = rng.permutation(np.concatenate(clusters))
    x = sc.SparseTensor(rng.normal(size=(len(voxels), 2)), voxels)
    offsets = sc.offsets.cross(3, rank)
    kernel = rng.normal(size=(len(offsets), 2, 3))
    for strides in (1, 2):
        expected = oracle.conv(Cloud.of(x), kernel, offsets, strides)
        assert_same_cloud(sc.nn.conv(x, kernel, offsets, strides), expected)


def test_the_ends_of_int32_do_not_wrap():
    x = sc.SparseTensor([[1.0], [10.0]], np.array([[0, -(2**31)], [0, 2**31 - 1]]))
    y = sc.nn.conv(x, np.ones((3, 1, 1)), sc.offsets.cube(3, 1))
    np.testing.assert_array_equal(y, [[1], [10]])
    with pytest.raises(BAD_INPUT, match="outside int32"):
        sc.nn.conv(x, np.ones((3, 1, 1)), sc.offsets.cube(3, 1), expand=True)
    with pytest.raises(BAD_INPUT, match="outside int32"):
        sc.nn.conv(x, np.ones((3, 1, 1)), sc.offsets.cube(3, 1), 3)


def test_transposed_lands_on_the_encoders_voxels(rng):
    x, offsets = random_tensor(rng), sc.offsets.cube(2, 3, 2)
    kernel = rng.normal(size=(8, 3, 3))
    down = sc.nn.conv(x, kernel, offsets, 2)
    up = sc.nn.conv_transpose(down, kernel, offsets, 2)
    assert up.manager is x.manager
    where = {"transposed": True, "voxels": Cloud.of(x).rows}
    assert_same_cloud(up, oracle.conv(Cloud.of(down), kernel, offsets, 2, **where))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kernel": np.ones((26, 3, 2))}, "kernel: expected shape"),
        ({"kernel": np.ones((27, 4, 2))}, "kernel: expected shape"),
        ({"kernel": np.ones((27, 3, 2), int)}, "kernel: expected float"),
        ({"kernel": np.ones((27, 3, 0))}, "kernel: expected shape"),
        ({"offsets": CUBE[:, :2]}, "offsets: expected shape"),
        ({"offsets": CUBE * 1.0}, "offsets: expected integers"),
        ({"offsets": CUBE.astype(int) * 2**40}, "offsets: .* outside int32"),
        ({"strides": 0}, "strides: expected 1 to"),
        ({"strides": (2, 2)}, "strides: expected one value or 3"),
        ({"strides": 1.5}, "strides: expected an integer"),
        ({"groups": 2}, "groups: is 2"),
        ({"groups": 3, "kernel": np.ones((27, 1, 2))}, "groups: is 3"),
        ({"importance": np.ones(2)}, "importance: has 2 rows"),
        ({"importance": np.ones(0)}, "importance: has 0 rows"),
        ({"out_shape": 4}, "out_shape: .* expand=True"),
        ({"target": np.ones((2, 2))}, "target: expected a SparseTensor"),
        ({"x": np.ones((2, 3))}, "x: expected a SparseTensor"),
    ],
)
def test_bad_arguments(rng, changes, message):
    arguments = {"x": random_tensor(rng), "kernel": np.ones((27, 3, 2)), "offsets": CUBE}
    with pytest.raises(BAD_INPUT, match=message):
        sc.nn.conv(**{**arguments, **changes})


def test_missing_output_voxels_name_the_cures(rng):
    kernel = np.ones((27, 3, 2))
    for stride in (1, 2):
        with pytest.raises(BAD_INPUT, match="target.*expand"):
            sc.nn.conv_transpose(random_tensor(rng, tensor_stride=stride), kernel, CUBE, 2)
    with pytest.raises(ValueError, match="target: has tensor stride"):
        sc.nn.conv(random_tensor(rng), kernel, CUBE, 2, target=random_tensor(rng))


def test_offsets():
    spans = {(3, 1): [-1, 0, 1], (4, 1): [-1, 0, 1, 2], (2, 2): [0, 1], (3, 3): [0, 1, 2]}
    for (size, stride), span in {**spans, (3, 2): [-1, 0, 1], (1, 2): [0]}.items():
        assert sc.offsets.cube(size, 1, stride).ravel().tolist() == span
    assert sc.offsets.cube(3, 1, dilation=2, padding=1).ravel().tolist() == [-1, 1, 3]
    assert sc.offsets.cube(2, 2).tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert sc.offsets.cross(3, 2, (1, 2)).tolist() == [[-1, 0], [0, -2], [0, 0], [0, 2], [1, 0]]
    with pytest.raises(ValueError, match="padding: .*expand=True"):
        sc.offsets.cube(3, 3, padding="same")
    with pytest.raises(ValueError, match="kernel_size: .*limit"):
        sc.offsets.cube(10**6, 7)
    with pytest.raises(ValueError, match="kernel_size: .*odd"):
        sc.offsets.cross(2, 3)
