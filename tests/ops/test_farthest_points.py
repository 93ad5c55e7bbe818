"""Farthest-point sampling, against a brute force."""

import numpy as np
import point_oracle
import pytest
import tensorflow as tf
from helpers import BAD_INPUT

import tf_sparseconv as sc


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rows", "count", "clouds"), [(3000, 200, 1), (900, 40, 30), (90, 99, 3)])
def test_it_chooses_what_brute_force_does(rng, dtype, rows, count, clouds):
    positions = point_oracle.awkward_cloud(rng, rows, dtype)
    splits = point_oracle.random_splits(rng, rows, clouds)
    found = sc.ops.farthest_points(positions, count, splits if clouds > 1 else None).numpy()
    np.testing.assert_array_equal(found, point_oracle.farthest_points(positions, count, splits))
    assert len(set(found)) == len(found)


def test_nothing():
    assert sc.ops.farthest_points(np.zeros((0, 3)), 5).shape == (0,)
    assert sc.ops.farthest_points(np.zeros((4, 3)), 0).shape == (0,)


def test_a_count_from_the_graph():
    @tf.function(input_signature=[tf.TensorSpec(None, tf.float16)])
    def half(positions):
        return sc.ops.farthest_points(positions, tf.shape(positions)[0] // 2)

    np.testing.assert_array_equal(half(np.float16(np.arange(7)[:, None] * [1, 0, 0])), [0, 6, 3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 0, 0], [0, np.nan, 0]], 1), "positions: row 1"),
        (([[0, 0]], 1), "positions: expected shape"),
        (([[0, 0, 0]], -1), "count: "),
        (([[0, 0, 0]], 0.25), "count: expected integers"),
        (([[0, 0, 0]], 1, [0, 2]), "row_splits"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(BAD_INPUT, match=message):
        sc.ops.farthest_points(*arguments)
