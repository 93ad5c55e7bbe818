"""Files read on the threads of `tf.data`."""

import numpy as np
import point_files
import pytest
from helpers import BAD_INPUT, assert_close
from numpy.testing import assert_array_equal

import tf_sparseconv as sc


def test_colours_packed_in_the_floats_of_a_text_file(tmp_path, rng):
    """With a red below 128 the float is subnormal, and TensorFlow's threads flush those to 0."""
    colours = np.vstack(
        [[100, 150, 200], [0, 0, 1], [127, 255, 255], rng.integers(0, 256, (99, 3))]
    )
    packed = (colours @ [1 << 16, 1 << 8, 1]).astype(np.uint32).view(np.float32)
    records = np.rec.fromarrays([*np.ones((3, len(packed)), np.float32), packed], names="x,y,z,rgb")
    path = point_files.write(tmp_path / "a.pcd", records, "ascii")
    (cloud,) = sc.data.read_clouds([path], ["red", "green", "blue"])
    assert_array_equal(cloud["features"], colours)


def test_sweeps_with_stated_columns(tmp_path):
    np.float32([[9, 1, 2, 3, 7], [8, 1, 2, np.nan, 6], [np.nan, 4, 5, 6, 5]]).tofile(
        tmp_path / "a.bin"
    )
    (cloud,) = sc.data.read_clouds([tmp_path / "a.bin"], [], "label", ["t", *"xyz", "label"])
    assert_array_equal(cloud["positions"], [[1, 2, 3], [4, 5, 6]])
    assert_array_equal(cloud["labels"], [7, 5])
    np.uint32([10, 20, 30]).tofile(tmp_path / "a.label")
    (cloud,) = sc.data.read_clouds([tmp_path / "a.bin"], ["a"], "label", ["t", *"xyz", "a"])
    assert_array_equal(cloud["labels"], [10, 30])
    with pytest.raises(ValueError, match="columns: expected"):
        sc.data.read_clouds([tmp_path / "a.bin"], columns=["a"])


def table(tmp_path, **columns):
    """A file with these columns, and with 0 for any axis that they lack."""
    zeros = np.zeros(len(next(iter(columns.values()))))
    columns = dict.fromkeys("xyz", zeros) | columns
    np.save(tmp_path / "a.npy", np.rec.fromarrays(list(columns.values()), names=list(columns)))
    return [tmp_path / "a.npy"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("y", [6_277_550.01, 6_277_550.21]),
        ("x", [0, *np.linspace(770_000, 775_000, 1000)]),
        ("gps_time", [3.1e8, 3.1e8 + 0.5, np.nan]),
        ("id", [2**24, 2**24 + 1]),
        ("power", [0, 1e300]),
    ],
)
def test_a_feature_that_float32_would_blur_is_refused(tmp_path, name, values):
    clouds = sc.data.read_clouds(table(tmp_path, **{name: values}), [name])
    with pytest.raises(BAD_INPUT, match=f"too coarse for the feature '{name}'.* Subtract"):
        list(clouds)


def test_features_that_float32_holds_are_read(tmp_path, rng):
    columns = {"z": 8848 + rng.random(99) / 9, "a": rng.random(99) * 1e9, "b": [np.nan] * 99}
    (cloud,) = sc.data.read_clouds(table(tmp_path, **columns), list(columns))
    assert_array_equal(cloud["features"], np.float32(list(columns.values())).T)


def test_several_labels_give_a_dict(tmp_path):
    np.float32([[0, 0, 0, 1], [9, 0, 0, 1]]).tofile(tmp_path / "a.bin")
    np.uint32([40 + (7 << 16), 10 + (8 << 16)]).tofile(tmp_path / "a.label")
    clouds = sc.data.read_clouds([tmp_path / "a.bin"], labels=["label", "instance"])
    ((_, labels),) = sc.data.batch(sc.data.voxelize(clouds, 1), 1).as_numpy_iterator()
    assert {k: v.tolist() for k, v in labels.items()} == {"label": [40, 10], "instance": [7, 8]}
    for bad in ([], [["label"]], {"kind": "label"}):
        with pytest.raises(TypeError, match="labels: expected a name or a list"):
            sc.data.read_clouds([tmp_path / "a.bin"], labels=bad)


