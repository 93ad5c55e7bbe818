"""Sparse tensors among TensorFlow's ops, functions and control flow."""

import copy
import pickle

import numpy as np
import oracle
import pytest
import tensorflow as tf
from helpers import BAD_INPUT, TOLERANCE, assert_close, random_tensor
from oracle import Cloud

import tf_sparseconv as sc

CUBE = sc.offsets.cube(3, 3)
KERNEL = np.random.default_rng(0).normal(size=(27, 3, 3))


def random_points(rng, count=40):
    items = rng.integers(0, 2, count)
    return sc.PointTensor(*rng.normal(size=(2, count, 3)), batch_index=items, voxel_size=0.5)


def shuffled(rng, x):
    order = rng.permutation(len(x.features))
    return sc.SparseTensor(x.numpy()[order], x.coordinates.numpy()[order])


ROW_WISE = [
    tf.nn.relu,
    tf.identity,
    tf.nn.softmax,
    tf.nn.log_softmax,
    lambda x: tf.cast(x, tf.float16),
    lambda x: -(abs(x) ** 2) / 3 + 1,
    lambda x: 2 - np.arange(3.0) * x,
    lambda x: tf.constant(2.0, tf.float64) * x + tf.Variable(np.ones(3)),
    lambda x: x @ np.eye(3, 5),
    lambda x: x * x - x,
    lambda x: x[:, 1:],
    lambda x: tf.multiply(x, [1.0, 2.0, 3.0]),
    lambda x: (x > 0) & ~(x >= 1),
    lambda x: tf.where(x > 0, x, 0.1 * x),
    lambda x: tf.add_n([x, x, x]),
    lambda x: tf.concat([x, x], -1),
    lambda x: tf.concat([sc.features(x), x], 1),
    lambda x: tf.maximum(x, 0.5),
    lambda x: tf.clip_by_value(x, 0, 1),
]


@pytest.mark.parametrize("make", [random_tensor, random_points])
@pytest.mark.parametrize("function", ROW_WISE)
def test_row_wise_ops_keep_the_type(rng, make, function):
    x = make(rng)
    y = function(x)
    assert type(y) is type(x)
    assert y.manager is x.manager if make is random_tensor else y.positions is x.positions
    np.testing.assert_array_equal(y, function(x.features))


@pytest.mark.parametrize("make", [random_tensor, random_points])
def test_stop_gradient_keeps_the_type(rng, make):
    x = make(rng)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = (tf.stop_gradient(x) * x).features
    assert_close(tape.gradient(y, x), x)


def test_other_ops_see_the_features(rng):
    x = random_tensor(rng)
    for function in (tf.reduce_sum, tf.shape, lambda x: x[2], lambda x: tf.concat([x, x], 0)):
        assert isinstance(function(x), tf.Tensor)
        np.testing.assert_array_equal(function(x), function(x.features))


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
@pytest.mark.parametrize(
    "function", [tf.add, tf.subtract, tf.multiply, tf.maximum, lambda a, b: tf.concat([a, b], 1)]
)
def test_equal_voxels_are_matched_by_coordinate(rng, wrap, function):
    a = random_tensor(rng)
    b = a.with_features(rng.normal(size=a.features.shape))
    for other in (b, shuffled(rng, b)):
        y = wrap(function)(a, other)
        np.testing.assert_array_equal(y.coordinates, a.coordinates)
        np.testing.assert_array_equal(y, function(a.features, b.features))


def test_different_voxels_of_equal_count_are_not_mixed_up():
    a = sc.SparseTensor([[1.0], [2.0]], [[0, 0], [0, 1]])
    b = sc.SparseTensor([[1.0], [2.0]], [[0, 0], [0, 2]])
    for function in (tf.multiply, tf.maximum, lambda a, b: tf.concat([a, b], 1)):
        for wrapped in (function, tf.function(function)):
            with pytest.raises(BAD_INPUT, match="union or concat_union"):
                wrapped(a, b)
    np.testing.assert_array_equal(a - b, [[0], [2], [-2]])


def test_operands_that_cannot_meet(rng):
    x, points = random_tensor(rng), random_points(rng)
    with pytest.raises(ValueError, match="tensor_stride: the operands must share"):
        x + sc.nn.pool(x, CUBE, 2)
    with pytest.raises(TypeError, match="voxelize or devoxelize"):
        x + points
    with pytest.raises(TypeError, match="share a dtype"):
        x + random_tensor(rng, dtype="float32")
    for count in (40, 41, 1):
        with pytest.raises(BAD_INPUT, match="same points"):
            points + random_points(rng, count)
    twin = sc.PointTensor(points.F, points.positions, batch_index=points.batch_index)
    assert_close(points + twin, 2 * points.F)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_unions_in_all_float_types(rng, dtype):
    xs = [random_tensor(rng, 9, dtype, items=items) for items in (1, 3, 2)]
    voxels, parts = oracle.padded_to_union([Cloud.of(x) for x in xs])
    for y, expected in ((sc.nn.union(xs), sum(parts)), (sc.nn.concat_union(xs), np.hstack(parts))):
        assert (y.dtype, y.batch_size) == (dtype, 3)
        np.testing.assert_array_equal(y.coordinates, voxels.coordinates)
        assert_close(y, expected, TOLERANCE[dtype])


