"""The tf.data stages, against NumPy."""

import math
import os

import keras
import numpy as np
import point_files
import pytest
import tensorflow as tf
from helpers import BAD_INPUT, WITHOUT_GPUS, assert_close, run_python
from numpy.testing import assert_array_equal

import tf_sparseconv as sc


def dataset_of(clouds):
    specs = {
        key: tf.TensorSpec([None, *part.shape[1:]][: part.ndim], part.dtype)
        for key, part in clouds[0].items()
    }
    return tf.data.Dataset.from_generator(lambda: iter(clouds), output_signature=specs)


def random_cloud(rng, count=300, rank=3):
    """Its first feature numbers the points."""
    return {
        "positions": rng.normal(size=(count, rank)) * 2 + 6e6,
        "features": np.column_stack([np.arange(count), rng.random(count)]).astype(np.float32),
        "labels": rng.integers(0, 2, count, np.uint8),
    }


def repeated(cloud, count):
    return tf.data.Dataset.from_tensors(cloud).repeat(count)


def test_crop(rng):
    cloud = random_cloud(rng)
    cloud["positions"][::2, 0] = np.nan
    centres = set()
    for cut in sc.data.crop(repeated(cloud, 8), (3, 2, math.inf), seed=0).as_numpy_iterator():
        rows = cut["features"][:, 0].astype(int)
        (centre,) = rows[~cut["positions"].any(axis=1)]
        moved = cloud["positions"] - cloud["positions"][centre]
        assert_array_equal(rows, np.flatnonzero((abs(moved[:, :2]) < (1.5, 1)).all(axis=1)))
        assert_array_equal(cut["positions"], moved[rows])
        assert_array_equal(cut["labels"], cloud["labels"][rows])
        centres.add(centre)
    assert len(centres) > 4


def test_augment_is_a_similarity_that_keeps_z_up_and_time_as_it_is():
    cloud = {"positions": np.eye(4), "features": np.ones((4, 1))}
    moved = sc.data.augment(repeated(cloud, 200), scale=(0.5, 2), seed=0)
    matrices = np.array([each["positions"] for each in moved.as_numpy_iterator()])
    factors, planes = matrices[:, 2, 2], matrices[:, :2, :2] / matrices[:, 2:3, 2:3]
    assert 0.5 <= factors.min() < 0.6 < 1.9 < factors.max() <= 2
    assert_close(planes @ planes.transpose(0, 2, 1), np.tile(np.eye(2), (200, 1, 1)))
    assert np.count_nonzero(matrices[:, 2:]) == 400 and (matrices[:, 3, 3] == 1).all()
    assert 70 < np.sum(np.linalg.det(planes) < 0) < 130
    assert np.histogram(np.arctan2(*planes[:, 1].T), 4, (-np.pi, np.pi))[0].min() > 30
    still = sc.data.augment(repeated(cloud, 9), rotate=False, scale=(1, 1), flip=False)
    assert all(np.array_equal(each["positions"], np.eye(4)) for each in still)


def test_a_seed_repeats_the_run_but_not_the_epoch(rng):
    clouds = repeated(random_cloud(rng), 3)

    def epochs(seed):
        changed = sc.data.augment(sc.data.crop(clouds, 4, seed=seed), seed=seed)
        return [[each["positions"].numpy().tobytes() for each in changed] for _ in range(2)]

    first = epochs(0)
    assert first == epochs(0) != epochs(1)
    assert first[0] != first[1]


@pytest.mark.parametrize("reduce", ["mean", "first", "max"])
def test_voxelize_equals_quantize(rng, reduce):
    clouds = [random_cloud(rng), random_cloud(rng, 0)]
    clouds[0]["positions"][5] = np.inf
    voxels = sc.data.voxelize(dataset_of(clouds), (1, 2, 3), reduce=reduce, ignore_label=-9)
    for actual, cloud in zip(voxels.as_numpy_iterator(), clouds, strict=True):
        expected = sc.data.quantize(**cloud, voxel_size=(1, 2, 3), reduce=reduce, ignore_label=-9)
        assert_array_equal(actual["coordinates"], expected.coordinates)
        assert_array_equal(actual["labels"], expected.labels)
        assert_close(actual["features"], expected.features, 1e-6)


def voxel_clouds(rng, lengths):
    return [
        {
            "coordinates": rng.integers(-9, 9, (length, 2)),
            "features": rng.random((length, 3)),
            "labels": rng.integers(0, 9, length),
        }
        for length in lengths
    ]


