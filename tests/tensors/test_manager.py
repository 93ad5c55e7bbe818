"""Coordinate sets, kernel maps and the native handle."""

import numpy as np
import oracle
import pytest
import tensorflow as tf
from helpers import BAD_INPUT, WITHOUT_GPUS, assert_close, random_tensor, random_voxels, run_python

import tf_sparseconv as sc
from tf_sparseconv._library import raw


@pytest.mark.parametrize("rank", range(1, 8))
def test_sets_parents_and_find(rng, rank):
    voxels = random_voxels(rng, 200, rank, side=12, stride=2)
    manager = sc.CoordinateManager(voxels.astype(np.int64), tensor_stride=2)
    np.testing.assert_array_equal(manager.coordinates(2), voxels)
    stride = rng.choice([4, 6], rank).tolist()
    coarse = manager.coordinates(stride).numpy()
    np.testing.assert_array_equal(coarse, oracle.floored(voxels.tolist(), stride))
    cell = np.r_[1, stride]
    np.testing.assert_array_equal(coarse[manager.parent_rows(2, stride)], voxels // cell * cell)

    queries = np.concatenate([voxels[::3], random_voxels(rng, 50, rank, side=12, items=3)])
    rows = {voxel: row for row, voxel in enumerate(map(tuple, voxels.tolist()))}
    expected = [rows.get(query, -1) for query in map(tuple, queries.tolist())]
    assert manager.find(queries, 2).numpy().tolist() == expected
    with pytest.raises(BAD_INPUT, match="tensor_stride: there are no voxels"):
        manager.coordinates(3)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("strides", [1, 2])
def test_kernel_map(rng, transposed, size, strides):
    fine = random_tensor(rng, count=400, side=8)
    offsets = sc.offsets.cube(size, 3)
    coarse = sc.nn.pool(fine, offsets, strides)
    x, y = (coarse, fine) if transposed else (fine, coarse)
    lists = x.manager.kernel_map(offsets, x.tensor_stride, y.tensor_stride, transposed)

    inputs = list(oracle.Cloud.of(x).rows)
    _, links = oracle.link(
        oracle.Cloud.of(x), offsets, strides, transposed, oracle.Cloud.of(y).rows
    )
    expected = {(k, inputs.index(v), o) for o, p in enumerate(links.values()) for k, v in p}
    in_rows, out_rows = lists.pairs()
    assert in_rows.shape[0] == out_rows.shape[0] == len(offsets)
    found = zip(in_rows.value_rowids(), in_rows.values, out_rows.values, strict=True)
    assert sorted(tuple(map(int, pair)) for pair in found) == sorted(expected)

    kernel = rng.normal(size=(len(offsets), 3, 4))
    arguments = (
        lists.neighbors_index,
        lists.neighbors_kernel_index,
        None,
        lists.neighbors_row_splits,
    )
    by_lists = sc.ops.sparse_conv(kernel, x.features, None, *arguments)
    direct = (sc.nn.conv_transpose if transposed else sc.nn.conv)(x, kernel, offsets, strides)
    assert_close(by_lists, direct, 1e-14 if transposed else 0)


@pytest.mark.parametrize("how", ["first", "mean", "sum", "max"])
@pytest.mark.parametrize("came_sorted", [False, True])
def test_duplicates_merge_in_order_of_first_appearance(rng, how, came_sorted):
    voxels = random_voxels(rng, 20)[rng.integers(0, 15, 80)]
    voxels = np.array(sorted(voxels.tolist())) if came_sorted else voxels
    features, groups = rng.normal(size=(80, 5)), {}
    for voxel, row in zip(map(tuple, voxels.tolist()), features, strict=True):
        groups.setdefault(voxel, []).append(row)
    x = sc.SparseTensor(features, voxels, duplicates=how)
    np.testing.assert_array_equal(x.coordinates, list(groups))
    assert_close(x, [oracle.reduced(rows, how, 5) for rows in groups.values()])


@pytest.mark.parametrize(
    ("voxels", "options", "message"),
    [
        ([[0, 1], [0, 5], [0, 1]], {}, r"coordinates: rows 0 and 2 are both \(0, 1\).*duplicates="),
        ([[0, 2], [0, 3], [0, 4]], {"tensor_stride": 2}, "coordinates: row 1 .* tensor_stride"),
        ([[0, 1], [-1, 2], [0, 3]], {}, "coordinates: row 1 has batch index -1"),
        ([[0, 1], [2**31 - 1, 2], [0, 3]], {}, "coordinates: row 1 has batch index"),
        ([[0, 1], [0, 2**31], [0, 3]], {}, r"coordinates\[1, 1\]: is 2147483648"),
        (np.full((3, 2), 2**64 - 1, np.uint64), {}, "coordinates: a value is outside"),
        ([[0, 1.0], [0, 2], [0, 3]], {}, "coordinates: expected integers.*PointTensor"),
        ([0, 1, 2], {}, "coordinates: expected shape"),
        ([[0], [1], [2]], {}, "coordinates: expected a batch index and 1 to 7"),
        (np.eye(3, 9, dtype=int), {}, "coordinates: expected a batch index and 1 to 7"),
        ([[0] + [s] * 7 for s in (-(2**30), 0, 2**30)], {}, "coordinates: .*128 key bits"),
        ([[0, 1], [0, 2]], {}, "features: has 3 rows, but there are 2"),
        ([[0, 1], [0, 2], [4, 3]], {"batch_size": 4}, "batch_size: is 4"),
        ([[0, 1], [0, 2], [0, 3]], {"batch_size": -1}, "batch_size: "),
        ([[0, 1], [0, 2], [0, 3]], {"tensor_stride": 0}, "tensor_stride: "),
        ([[0, 1], [0, 2], [0, 3]], {"duplicates": "avg"}, "duplicates: expected one of"),
    ],
)
def test_bad_coordinates(voxels, options, message):
    with pytest.raises(BAD_INPUT, match=message):
        sc.SparseTensor(np.ones((3, 1)), voxels, **options)


def test_bad_features():
    for features in (np.ones(1), np.ones((1, 1), int), [["a"]]):
        with pytest.raises(BAD_INPUT, match="features: "):
            sc.SparseTensor(features, [[0, 0]])
    x = sc.SparseTensor([[1.0]], [[0, 0]])
    with pytest.raises(ValueError, match="features: has 2 rows"):
        x.with_features(np.ones((2, 1)))

    @tf.function(input_signature=[tf.TensorSpec([None, 1])])
    def unchecked_while_tracing(features):
        return sc.nn.conv(x.with_features(features), np.ones((1, 1, 1)), [[0]])

    with pytest.raises(BAD_INPUT, match="features: has 2 rows"):
        unchecked_while_tracing(tf.ones((2, 1)))


def test_batch_size():
    assert sc.SparseTensor([[1.0]], [[2, 0]]).batch_size == 3
    assert sc.SparseTensor([[1.0]], [[2, 0]], batch_size=tf.constant(5)).batch_size == 5
    assert sc.SparseTensor(np.zeros((0, 1)), np.zeros((0, 2), int)).batch_size == 0


def test_from_manager_shares_the_set(rng):
    x = random_tensor(rng)
    rows = len(x.manager.coordinates(2))
    y = sc.SparseTensor.from_manager(np.ones((rows, 2)), x.manager, 2)
    assert y.manager is x.manager
    assert y.tensor_stride == (2, 2, 2)
    with pytest.raises(ValueError, match="features: has 1 rows"):
        sc.SparseTensor.from_manager(np.ones((1, 2)), x.manager, 2)


def address(tensor):
    return np.asarray(memoryview(tensor)).ctypes.data


def test_sets_and_maps_are_built_once(rng, on_cpu):
    """The results are views of the memo's arrays, so one address means one build."""
    x, target, offsets = random_tensor(rng), random_tensor(rng), sc.offsets.cube(3, 3)
    for query in (
        lambda m: m.coordinates(2),
        lambda m: m.kernel_map(offsets, 1, 2).neighbors_index,
        lambda m: m.kernel_map(offsets, 1, 1, target=target).neighbors_index,
    ):
        eager, traced = query(x.manager), tf.function(query)(x.manager)
        assert address(eager) == address(traced)


@pytest.mark.parametrize("part", [lambda c: c, lambda c: tf.reshape(c, [-1])[:16]])
def test_results_cannot_overwrite_the_memo(rng, part):
    """TensorFlow works in place on a tensor, or an aligned slice, that nothing else refers to."""
    x = random_tensor(rng)
    before = x.manager.coordinates(2).numpy().copy()
    negated = tf.function(lambda manager: -part(manager.coordinates(2)))(x.manager)
    np.testing.assert_array_equal(negated, -part(before))
    np.testing.assert_array_equal(x.manager.coordinates(2), before)


def test_nothing_outlives_its_managers():
    """Fresh clouds meet one that stays, in both directions. TensorFlow's allocator counts bytes."""
    code = """
        import numpy as np, tensorflow as tf, tf_sparseconv as sc
        from helpers import random_tensor
        rng, offsets, kernel = np.random.default_rng(0), sc.offsets.cube(3, 3), np.ones((27, 3, 3))
        kept = random_tensor(rng, count=3000, side=15)
        points = sc.PointTensor(np.ones((3000, 3)), rng.normal(size=(3000, 3)) * 4)
        def step():
            fresh = random_tensor(rng, count=3000, side=15)
            sc.nn.conv(fresh, kernel, offsets, target=kept)
            sc.nn.conv(kept, kernel, offsets, target=fresh)
            points.devoxelize(fresh + kept, "linear")
            sc.nn.conv(fresh, kernel, offsets, expand=True)
        def used():
            return tf.config.experimental.get_memory_info("CPU:0")["current"]
        step()
        before = used()
        for _ in range(20):
            step()
        assert before > 100_000 and used() == before, (before, used())
    """
    run_python(code, TF_CPU_ALLOCATOR_USE_BFC="true", **WITHOUT_GPUS)


def round_trip(handle):
    return tf.io.parse_tensor(tf.io.serialize_tensor(handle), tf.variant)


def test_handles_survive_serialisation(rng):
    voxels = random_voxels(rng, stride=2)
    manager = round_trip(sc.CoordinateManager(voxels, tensor_stride=2, batch_size=7)._handle)
    np.testing.assert_array_equal(raw.tfsc_coordinates(manager, tensor_stride=[2] * 3), voxels)
    assert raw.tfsc_batch_size(manager) == 7

    points = sc.PointTensor(np.ones((30, 1)), rng.normal(size=(30, 3)), voxel_size=0.7)
    x = points.voxelize()
    over = raw.tfsc_point_map(round_trip(points._handle), x.manager._handle, [1] * 3, linear=True)
    weights = tf.reshape(points._weights((1, 1, 1), tf.float64), [-1])
    assert_close(raw.tfsc_reduce(x.F, round_trip(over), weights), points.devoxelize(x, "linear"), 0)


def test_constant_coordinates_in_a_graph_give_the_same_bits(rng):
    """Constant folding may encode and decode the handles."""
    voxels, offsets = random_voxels(rng, 300), sc.offsets.cube(3, 3, 2)
    features, kernel = tf.random.normal([len(voxels), 4]), tf.random.normal([27, 4, 4])

    def there_and_back(features):
        y = sc.nn.conv(sc.SparseTensor(features, voxels), kernel, offsets, 2)
        return sc.nn.conv_transpose(y, kernel, offsets, 2).features

    assert_close(tf.function(there_and_back)(features), there_and_back(features), 0)


def test_wrong_handles_are_refused(rng):
    x = random_tensor(rng)
    for handle in (tf.zeros_like(x.manager._handle), x._batch_map().handle):
        with pytest.raises(BAD_INPUT, match="manager: expected a scalar that holds"):
            raw.tfsc_batch_size(handle)