def test_a_containing_operand_keeps_its_order_and_manager(rng, on_cpu):
    whole = random_tensor(rng)
    part = sc.nn.prune(whole, whole[:, :1] > 0)
    y = part + whole
    np.testing.assert_array_equal(y.coordinates, whole.coordinates)
    coarse = (np.asarray(memoryview(z.manager.coordinates(2))) for z in (y, whole))
    assert np.shares_memory(*coarse)


def test_functions_are_not_retraced_for_a_new_row_count(rng):
    convolve = tf.function(lambda x: sc.nn.conv(x, KERNEL, CUBE, 2))
    voxelize = tf.function(lambda points: points.voxelize())
    for count in (10, 50, 90):
        x, points = random_tensor(rng, count=count), random_points(rng, count)
        assert_close(convolve(x), sc.nn.conv(x, KERNEL, CUBE, 2), 0)
        assert_close(voxelize(points), points.voxelize(), 0)
    assert convolve.experimental_get_tracing_count() == 1
    assert voxelize.experimental_get_tracing_count() == 1


def test_gradients_through_control_flow(rng):
    def repeat(x, times):
        for _ in tf.range(times):
            x = sc.nn.conv(x, KERNEL, CUBE)
        return tf.cond(times > 1, lambda: x * 2, lambda: x)

    x, results = random_tensor(rng), []
    for function in (tf.function(repeat), lambda x, _: repeat(x, tf.constant(2))):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(function(x, tf.constant(2)))
        results.append(tape.gradient(total, x))
    assert results[0].manager is x.manager
    assert_close(*results)


def test_identity_copies_and_pickling(rng):
    x = random_tensor(rng)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(x > 0)
    assert x == x
    assert x != x.with_features(x.features)
    assert len({x, x, x.manager}) == 2
    assert copy.deepcopy(x) is x
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(x)


def test_datasets_carry_tensors_but_do_not_stack_them(rng):
    x = random_tensor(rng)
    dataset = tf.data.Dataset.from_tensors(x).prefetch(1)
    np.testing.assert_array_equal(next(iter(dataset)).coordinates, x.coordinates)
    with pytest.raises(TypeError, match="collate"):
        dataset.batch(2)


def test_coordinates_of_unknown_width_are_refused():
    make = tf.function(lambda c: sc.SparseTensor(tf.ones([1, 1]), c))
    with pytest.raises(ValueError, match="number of columns must be known"):
        make.get_concrete_function(tf.TensorSpec([None, None], tf.int32))


@pytest.mark.parametrize("rank", [1, 3, 7])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_conversions(rng, rank, wrap):
    x = random_tensor(rng, rank=rank, side=4, tensor_stride=2)
    cloud, grid = Cloud.of(x), {"origin": -4, "tensor_stride": 2}
    expected = np.zeros((2, *[5] * rank, 3))
    for (item, *voxel), row in cloud.rows.items():
        expected[(item, *(np.array(voxel) + 4) // 2)] = row
    dense, sparse, ragged = wrap(
        lambda x: (x.to_dense(5, origin=-4), x.to_tf_sparse(5, origin=-4), x.to_ragged())
    )(x)
    np.testing.assert_array_equal(dense, expected)
    np.testing.assert_array_equal(sparse.indices, np.argwhere(expected))
    np.testing.assert_array_equal(sparse.values, expected[expected != 0])

    for back in wrap(
        lambda: (
            sc.SparseTensor.from_dense(dense, **grid),
            sc.SparseTensor.from_tf_sparse(sparse, **grid),
            sc.SparseTensor.from_ragged(*ragged, tensor_stride=2),
        )
    )():
        assert (back.batch_size, len(back.features)) == (2, len(x.features))
        np.testing.assert_array_equal(x - back, np.zeros(x.features.shape))


def test_conversion_arguments():
    x = sc.SparseTensor([[1.0], [2.0]], [[0, 0, 2], [0, 4, 0]], tensor_stride=2)
    assert x.to_dense().shape == (1, 3, 2, 1)
    assert tf.function(x.to_dense)(tf.constant([4, 4]), tf.constant(-2)).shape == (1, 4, 4, 1)
    with pytest.raises(BAD_INPUT, match="shape: the voxels need"):
        x.to_dense(2)
    with pytest.raises(BAD_INPUT, match="origin: must be a multiple"):
        x.to_dense(origin=-1)
    for wrap in (lambda f: f, tf.function):
        with pytest.raises(BAD_INPUT, match="a dense result may hold"):
            wrap(lambda x: x.to_dense(2**30))(x)

    masked = sc.SparseTensor.from_dense(np.zeros((1, 3, 2)), [[True, False, True]])
    assert masked.coordinates.numpy().tolist() == [[0, 0], [0, 2]]
    with pytest.raises(ValueError, match="mask: expected booleans of shape"):
        sc.SparseTensor.from_dense(np.zeros((1, 3, 2)), [True, False, True])
    nested = tf.ragged.constant([[[1.0, 2.0]], []]), tf.ragged.constant([[[5]], []])
    assert sc.SparseTensor.from_ragged(*nested).batch_size == 2
    with pytest.raises(BAD_INPUT, match="features: each item needs"):
        sc.SparseTensor.from_ragged([np.ones((2, 1)), np.ones((0, 1))], [[[1]], [[2]]])
