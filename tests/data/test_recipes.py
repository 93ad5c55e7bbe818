"""Label maps, majority labels and mixing."""

import collections

import numpy as np
import pytest
import tensorflow as tf
from helpers import BAD_INPUT, DATA, assert_close, needs_data
from numpy.testing import assert_array_equal
from test_pipeline import dataset_of, random_cloud, repeated
from test_pipeline_boxes import marked_boxes

import tf_sparseconv as sc


def test_label_maps(tmp_path):
    codes = np.uint32([0, 10, 252, 60, 52, 81, 259, 999])
    np.ones((8, 4), np.float32).tofile(tmp_path / "a.bin")
    (codes + (10 << 16)).tofile(tmp_path / "a.label")

    def labels(label_map, names=("label", "instance")):
        (cloud,) = sc.data.read_clouds([tmp_path / "a.bin"], labels=names, label_map=label_map)
        assert_array_equal(cloud["labels"]["instance"], 10)
        return cloud["labels"]["label"].numpy().tolist()

    assert labels({60: 7, 10: 0}) == [-1, 0, -1, 7, -1, -1, -1, -1]
    names = [(*sc.data.SEMANTIC_KITTI_CLASSES, None)[each] for each in labels("semantickitti")]
    assert names == [None, "car", "car", "road", None, "traffic-sign", "other-vehicle", None]
    for bad in ("kitti", {}, {1: "car"}, [1, 2]):
        with pytest.raises(BAD_INPUT, match="label_map: expected"):
            labels(bad)
    with pytest.raises(ValueError, match="label_map: needs labels"):
        labels({1: 0}, None)


def test_a_label_map_of_many_points_with_few_codes(tmp_path, rng):
    codes, label_map = rng.integers(0, 9, 99), {-4: 1, 0: 5, 3: 0, 8: 2, 700: 3}
    np.ones((99, 4), np.float32).tofile(tmp_path / "a.bin")
    np.uint32(codes).tofile(tmp_path / "a.label")
    (cloud,) = sc.data.read_clouds([tmp_path / "a.bin"], labels="label", label_map=label_map)
    assert_array_equal(cloud["labels"], [label_map.get(code, -1) for code in codes])


@pytest.mark.parametrize(("ignored", "shape"), [(-1, ()), (2, (2,))])
def test_majority_labels(rng, ignored, shape):
    cloud = {**random_cloud(rng), "labels": rng.integers(-1, 3, (300, *shape))}
    options = {"voxel_size": 2, "ignore_label": ignored, "label_reduce": "majority"}
    quantized = sc.data.quantize(**cloud, **options)
    empty = {key: part[:0] for key, part in cloud.items()}
    voxels, none = sc.data.voxelize(dataset_of([cloud, empty]), **options)
    assert len(none["labels"]) == len(sc.data.quantize(**empty, **options).labels) == 0

    def winner(labels):
        votes = collections.Counter(labels[labels != ignored].tolist())
        return min(votes, key=lambda label: (-votes[label], label), default=ignored)

    cells = np.floor(cloud["positions"] / 2)
    members = [cloud["labels"][(cells == each).all(axis=1)] for each in quantized.coordinates]
    expected = [np.apply_along_axis(winner, 0, each) for each in members]
    assert_array_equal(quantized.labels, expected)
    assert_array_equal(voxels["labels"], expected)


@needs_data
def test_a_majority_keeps_thin_classes_of_a_real_scan():
    clouds = sc.data.read_clouds([DATA / "scans/semantickitti_00_000000.bin"], [], "label").cache()
    agreed, voted = (
        np.sum(next(iter(sc.data.voxelize(clouds, 0.2, label_reduce=each)))["labels"] == 60)
        for each in ("agree", "majority")
    )
    assert voted > 1.3 * agreed > 0


def sweeps(rng, count=3):
    """The same points, with each sweep's number as their label."""
    turns, rises = rng.uniform(-np.pi, np.pi, 400), rng.uniform(-0.4, 0.05, 400)
    positions = np.column_stack([np.cos(turns), np.sin(turns), rises]) * rng.uniform(2, 9, (400, 1))
    features = np.float32(np.column_stack([np.arange(400), turns, rises]))
    cloud = {"positions": positions, "features": features, "normals": positions / 2}
    return [{**cloud, "labels": np.full(400, n), "site": np.array(n)} for n in range(count)]