@pytest.mark.parametrize(
    ("options", "groups"),
    [
        ({"size": 3}, [[0, 1, 2], [3, 4, 5], [6]]),
        ({"max_voxels": 7}, [[0], [1, 2, 3], [4], [5, 6]]),
        ({"size": 2, "max_voxels": 7}, [[0], [1, 2], [3], [4], [5, 6]]),
    ],
)
def test_batch_equals_collate(rng, options, groups):
    clouds = voxel_clouds(rng, [9, 3, 4, 0, 20, 1, 2])
    batches = sc.data.batch(dataset_of(clouds), **options, row_lengths=True)
    for actual, group in zip(batches.as_numpy_iterator(), groups, strict=True):
        parts = {key: [clouds[index][key] for index in group] for key in clouds[0]}
        expected = sc.data.collate(**parts, row_lengths=True)
        tf.nest.map_structure(assert_array_equal, actual, expected)


def test_a_label_for_each_cloud_and_a_known_length(rng):
    cloud = {**random_cloud(rng), "labels": 7}
    batches = sc.data.batch(sc.data.voxelize(sc.data.crop(repeated(cloud, 5), 3), 1), 2)
    assert len(batches) == 3
    assert [labels.numpy().tolist() for _, labels in batches] == [[7, 7], [7, 7], [7]]


def test_empty_clouds_pass_but_may_not_vanish(rng):
    clouds = dataset_of([random_cloud(rng), random_cloud(rng, 0)])
    voxels = sc.data.voxelize(sc.data.augment(sc.data.crop(clouds, 3)), 1)
    ((inputs, _),) = sc.data.batch(voxels, 2, row_lengths=True)
    assert inputs["row_lengths"].numpy().tolist() == [len(inputs["features"]), 0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="row_lengths=True"):
        list(sc.data.batch(voxels, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda clouds: sc.data.crop(clouds, (1, 2)), "size: expected one positive length or 3"),
        (lambda clouds: sc.data.crop(clouds.batch(2), 1), "clouds: expected a dataset of dicts"),
        (lambda clouds: sc.data.augment(clouds, scale=0.1), "scale: expected a positive range"),
        (lambda clouds: sc.data.augment(clouds, vectors="a"), "vectors: expected a list"),
        (lambda clouds: sc.data.augment(clouds, vectors=["a"]), "vectors: expected one of"),
        (lambda clouds: sc.data.augment(clouds, vectors=["features"]), r"floats \[N, 3\]"),
        (lambda clouds: sc.data.voxelize(clouds, 0), "voxel_size: must be positive"),
        (lambda clouds: sc.data.batch(clouds.batch(2), 2), "voxels: expected a dataset of dicts"),
        (lambda clouds: sc.data.batch(sc.data.voxelize(clouds, 1)), "size: give this"),
        (lambda clouds: sc.data.prebuild_maps(clouds, keras.Sequential()), "one ToSparse"),
        (lambda clouds: sc.data.read_clouds("a.laz"), "paths: expected a list"),
        (
            lambda clouds: sc.data.crop(clouds.map(lambda c: {**c, "labels": c["labels"][1:]}), 1),
            "labels: has 299 rows",
        ),
    ],
)
def test_bad_input(rng, call, message):
    with pytest.raises(BAD_INPUT, match=message):
        call(repeated(random_cloud(rng), 2))


def small_network():
    """It reads maps through plans and through lists, both ways, and inside a nested model."""
    keras.utils.set_random_seed(0)
    inputs = sc.Input(2)
    fine = sc.layers.Conv3D(4, 3)(sc.layers.ToSparse()(inputs))
    coarse = keras.Sequential([sc.layers.Conv3D(4, 2, strides=2), sc.layers.Conv3D(4, 4)])(fine)
    x = sc.layers.Conv3DTranspose(4, 2, strides=2)(coarse) + sc.layers.AveragePooling3D(5, 1)(fine)
    model = keras.Model(inputs, sc.layers.ToFeatures()(sc.layers.Conv3D(2, 1)(x)))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    model.compile(keras.optimizers.SGD(1e-3), loss)
    return model


