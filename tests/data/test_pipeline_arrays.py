"""Weights, targets, several labels and SemanticKITTI's files in the pipeline; copies to devices."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import BAD_INPUT, DATA, assert_close, needs_data, random_tensor
from numpy.testing import assert_array_equal

import tf_sparseconv as sc


def rich_cloud(rng, count=200):
    """Its only feature numbers the points."""
    return {
        "positions": rng.normal(size=(count, 3)),
        "features": np.arange(count, dtype=np.float32)[:, np.newaxis],
        "labels": {"kind": rng.integers(0, 2, count), "flow": rng.random((count, 3)), "site": 4},
        "weights": rng.integers(1, 4, count),
        "ring": rng.integers(0, 2, count, np.int32),
    }


def test_crop_and_augment_keep_each_array_with_its_point(rng):
    cloud = rich_cloud(rng)
    clouds = sc.data.augment(sc.data.crop(tf.data.Dataset.from_tensors(cloud), 2, seed=0))
    (cut,) = clouds.as_numpy_iterator()
    rows = cut["features"][:, 0].astype(int)
    assert 0 < len(rows) < 200 and cut["labels"]["site"] == 4
    assert_array_equal(cut["labels"]["flow"], cloud["labels"]["flow"][rows])
    assert_array_equal(cut["ring"], cloud["ring"][rows])


def test_voxelize_averages_floats_and_weights_and_votes_integers(rng):
    cloud = rich_cloud(rng)
    (voxels,) = sc.data.voxelize(tf.data.Dataset.from_tensors(cloud), 1, reduce="max")
    labels = cloud["labels"]
    for row, cell in enumerate(voxels["coordinates"].numpy()):
        inside = (np.floor(cloud["positions"]) == cell).all(axis=1)
        assert_close(voxels["labels"]["flow"][row], labels["flow"][inside].mean(0))
        assert_close(voxels["weights"][row], cloud["weights"][inside].mean(), 1e-6)
        for voted, given in (
            (voxels["labels"]["kind"], labels["kind"]),
            (voxels["ring"], cloud["ring"]),
        ):
            found = set(given[inside])
            assert voted[row] == (found.pop() if len(found) == 1 else -1)


def test_batch_equals_collate_and_trains_a_model_with_several_outputs(rng):
    voxels = sc.data.voxelize(tf.data.Dataset.from_tensors(rich_cloud(rng)).repeat(2), 1)
    clouds = list(voxels.as_numpy_iterator())
    expected = sc.data.collate(**{key: [each[key] for each in clouds] for key in clouds[0]})
    batches = sc.data.batch(voxels, 2)
    tf.nest.map_structure(assert_array_equal, next(batches.as_numpy_iterator()), expected)
    inputs, labels, weights = expected
    assert set(inputs) == {"features", "coordinates", "ring"} and labels["site"].tolist() == [4, 4]

    entry = sc.Input(1)
    x = sc.layers.ToSparse()(entry)
    model = sc.Model(entry, {"kind": keras.layers.Dense(2)(x), "flow": keras.layers.Dense(3)(x)})
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(loss={"kind": entropy, "flow": "mse"})
    outputs, known = model.predict(inputs, verbose=0), labels["kind"] >= 0
    wanted = entropy(labels["kind"][known], outputs["kind"][known], weights[known])
    wanted += np.mean(np.mean((outputs["flow"] - labels["flow"]) ** 2, axis=1) * weights)
    per_voxel = batches.map(lambda x, y, w: (x, {key: y[key] for key in outputs}, w))
    assert_close(model.evaluate(per_voxel, verbose=0)[0], wanted, 1e-5)


def test_collate_joins_dicts_of_labels():
    clouds, features = [[[1], [2]], [[3]]], [[[1], [1]], [[1]]]
    by_cloud = [{"kind": [7, 8], "site": 1}, {"kind": [9], "site": 2}]
    for labels in (by_cloud, {"kind": [[7, 8], [9]], "site": [1, 2]}):
        joined = sc.data.collate(clouds, features, labels)[1]
        assert {k: v.tolist() for k, v in joined.items()} == {"kind": [7, 8, 9], "site": [1, 2]}
    with pytest.raises(ValueError, match="labels: expected a dict with the same keys"):
        sc.data.collate(clouds, features, [by_cloud[0], {"kind": [9]}])
    with pytest.raises(TypeError, match="row_length: expected an entry for each cloud"):
        sc.data.collate(clouds, features, row_length=True)
    with pytest.raises(ValueError, match="weights: cloud 1 has 1 voxels"):
        sc.data.collate(clouds, features, by_cloud, weights=[[1, 1], [1, 1]])


def test_semantic_kitti_labels_and_positions_as_features(rng, tmp_path):
    scan, label_file = tmp_path / "velodyne" / "7.bin", tmp_path / "labels" / "7.label"
    points, classes = rng.random((9, 4), np.float32), rng.integers(0, 260, 9)
    points[3, 0] = np.nan
    for path in (scan, label_file):
        path.parent.mkdir()
    points.tofile(scan)
    clouds = sc.data.read_clouds([scan], ["x", "z", "intensity", "instance"], "label")
    with pytest.raises(BAD_INPUT, match="has no labels, as neither"):
        list(clouds)
    np.uint32(classes[:8]).tofile(label_file)
    with pytest.raises(BAD_INPUT, match="4 bytes for each of the 9 points"):
        list(clouds)
    np.uint32(classes + (5 << 16)).tofile(label_file)
    (cloud,) = clouds
    assert_array_equal(cloud["labels"], np.delete(classes, 3))
    assert_array_equal(cloud["features"][:, :3], np.delete(points, 3, axis=0)[:, [0, 2, 3]])
    assert_array_equal(cloud["features"][:, 3], 5)


@needs_data
def test_a_real_scan_finds_the_labels_beside_it():
    (cloud,) = sc.data.read_clouds([DATA / "scans/semantickitti_00_000000.bin"], ["z"], "label")
    road = cloud["features"].numpy()[cloud["labels"] == 40]
    assert len(road) > 10_000 and -2 < np.median(road) < -1.5  # the sensor is 1.73 m above it


@pytest.mark.parametrize(
    "stage", [tf.data.experimental.prefetch_to_device, tf.data.experimental.copy_to_device]
)
def test_our_tensors_are_copied_to_a_device(rng, stage):
    x, device = random_tensor(rng), (tf.config.list_logical_devices())[-1].name
    points = sc.PointTensor(rng.random((5, 2)), rng.random((5, 3)), voxel_size=0.5)
    given = x, points, x.manager, x.manager.kernel_map(sc.offsets.cube(3, 3), 1, 1)

    def contents(x, points, manager, lists):
        return x.F, x.C, points.voxelize().F, manager.coordinates(2), lists.neighbors_index

    with tf.device("CPU"):
        dataset = tf.data.Dataset.from_tensors(given)
    dataset = dataset.apply(stage(device))
    with tf.device(device):
        copied = next(iter(dataset))
    for actual, expected in zip(contents(*copied), contents(*given), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("as_voxels", [False, True])
def test_arrays_of_a_whole_cloud_pass_every_stage_and_are_stacked(rng, as_voxels):
    cloud, pose, tags = rich_cloud(rng), rng.random((4, 4)), np.arange(3)
    clouds = sc.data.crop(tf.data.Dataset.from_tensors({**cloud, "pose": pose}).repeat(2), 2)
    clouds = clouds.map(lambda x: {**x, "labels": {**x["labels"], "tags": tags}})
    clouds = sc.data.augment(clouds)
    clouds = sc.data.voxelize(clouds, 1) if as_voxels else clouds
    ((inputs, labels, _),) = sc.data.batch(clouds, 2, per_cloud=["pose", "tags"])
    assert_array_equal(inputs["pose"], [pose, pose])
    assert_array_equal(labels["tags"], [tags, tags])
    assert len(labels["kind"]) == len(inputs["features"])
    for names, message in ((["tags"], "pose: must have a row .* per_cloud"), (["a"], "one of")):
        with pytest.raises(BAD_INPUT, match=message):
            list(sc.data.batch(clouds, 2, per_cloud=names))