def test_mix3d_joins_each_cloud_with_the_next(rng):
    clouds = [marked_boxes(rng, count) for count in (2, 0, 3)]
    mixed = list(sc.data.mix(dataset_of(clouds), "mix3d").as_numpy_iterator())
    for actual, own, other in zip(mixed, clouds, clouds[1:] + clouds[:1], strict=True):
        for key in own:
            assert_array_equal(actual[key], np.concatenate([own[key], other[key]]))


@pytest.mark.parametrize("kind", ["polar", "laser"])
def test_each_direction_comes_from_one_of_the_two(rng, kind):
    cuts = set()
    for cloud in sc.data.mix(dataset_of(sweeps(rng)).repeat(9), kind, seed=0).as_numpy_iterator():
        rows, turns, rises = cloud["features"].T
        assert sorted(rows) == list(range(400))
        assert set(cloud["labels"]) == {cloud["site"], (cloud["site"] + 1) % 3}
        is_own = (cloud["labels"] == cloud["site"])[np.argsort(turns if kind == "polar" else rises)]
        changes = np.flatnonzero(is_own[1:] != is_own[:-1])
        cuts.add(changes[0] if kind == "polar" else len(changes))
        assert kind == "laser" or (len(changes) <= 2 and 160 < is_own.sum() < 240)
    assert cuts == {2, 3, 4, 5} if kind == "laser" else len(cuts) > 20


@pytest.mark.parametrize("kind", ["polar", "laser"])
def test_an_empty_cloud_gives_no_points_to_a_mixture(rng, kind):
    full = {**sweeps(rng, 1)[0], "labels": np.arange(400), "none": np.zeros((400, 0))}
    del full["site"]
    empty = {key: part[:0] for key, part in full.items()}
    first, neither, last = sc.data.mix(dataset_of([full, empty, empty]), kind, seed=0)
    assert len(neither["positions"]) == 0
    for cloud in (first, last):
        assert 0 < len(cloud["labels"]) < 400
        for key in full:
            assert_array_equal(cloud[key], full[key][cloud["labels"].numpy()])


def test_a_share_is_mixed_and_a_seed_repeats_it(rng):
    clouds = repeated(random_cloud(rng, 5), 200)

    def epochs():
        mixed = sc.data.mix(clouds, "mix3d", 0.25, seed=0)
        assert len(mixed) == 200
        return [[len(each["labels"]) for each in mixed] for _ in range(2)]

    first, second = epochs()
    assert [first, second] == epochs() and first != second and 30 < first.count(10) < 70


def test_things_are_pasted_turned(rng):
    own, other = sweeps(rng, 2)
    other["labels"][:9] = 7
    options = {"paste": [7, 8], "vectors": ["normals"], "seed": 0}
    cloud = next(sc.data.mix(dataset_of([own, other]), "polar", **options).as_numpy_iterator())
    assert_array_equal(cloud["features"][400:, 0], [*range(9)] * 2)
    assert_close(cloud["normals"], cloud["positions"] / 2)
    flat = [x[..., 0] + 1j * x[..., 1] for x in (cloud["positions"][400:], other["positions"][:9])]
    turns = flat[0].reshape(2, 9) / flat[1]
    assert abs(turns - np.exp(1j * np.angle(turns[:, :1]))).max() < 1e-9
    assert len({1, *turns[:, 0].round(3)}) == 3


def test_bad_input(rng):
    clouds, boxed = repeated(random_cloud(rng), 2), repeated(marked_boxes(rng), 2)
    flat = clouds.map(lambda x: {"positions": x["positions"][:, :2], "features": tf.ones((300, 1))})
    for call, message in (
        (lambda: sc.data.mix(clouds, "cut"), "kind: expected one of"),
        (lambda: sc.data.mix(clouds, "polar", 2), "probability: expected 0 to 1"),
        (lambda: sc.data.mix(boxed, "laser"), "would cut through boxes"),
        (lambda: sc.data.mix(flat, "laser"), "at least 3 axes"),
        (lambda: sc.data.mix(flat, "polar", paste=[1]), 'paste: needs "labels"'),
        (lambda: sc.data.voxelize(clouds, 1, label_reduce="mode"), "label_reduce: expected"),
    ):
        with pytest.raises(BAD_INPUT, match=message):
            call()