def test_from_files_to_fit(rng, tmp_path):
    paths = [tmp_path / "é.ply", tmp_path / "b.csv"]
    for path in paths:
        columns = [*rng.normal(size=(5, 400)), rng.integers(0, 2, 400, np.int32)]
        records = np.rec.fromarrays(columns, names="x,y,z,a,b,label")
        point_files.write(path, records)
    clouds = sc.data.read_clouds(paths, ["b", "a"], "label")
    last = list(clouds.as_numpy_iterator())[-1]
    assert_array_equal(last["features"], np.float32([records.b, records.a]).T)
    assert_array_equal(last["labels"], records.label)
    with pytest.raises(tf.errors.InvalidArgumentError, match="no column 'c'"):
        list(sc.data.read_clouds(paths, ["c"]))

    def batches():
        clouds = sc.data.read_clouds(paths, ["b", "a"], "label")
        changed = sc.data.augment(sc.data.crop(clouds.repeat(3), 3, seed=0), seed=0)
        return sc.data.batch(sc.data.voxelize(changed, 0.3), max_voxels=500)

    plain, ahead = small_network(), small_network()
    start = plain.get_weights()
    plain.fit(batches(), shuffle=False, verbose=0)
    ahead.fit(sc.data.prebuild_maps(batches(), ahead), shuffle=False, verbose=0)
    tf.nest.map_structure(assert_array_equal, plain.get_weights(), ahead.get_weights())
    assert not np.array_equal(start[0], plain.get_weights()[0])

    graph = tf.function(lambda: sc.data.prebuild_maps(batches(), ahead)).get_concrete_function()
    functions = graph.graph.as_graph_def().library.function
    kinds = [node.op for function in functions for node in function.node_def]
    assert "TfscPrebuild" in kinds
    assert len([kind for kind in kinds if "PyFunc" in kind]) == 1  # the reader


def memory_that_a_step_leaves():
    """Maps stay with their manager, so a step that builds any leaves more memory in use."""
    model, rng = small_network(), np.random.default_rng(0)
    batches = sc.data.batch(sc.data.voxelize(repeated(random_cloud(rng, 9000), 1), 0.3), 1)

    @tf.function
    def step(inputs):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(inputs, training=True))
        return tape.gradient(loss, model.trainable_weights)

    def in_use():
        return tf.config.experimental.get_memory_info("CPU:0")["current"]

    def left_by_step(inputs):
        before = in_use()
        step(inputs)
        return in_use() - before

    prebuilt = [
        sc.data.prebuild_maps(batches, model, training=training).get_single_element()[0]
        for training in (True, True, False)
    ]
    step(prebuilt.pop(0))  # the first run also allocates constants
    fresh = sc.SparseTensor(prebuilt[0]["features"].features, prebuilt[0]["coordinates"])
    return [left_by_step(each) for each in (*prebuilt, {**prebuilt[0], "features": fresh})]


def test_a_step_builds_no_map_of_its_own():
    code = "import test_pipeline; print(*test_pipeline.memory_that_a_step_leaves())"
    counting = {"TF_CPU_ALLOCATOR_USE_BFC": "true", **WITHOUT_GPUS}  # BFC keeps count
    printed = run_python(code, cwd=os.path.dirname(__file__), **counting)
    prebuilt, for_inference, not_prebuilt = map(int, printed.split()[-3:])
    assert prebuilt <= 0 < 100_000 < for_inference < not_prebuilt


@pytest.mark.parametrize("cropped", [False, True])
def test_float32_positions_give_every_voxel_or_are_refused(cropped):
    def voxel_count(start, dtype):
        positions = (start + 0.05 + 0.1 * np.arange(10))[:, np.newaxis].astype(dtype)
        clouds = repeated({"positions": positions, "features": np.ones((10, 1))}, 1)
        if cropped:
            clouds = sc.data.crop(clouds, 20).map(
                lambda cloud: {**cloud, "positions": cloud["positions"] + 0.05}
            )
        return len(sc.data.voxelize(clouds, 0.1).get_single_element()["coordinates"])

    assert voxel_count(6_277_550, np.float64) == voxel_count(-13_000, np.float32) == 10
    for start in (6_277_550, -6_277_550):
        with pytest.raises(BAD_INPUT, match="float32 is too coarse .* Keep them in float64"):
            voxel_count(start, np.float32)


@pytest.mark.parametrize("kind", [keras.Model, sc.Model])
def test_a_stage_after_prebuilding_is_used_or_refused(rng, kind):
    inputs = sc.Input(2, row_lengths=True)
    x = sc.layers.Conv3D(2, 3)(sc.layers.ToSparse()(inputs))
    model = kind(inputs, sc.layers.GlobalSumPooling()(x))
    voxels = sc.data.voxelize(repeated(random_cloud(rng), 1), 1)
    plain = sc.data.batch(voxels, 1, row_lengths=True)
    prebuilt = sc.data.prebuild_maps(plain, model)

    def output(batches, key, change):
        return model(batches.map(lambda x, _: {**x, key: change(x[key])}).get_single_element())

    doubled = (output(each, "features", lambda rows: 2 * rows) for each in (prebuilt, plain))
    assert_array_equal(*doubled)
    for key, change in (
        ("coordinates", lambda cells: cells * [1, -1, 1, 1]),
        ("coordinates", lambda cells: cells[1:]),
        ("row_lengths", lambda lengths: tf.pad(lengths, [[0, 1]])),
    ):
        with pytest.raises(BAD_INPUT, match="prebuild_maps the last stage"):
            output(prebuilt, key, change)
