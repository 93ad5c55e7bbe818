"""Files read on the threads of `tf.data`."""

import numpy as np
import point_files
import pytest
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
