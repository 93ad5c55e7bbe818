"""Small inputs that are known to break other sparse convolution libraries."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
import zoo
from helpers import (
    BAD_INPUT,
    as_float64,
    assert_close,
    random_tensor,
    run_python,
    too_large_to_emulate,
)

import tf_sparseconv as sc

CUBE = sc.offsets.cube(3, 3)
MERGES = ["mean", "sum", "max", "first"]


def line(positions, values, items=0, dtype="float32"):
    voxels = np.column_stack([np.broadcast_to(items, len(positions)), positions])
    return sc.SparseTensor(tf.cast(np.reshape(values, (len(voxels), -1)), dtype), voxels)


def mergers(features, how):
    """Every way to merge all rows into one."""
    count = len(features)
    yield sc.SparseTensor(features, np.zeros((count, 2), int), duplicates=how).features
    yield sc.PointTensor(features, np.zeros((count, 1))).voxelize(how).features
    if how != "first":
        x = sc.SparseTensor(features, np.column_stack([[0] * count, range(count)]))
        yield sc.nn.global_pool(x, how)
        yield sc.nn.pool(x, sc.offsets.cube(count, 1, count), count, reduce=how).features


@pytest.mark.parametrize("name", zoo.MODELS)
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_no_rows_through_every_layer(rng, name, wrap):
    make, make_batch = zoo.MODELS[name]
    model, batch = make(), tf.nest.map_structure(tf.constant, make_batch(rng))
    full = model(batch)

    def step(batch):
        with tf.GradientTape() as tape:
            outputs = model(batch, training=True)
        return outputs, tape.gradient(outputs, model.trainable_weights)

    outputs, gradients = wrap(step)({key: value[:0] for key, value in batch.items()})
    for key, y in full.items():
        assert outputs[key].shape == (0, *y.shape[1:]), key
    for weight, gradient in zip(model.trainable_weights, gradients, strict=True):
        np.testing.assert_array_equal(gradient, np.zeros(weight.shape), weight.path)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_no_rows_through_functions():
    x = sc.SparseTensor(np.zeros((0, 2)), np.zeros((0, 4)), batch_size=2)
    assert x.to_dense().shape == (2, 0, 0, 0, 2)
    assert sc.SparseTensor.from_tf_sparse(x.to_tf_sparse(3)).batch_size == 2
    assert sc.SparseTensor.from_ragged(*x.to_ragged()).batch_size == 2
    assert x.manager.find([[0, 0, 0, 0]], 2).numpy().tolist() == [-1]
    assert x.manager.kernel_map(CUBE, 1, 2).pairs()[0].to_list() == [[]] * 27
    assert sc.ops.sparse_conv(np.ones((3, 2, 5)), x.F, None, [], [], None, [0]).shape == (0, 5)
    assert not np.any(sc.ops.sparse_conv(np.ones((3, 2, 5)), x.F, [], [], [], [], [0, 0, 0]))
    assert sc.ops.invert_neighbors_list(2, [], [0], None)[1].numpy().tolist() == [0, 0, 0]
    voxels = sc.data.quantize(np.zeros((0, 3)), 1, np.zeros((0, 2)), np.zeros(0, int))
    assert (voxels.coordinates.shape, voxels.features.shape) == ((0, 3), (0, 2))


def test_pruning_everything_then_more_layers(rng):
    x = random_tensor(rng, 4, "float32", side=4)
    for key, y in zoo.voxel_outputs(sc.nn.prune(x, np.zeros(len(x.F), bool)), 3).items():
        assert len(sc.features(y)) == (2 if key.startswith(("global", "dense")) else 0)
        assert not np.any(sc.features(y))


@pytest.mark.parametrize("how", ["mean", "sum", "max"])
def test_an_empty_item_keeps_its_place(how):
    x = line([0, 0], [-3, -5], items=[2, 0])
    points = sc.PointTensor(x.F, np.zeros((2, 1)), batch_index=[2, 0])
    for tensor in (x, points, points.voxelize(), sc.nn.pool(x, [[0]], 2, expand=True)):
        assert sc.nn.global_pool(tensor, how).numpy().tolist() == [[-5], [0], [-3]]
    assert x.to_ragged()[0].to_list() == [[[-5]], [], [[-3]]]
    assert x.to_dense()[:, 0, 0].numpy().tolist() == [-5, 0, -3]


def test_zeros_and_empty_borders_to_sparse_and_back():
    image = np.zeros((1, 3, 5, 1), np.float32)
    image[0, :, 1:4] = 7
    for dense in (np.zeros((4, 8, 8, 1), np.float32), image):
        for x in (
            sc.SparseTensor.from_dense(dense),
            sc.SparseTensor.from_tf_sparse(tf.sparse.from_dense(dense)),
        ):
            np.testing.assert_array_equal(x.to_dense(dense.shape[1:3]), dense)
            np.testing.assert_array_equal(
                tf.sparse.to_dense(x.to_tf_sparse(dense.shape[1:3])), dense
            )


@pytest.mark.parametrize("rows", [0, 1])
def test_normalising_one_voxel_or_none(rows):
    x = sc.SparseTensor(np.full((rows, 2), 5, np.float32), np.zeros((rows, 2), int))
    layers = (
        sc.layers.BatchNormalization(),
        sc.layers.InstanceNormalization(),
        sc.layers.GroupNormalization(1),
    )
    for layer in layers:
        np.testing.assert_array_equal(layer(x, training=True), np.zeros((rows, 2)))
    assert_close(layers[0].moving_mean, [0.05 * rows] * 2, 1e-6)
    assert_close(layers[0].moving_variance, [1 - 0.01 * rows] * 2, 1e-6)


def test_unsorted_clouds_batched_then_split():
    clouds = [[[5], [1], [3]], [[2], [-7]]]
    x = sc.layers.ToSparse()(sc.data.collate(clouds, [np.float32(c) for c in clouds]))
    features, coordinates = sc.nn.conv(x, [[[1.0]]], [[0]]).to_ragged()
    assert features.to_list() == coordinates.to_list() == clouds


def test_the_same_voxels_in_another_order():
    a, b = line([1, 2, 3], [1, 2, 3]), line([3, 1, 2], [30, 10, 20])
    for y in (a + b, sc.nn.union([a, b]), keras.layers.Add()([a, b]), tf.add_n([a, b])):
        assert y.numpy().tolist() == [[11], [22], [33]]
    for y in (sc.nn.concat_union([a, b]), keras.layers.Concatenate()([a, b])):
        assert y.numpy().tolist() == [[1, 10], [2, 20], [3, 30]]
    assert sc.nn.prune(a, b > 25).numpy().tolist() == [[3]]
    assert sc.nn.conv(a, [[[1.0]]], [[0]], importance=b).numpy().tolist() == [[10], [40], [90]]


def test_the_same_bits_on_every_run_and_thread_count():
    code = """
        import hashlib, sys, numpy as np, tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
        import keras, tf_sparseconv as sc
        keras.utils.set_random_seed(0)
        rng, L = np.random.default_rng(0), sc.layers
        features = tf.random.normal([140_000, 8])
        positions = tf.constant(rng.random((140_000, 3)) * 60)
        layers = [L.Conv3D(16, 3), L.BatchNormalization("relu"), L.MaxPooling3D(3, 2),
                  L.DepthwiseConv3D(3), L.GroupNormalization(2),
                  L.Conv3DTranspose(8, 2, 2, expand=True, normalize=True)]
        for _ in range(2):
            with tf.GradientTape() as tape:
                tape.watch([features, positions])
                points = sc.PointTensor(features, positions)
                x = y = points.voxelize()
                for layer in layers:
                    y = layer(y, training=True)
                results = [points.devoxelize(x + y, "linear", True).F]
                results += [sc.nn.global_pool(y), points.splat().F]
                squares = [each * each for each in results]
            weights = [w for layer in layers for w in layer.trainable_weights]
            results += tape.gradient(squares, [features, positions, *weights])
            assert len(x.F) > 100_000
            print(hashlib.sha256(b"".join(each.numpy().tobytes() for each in results)).hexdigest())
    """
    digests = [digest for threads in (1, 4) for digest in run_python(code, threads).split()]
    assert digests == digests[:1] * 4


def test_ten_items_in_shuffled_rows(rng):
    items = rng.permutation(np.arange(100) % 10)
    for x in (
        line(range(100), items, items),
        sc.PointTensor(1.0 * items[:, None], [[0.0]] * 100, batch_index=items),
    ):
        for how, factor in (("mean", 1), ("max", 1), ("sum", 10)):
            np.testing.assert_array_equal(sc.nn.global_pool(x, how)[:, 0], np.arange(10) * factor)
        np.testing.assert_array_equal(sc.nn.broadcast(x, np.arange(10.0)[:, None]), x)


@pytest.mark.parametrize("how", MERGES)
@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_labels_that_disagree(how, dtype):
    positions, labels = [[0.1], [0.2], [1.1], [1.2]], np.array([11, 11, 20, 21], dtype)
    voxels = sc.data.quantize(positions, 1, labels=labels, reduce=how)
    assert (voxels.labels.tolist(), voxels.inverse.tolist()) == ([11, -1], [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("how", "row"), list(zip(MERGES, [[3, 4], [6, 8], [4, 5], [2, 3]], strict=True))
)
def test_one_voxel_twice(how, row):
    features = np.float32([[2, 3], [4, 5]])
    with pytest.raises(BAD_INPUT, match="rows 0 and 1 are both"):
        sc.SparseTensor(features, [[0, 1], [0, 1]])
    for merged in (
        *mergers(features, how),
        sc.data.quantize([[0], [0]], 1, features, reduce=how)[1],
    ):
        np.testing.assert_array_equal(merged, [row])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_features_are_summed_in_float32(dtype):
    ones = tf.ones((10_000, 1), dtype)
    x, window = line(range(10_000), ones, dtype=dtype), sc.offsets.cube(10_000, 1, 10_000)
    kernel = tf.Variable(tf.ones((10_000, 1, 1)))
    for mean in (
        *mergers(ones, "mean"),
        sc.data.quantize(np.zeros((10_000, 1)), 1, ones.numpy()).features,
        sc.nn.conv(x, kernel, window, 10_000, normalize=True),
    ):
        assert (as_float64(mean).tolist(), tf.as_dtype(mean.dtype)) == ([[1]], dtype)
    norm = sc.layers.BatchNormalization(momentum=0, dtype=f"mixed_{dtype}")
    norm(x * 512, training=True)
    assert norm.moving_mean.numpy().tolist() == [512]


def test_only_negative_features_under_any_max():
    features = tf.constant([[-3.0], [-1.0], [-2.0]])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(features)
        maxima = list(mergers(features, "max"))
    for maximum in maxima:
        assert maximum.numpy().tolist() == [[-1]]
        assert tape.gradient(maximum, features).numpy().tolist() == [[0], [1], [0]]
    assert sc.data.quantize([[0]] * 3, 1, features, reduce="max").features.tolist() == [[-1]]


def test_survey_coordinates():
    positions = 6_277_500.125 + 0.25 * np.arange(100.0)[:, None]
    for voxelize in (
        lambda p: sc.data.quantize(p, 0.25).coordinates[:, 0],
        lambda p: sc.PointTensor(np.ones((100, 1)), p, voxel_size=0.25).voxelize().C[:, 1],
    ):
        np.testing.assert_array_equal(voxelize(positions), 25_110_000 + np.arange(100))
        np.testing.assert_array_equal(voxelize(positions.tolist()), 25_110_000 + np.arange(100))
        with pytest.raises(BAD_INPUT, match="float32 is too coarse .* float64"):
            voxelize(positions.astype(np.float32))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_positions_that_are_not_finite(bad, tmp_path):
    positions = np.float32([[1, 1, 1], [0, bad, 0], [2, 2, 2]])
    voxels = sc.data.quantize(positions, 1, [[1.0], [2.0], [3.0]], [4, 5, 6])
    assert (voxels.dropped, voxels.inverse.tolist()) == (1, [0, -1, 1])
    assert (voxels.features.tolist(), voxels.first_index.tolist()) == ([[1], [3]], [0, 2])
    np.column_stack([positions, np.float32([7, 8, 9])]).tofile(tmp_path / "scan.bin")
    points = sc.io.read_points(tmp_path / "scan.bin")
    assert (points.dropped, points.attributes["intensity"].tolist()) == (1, [7, 9])
    with pytest.raises(BAD_INPUT, match="positions: row 1 .* not finite"):
        sc.PointTensor(np.ones((3, 1)), positions)


@pytest.mark.skipif(
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 18e9, reason="needs 18 GB of memory"
)
@pytest.mark.large
def test_more_than_2_to_the_31_feature_values():
    """4 GiB of float16, so that byte and element offsets both pass int32."""
    code = """
        import numpy as np, tensorflow as tf, tf_sparseconv as sc
        rows, width = 2**21 + 8, 1024
        column = tf.cast(tf.range(rows)[:, None] % 61, tf.float16)
        x = sc.SparseTensor(tf.broadcast_to(column, [rows, width]), np.c_[[0] * rows, range(rows)])
        last, before = (rows - 1) % 61, (rows - 2) % 61
        def tail(function, *others):
            with tf.GradientTape() as tape:
                tape.watch([x, *others])
                y = function().features
            gradients = tape.gradient(y, [x.features, *others], y)
            return [float(y[-1, -1]), *(each[-1].numpy().ravel()[-1] for each in gradients)]
        kernel, end = tf.ones([1, width, 1]) / width, sc.SparseTensor([[0.0]], [[0, rows - 2]])
        convolved = tail(lambda: sc.nn.conv(x, kernel, [[1]], target=end), kernel)
        assert convolved == [last, last / width, last**2]
        assert tail(lambda: sc.nn.pool(x, [[0], [1]], target=end)) == [last, last]
        summed = tail(lambda: sc.nn.pool(x, [[0], [1]], reduce="sum", target=end))
        assert summed == [last + before] * 2
        norm = sc.layers.BatchNormalization(momentum=0, dtype="mixed_float16")
        y, slope = tail(lambda: norm(x, training=True))
        assert abs(y - (last - 30) / 310**0.5) < 0.01 and abs(slope) < 0.01
    """
    run_python(code)


def test_scattered_points_need_no_capacity(rng):
    x = sc.PointTensor(np.ones((1000, 1)), rng.random((1000, 3)) * 200, voxel_size=0.2).voxelize()
    y = sc.nn.conv(x, np.ones((27, 1, 1)), CUBE, expand=True)
    assert (len(y.features), np.sum(y)) == (27_000, 27_000)


def test_negative_voxels_to_dense():
    x = line([-2, 3], [1, 2])
    for convert in (x.to_dense, x.to_tf_sparse):
        with pytest.raises(BAD_INPUT, match="Pass an origin"):
            convert()
    assert x.to_dense(origin=-2).numpy().ravel().tolist() == [1, 0, 0, 0, 0, 2]
    assert x.coordinates.numpy().tolist() == [[0, -2], [0, 3]]


def test_expanding_an_even_kernel():
    x, offsets = sc.SparseTensor.from_dense(np.ones((1, 2, 2, 1))), sc.offsets.cube(2, 2)
    for y in (
        sc.nn.conv(x, np.ones((4, 1, 1)), offsets, expand=True),
        sc.nn.pool(x, offsets, reduce="sum", expand=True),
    ):
        np.testing.assert_array_equal(
            y.to_dense(origin=-1)[0, :, :, 0], np.outer([1, 2, 1], [1, 2, 1])
        )


@pytest.mark.parametrize("function", [sc.nn.conv, sc.nn.conv_transpose])
def test_size_1_equals_the_general_path(rng, function):
    x, kernel = random_tensor(rng, tensor_stride=2), rng.normal(size=(1, 3, 5))
    general = np.pad(kernel, [(13, 13), (0, 0), (0, 0)])
    strided = {"strides": 2, "expand": function is sc.nn.conv_transpose}
    for options in ({}, {"target": random_tensor(rng, tensor_stride=2)}, strided):
        y = function(x, kernel, [[0, 0, 0]], **options)
        assert_close(y, function(x, general, CUBE, options.get("strides", 1), target=y), 0)


def test_union_and_its_gradients():
    a, b = line([3, 5], [1, 1]), line([4, 5, 6], [1, 1, 1])
    with tf.GradientTape() as tape:
        tape.watch([a, b])
        y = (a + b).features
    assert y.numpy().ravel().tolist() == [1, 1, 2, 1]
    gradients = tape.gradient(y, [a, b], tf.constant([[3.0], [4], [5], [6]]))
    assert [g.numpy().ravel().tolist() for g in gradients] == [[3, 5], [4, 5, 6]]


def test_interpolating_into_a_gap_and_far_away():
    x, points = line([0, 2], [4, 8]), sc.PointTensor(np.ones((3, 1)), [[0.5], [100], [1.5]])
    assert points.devoxelize(x, "linear").numpy().ravel().tolist() == [2, 0, 4]
    assert_close(points.devoxelize(x, "linear", normalize=True), [[4], [0], [8]], 1e-6)
    assert points.devoxelize(x).numpy().ravel().tolist() == [4, 0, 0]


def test_an_off_centre_weight_after_saving_and_pickling(tmp_path):
    inputs, layer = sc.Input(2), sc.layers.Conv3D(2, 3, use_bias=False)
    model = keras.Model(inputs, layer(sc.layers.ToSparse()(inputs)))
    dense_kernel = np.zeros((3, 3, 3, 2, 2))
    dense_kernel[2, 1, 0, 0, 1] = 1
    layer.kernel.assign(dense_kernel.reshape(27, 2, 2))
    model.save(tmp_path / "model.keras")
    batch = {
        "features": np.float32([[1, 2], [3, 4]]),
        "coordinates": np.int32([[0] * 4, [0, 1, 0, -1]]),
    }
    for copy in (
        keras.models.load_model(tmp_path / "model.keras"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert copy(batch).numpy().tolist() == [[0, 3], [0, 0]]


def test_one_kernel_index_twice_in_a_row():
    filters = tf.ones((1, 1, 1))
    with tf.GradientTape() as tape:
        tape.watch(filters)
        y = sc.ops.sparse_conv(filters, [[2.0], [3.0]], None, [0, 1], [0, 0], None, [0, 2])
    assert (y.numpy().item(), tape.gradient(y, filters).numpy().item()) == (5, 5)


def test_tensors_built_and_shared_in_parallel(rng):
    x, kernel = random_tensor(rng, count=3000, side=16), rng.normal(size=(27, 3, 3))

    def moved(shift):
        fresh = sc.SparseTensor(x.features, x.coordinates + tf.stack([0, shift, 0, 0]))
        return sc.nn.conv(fresh, kernel, CUBE) + sc.nn.conv(x, kernel, CUBE, target=fresh)

    in_datasets = tf.data.Dataset.range(16, output_type=tf.int32).map(moved, num_parallel_calls=4)
    with ThreadPoolExecutor(4) as pool:
        for shift, results in enumerate(zip(in_datasets, pool.map(moved, range(16)), strict=True)):
            for y, device in zip(results, ("CPU", None), strict=True):  # datasets run on the CPU
                with tf.device(device):
                    assert_close(y, moved(shift), 0)


@too_large_to_emulate
@pytest.mark.parametrize("size", [16, 32])
def test_expanding_a_large_window_counts_the_pairs_that_it_has(size):
    """Voxels times offsets is 2**31 at size 32, but each voxel lies in one window."""
    voxels = np.indices((1, 256, 256, 1)).reshape(4, -1).T
    x = sc.SparseTensor(np.ones((len(voxels), 1)), voxels)
    y = sc.nn.pool(x, sc.offsets.cube(size, 3, padding=0), size, reduce="sum", expand=True)
    corners = np.indices((1, 256 // size, 256 // size, 1)).reshape(4, -1).T * size
    np.testing.assert_array_equal(y.coordinates, corners)
    np.testing.assert_array_equal(y.features, np.full((len(corners), 1), size**2))
