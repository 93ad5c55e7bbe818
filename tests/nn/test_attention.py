"""Orders and attention, against a brute force in NumPy."""

import numpy as np
import oracle
import pytest
import tensorflow as tf
from helpers import (
    BAD_INPUT,
    TOLERANCE,
    as_float64,
    assert_close,
    check_gradients,
    random_tensor,
    random_voxels,
    too_large_to_emulate,
)

import tf_sparseconv as sc
from tf_sparseconv._library import raw
from tf_sparseconv._primitives import attention

ORDERS = ("z", "z-trans", "hilbert", "hilbert-trans")


def check(x, attend, segments, heads, rng, scale=None):
    upstream = tf.cast(rng.normal(size=(len(x.features), x.shape[1] // 3)), x.dtype)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = attend(x)
    assert y.manager is x.manager and y.dtype == x.dtype
    expected = oracle.attention(as_float64(x), segments, heads, as_float64(upstream), scale)
    assert_close(y, expected[0], TOLERANCE[x.dtype.name])
    assert_close(tape.gradient(y.F, x.F, upstream), expected[1], TOLERANCE[x.dtype.name])


def cells_of(x):
    return x.coordinates.numpy() // [1, *x.tensor_stride]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("rank", "side"), [(1, 50), (2, 9), (3, 2**18), (4, 40), (7, 200)])
def test_codes(rng, order, rank, side):
    for cells in (voxels := random_voxels(rng, 40, rank, side, items=3), np.abs(voxels)):
        for depth in (None, oracle.least_depth(cells) + (rank < 7)):
            bits = depth or oracle.least_depth(cells)
            expected = [oracle.curve_code(cell, order, bits) for cell in cells]
            assert sc.ops.serialize(cells, order, depth).numpy().tolist() == expected
    assert len(set(sc.ops.serialize(voxels, order).numpy())) == len(voxels)


@pytest.mark.parametrize("rank", [2, 3, 4])
def test_each_step_of_the_hilbert_curve_goes_to_a_neighbour(rank):
    cells = np.indices((1, *[8] * rank)).reshape(1 + rank, -1).T
    codes = sc.ops.serialize(cells, "hilbert").numpy()
    assert sorted(codes) == list(range(8**rank))
    assert (np.abs(np.diff(cells[np.argsort(codes)], axis=0)).sum(axis=1) == 1).all()


@pytest.mark.parametrize("seed", range(24))
def test_random_patches_and_windows(seed):
    rng = np.random.default_rng(seed)
    rank, heads, width = (int(rng.integers(1, most)) for most in (5, 4, 20))
    stride, count = rng.integers(1, 4, rank), int(rng.choice([1, 2, 30, 200]))
    x = random_tensor(rng, 3 * heads * width, "float64", stride, count=count, rank=rank, items=4)
    size, order, shrink = int(rng.integers(1, 40)), ORDERS[seed % 4], seed % 3 == 0
    depth, scale = (None, 5, "cloud", 7, "cloud")[seed % 5], (None, 0.3)[seed % 2]
    options = {"depth": depth, "scale": scale, "shrink_patches": shrink}
    segments = oracle.patches(cells_of(x), size, order, depth, shrink)
    attend = sc.nn.serialized_attention
    check(x, lambda x: attend(x, heads, size, order, **options), segments, heads, rng, scale)
    window = (None, 0) if seed % 4 == 0 else (rng.integers(1, 5, rank), rng.integers(-6, 6, rank))
    segments = oracle.windows(cells_of(x), *window)
    check(x, lambda x: sc.nn.window_attention(x, heads, *window), segments, heads, rng)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("heads", "width", "size"), [(2, 16, 150), (3, 7, 65), (1, 40, 49)])
def test_attention_in_all_float_types(rng, dtype, heads, width, size):
    x = random_tensor(rng, 3 * heads * width, dtype, count=400, side=9)
    segments = oracle.patches(cells_of(x), size, "hilbert")
    check(x, lambda x: sc.nn.serialized_attention(x, heads, size, "hilbert"), segments, heads, rng)


@too_large_to_emulate
def test_a_segment_that_several_threads_share(rng):
    x = random_tensor(rng, 24, "float32", count=2600, side=40, items=1)
    check(x, lambda x: sc.nn.window_attention(x, 1), oracle.windows(cells_of(x)), 1, rng)


def test_the_widest_head(rng):
    x = random_tensor(rng, 3 * 512, "float64", count=12)
    check(x, lambda x: sc.nn.window_attention(x, 1), oracle.windows(cells_of(x)), 1, rng)


def test_cells_at_the_ends_of_int32(rng):
    voxels = random_voxels(rng, 30, side=2**32 - 2)
    voxels[0, 1:] = -(2**31), 2**31 - 1, 0
    x = sc.SparseTensor(rng.normal(size=(30, 6)), voxels)
    segments = oracle.patches(voxels, 4, "hilbert")
    check(x, lambda x: sc.nn.serialized_attention(x, 1, 4, "hilbert"), segments, 1, rng)


def test_huge_scores_in_all_float_types_do_not_overflow(rng):
    q, k, v = rng.normal(size=(3, 100, 1, 4)).astype(np.float32)
    y = sc.ops.segment_attention(q, k, v, [0, 100], scale=1e8)
    np.testing.assert_array_equal(y, v[np.argmax(q[:, 0] @ k[:, 0].T, axis=1)])


def test_a_nan_stays_within_its_segment_in_all_float_types(rng):
    qkv = rng.normal(size=(3, 30, 2, 5)).astype(np.float32)
    qkv[:, 12, 0, 0] = np.nan
    qkv = tf.constant(qkv)
    with tf.GradientTape() as tape:
        tape.watch(qkv)
        y = sc.ops.segment_attention(*tf.unstack(qkv), [0, 10, 23, 30])
    spoilt = np.zeros((30, 2), bool)
    spoilt[10:23, 0] = True
    np.testing.assert_array_equal(np.isnan(y).any(axis=2), spoilt)
    np.testing.assert_array_equal(np.isnan(tape.gradient(y, qkv)).any(axis=(0, 3)), spoilt)


def test_plain_tensors_empty_segments_and_a_learnt_scale(rng):
    q, k, v = rng.normal(size=(3, 21, 2, 3))
    splits = [0, 0, 9, 9, 10, 21, 21]
    rows = np.split(np.arange(21), [9, 10])
    qkv = np.stack([q, k, v], axis=1).reshape(21, -1)
    expected = oracle.attention(qkv, list(zip(rows, rows, strict=True)), 2, qkv[:, :6], 0.7)[0]
    signature = [tf.TensorSpec([None, 2, 3], tf.float64)] * 3
    traced = tf.function(lambda *x: sc.ops.segment_attention(*x, splits, 0.7), signature)
    assert_close(traced(q, k, v), expected.reshape(21, 2, 3))

    def attend(q, k, v, scale):
        return tf.reshape(sc.ops.segment_attention(q, k, v, splits, scale), [21, 6])

    check_gradients(attend, [q, k, v, 0.7], rng, order=1)


def test_no_rows():
    x = sc.SparseTensor(np.zeros((0, 6), np.float32), np.zeros((0, 4), int), batch_size=2)
    for attend in (
        lambda x: sc.nn.serialized_attention(x, 2, 4),
        lambda x: sc.nn.window_attention(x, 2, 3),
    ):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = attend(x).features
        assert y.shape == (0, 2) and tape.gradient(y, x.features).shape == (0, 6)
    assert sc.ops.serialize(x.coordinates).shape == (0,)
    assert sc.ops.segment_attention(*tf.zeros([3, 0, 2, 4]), [0]).shape == (0, 2, 4)


@pytest.mark.parametrize("margin", [0, 1])
def test_each_cloud_has_the_depth_that_it_would_have_alone(rng, margin):
    cube = np.argwhere(np.ones((4, 4, 4)))
    clouds = [cube, [[7, 0, 0]], cube[:0], cube - 2, cube * 3, -cube * 20 - 1, [[0, 0, 0]]]
    features = [rng.normal(size=(len(cloud), 6)) for cloud in clouds]

    def attend(items, **options):
        voxels = np.vstack([np.insert(clouds[item], 0, item, axis=1) for item in items])
        x = sc.SparseTensor(np.vstack([features[item] for item in items]), voxels)
        return sc.nn.serialized_attention(
            x, 1, 5, "hilbert", depth_margin=margin, **options
        ).numpy()

    items = [0, 1, 3, 4, 5, 6]
    alone = np.vstack([attend([item], depth=None) for item in items])
    np.testing.assert_array_equal(attend(items), alone)
    assert np.abs(attend(items, depth=None) - alone).max() > 0.1


def test_a_fixed_depth_makes_a_cloud_independent_of_its_batch_and_its_row_order(rng):
    alone = random_tensor(rng, 12, "float32", count=90, items=1)
    far = random_voxels(rng, 50, side=100, items=1) + np.r_[1, 0, 0, 0]
    order = rng.permutation(len(alone.features) + len(far))
    features = np.vstack([alone.numpy(), np.ones((len(far), 12), np.float32)])
    both = sc.SparseTensor(features[order], np.vstack([alone.coordinates, far])[order])
    ours, theirs = (sc.nn.serialized_attention(x, 2, 16, "hilbert", depth=9) for x in (alone, both))
    np.testing.assert_array_equal(ours, theirs.numpy()[np.argsort(order)][: len(alone.features)])


def test_segments_survive_serialization(rng):

    x = random_tensor(rng, 6, "float32")
    made = raw.tfsc_patches(x.manager._handle, 2, tensor_stride=[1] * 3, patch_size=7)
    parsed = tf.io.parse_tensor(tf.io.serialize_tensor(made), tf.variant)
    expected = sc.nn.serialized_attention(x, 1, 7, "hilbert")
    np.testing.assert_array_equal(attention.attend(x.features, parsed, 1, None), expected)


def test_second_order_gradients_are_refused(rng):
    x = random_tensor(rng, 6)
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = sc.nn.window_attention(x, 1).features
        slopes = inner.gradient(y, x.features)
    with pytest.raises(LookupError, match="no second-order"):
        outer.gradient(slopes, x.features)


def test_bad_arguments_are_named(rng):
    x, q = random_tensor(rng, 12), tf.zeros([5, 2, 3])
    for call, message in [
        (lambda: sc.nn.serialized_attention(x, 3, 4), "qkv: has 12 channels"),
        (lambda: sc.nn.serialized_attention(x, 2, 0), "patch_size"),
        (lambda: sc.nn.serialized_attention(x, 2, 4, "morton"), "order: .*'hilbert'"),
        (lambda: sc.nn.serialized_attention(x, 2, 4, tf.constant(4)), "order: expected 0 to 3"),
        (lambda: sc.nn.serialized_attention(x, 2, 4, depth="batch"), "depth: .*cloud"),
        (lambda: sc.nn.serialized_attention(x, 2, 4, depth=2), "depth: is 2, .* -3 to 2 need 3"),
        (lambda: sc.nn.serialized_attention(x, 2, 4, scale=np.nan), "scale: must be finite"),
        (lambda: sc.nn.serialized_attention(x.features, 2, 4), "qkv: expected a SparseTensor"),
        (lambda: sc.nn.window_attention(x, 2, (2, 2)), "window_size"),
        (lambda: sc.nn.window_attention(x, 2, shift=1), "shift: .*window_size"),
        (lambda: sc.nn.window_attention(random_tensor(rng, 3 * 513), 1), "limit of 512"),
        (lambda: sc.ops.serialize([[0, 2**21, 0, 0]]), "do not fit an int64"),
        (lambda: sc.ops.serialize([[1, 2**20, 0, 0]]), "do not fit an int64"),
        (lambda: sc.ops.serialize([[-1, 0, 0, 0]]), "batch index"),
        (lambda: sc.ops.serialize([[0.5, 0, 0, 0]]), "coordinates: expected integers"),
        (lambda: sc.ops.segment_attention(q, q, q, [0, 4]), r"row_splits\[1\]"),
        (lambda: sc.ops.segment_attention(q, q[:4], q, [0, 5]), "key: has shape"),
        (lambda: sc.ops.segment_attention(q, q, tf.cast(q, "float64"), [0, 5]), "value: is"),
    ]:
        with pytest.raises(BAD_INPUT, match=message):
            call()