BENDING = {"tilt": 0.5, "slope": 0.6, "relief": 0.3}


def test_axes_among_the_features_follow_the_positions(tmp_path, rng):
    paths = table(tmp_path, **dict(zip("xyza", rng.random((4, 50)) * 30, strict=True)))
    clouds = sc.data.read_clouds(paths, ["y", "a", "x", "z"]).cache().repeat(4)
    twice = sc.data.augment(sc.data.augment(clouds, **BENDING, jitter=0.1, seed=0), seed=1)
    for old, new in zip(clouds.as_numpy_iterator(), twice.as_numpy_iterator(), strict=True):
        assert_array_equal(new["features"][:, [2, 0, 3]], np.float32(new["positions"]))
        assert_array_equal(new["features"][:, 1], old["features"][:, 1])
        assert abs(new["positions"] - old["positions"]).max() > 1
    assert set(sc.data.voxelize(twice, 1).element_spec) == {"coordinates", "features"}


@pytest.mark.parametrize("names", ["xyz", "x", "z"])
def test_after_a_crop_they_turn_about_the_files_origin(tmp_path, rng, names):
    given = rng.random((50, 3)) * 30
    clouds = sc.data.read_clouds(
        table(tmp_path, **dict(zip("xyz", given.T, strict=True))), [*names]
    )
    (cloud,) = sc.data.augment(sc.data.crop(clouds, 99), tilt=0.5, seed=0).as_numpy_iterator()
    matrix = np.linalg.pinv(given - given[0]) @ (cloud["positions"] - cloud["positions"][0])
    assert_close(cloud["features"], (given @ matrix)[:, ["xyz".index(n) for n in names]], 1e-6)


@pytest.mark.parametrize(
    "names", ["nx ny nz", "normal_x normal_y normal_z", "NormalX NormalY NormalZ"]
)
def test_normals_stay_at_right_angles_to_their_surface(tmp_path, rng, names):
    """Three points make a tiny triangle, which no wave bends."""
    corners = rng.normal(size=3) * 9 + rng.normal(size=(3, 3)) * 1e-6
    normal = np.cross(corners[1] - corners[0], corners[2] - corners[0])
    normals = np.tile(normal / np.linalg.norm(normal), (3, 1))
    columns = dict(zip([*"xyz", *names.split()], [*corners.T, *normals.T], strict=True))
    clouds = sc.data.read_clouds(table(tmp_path, **columns), names.split()).cache().repeat(9)
    clouds = clouds.map(lambda c: {**c, "a": 2 * c["features"], "labels": {"b": c["features"]}})
    for cloud in sc.data.augment(clouds, **BENDING, vectors=["a", "b"], seed=0).as_numpy_iterator():
        sides = cloud["positions"][1:] - cloud["positions"][0]
        for found in (cloud["features"], cloud["a"] / 2, cloud["labels"]["b"]):
            assert abs(sides @ found[0] / np.linalg.norm(sides, axis=1)).max() < 1e-5
            assert_close(np.linalg.norm(found, axis=1), np.ones(3), 1e-6)


def test_channels_that_a_stage_has_changed_are_never_overwritten(tmp_path, rng):
    paths = table(tmp_path, **dict(zip("xyza", rng.random((4, 9)), strict=True)))

    def augmented(names, change):
        clouds = sc.data.read_clouds(paths, [*names])
        clouds = clouds.map(lambda c: {**c, "features": change(c["features"])})
        return clouds.get_single_element(), sc.data.augment(clouds, seed=0).get_single_element()

    _, cloud = augmented("xya", lambda rows: rows * [1, 1, 9])
    assert_close(cloud["features"][:, :2], cloud["positions"][:, :2], 1e-6)
    for change in (lambda rows: rows / 50, lambda rows: rows[:, :1]):
        assert_array_equal(*(each["features"] for each in augmented("az", change)))
        with pytest.raises(BAD_INPUT, match=r"channels \[0, 1\].* after augment"):
            augmented("xy", change)
