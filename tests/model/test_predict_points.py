"""`sc.predict_points`, against the same model in NumPy."""

import keras
import numpy as np
import pytest
from helpers import BAD_INPUT, assert_close
from numpy.testing import assert_array_equal

import tf_sparseconv as sc


def linear_model(kind):
    """And its kernel."""
    inputs = sc.PointInput(6) if kind == "points" else sc.Input(6, row_lengths=kind == "softmax")
    x = (sc.layers.ToPoints if kind == "points" else sc.layers.ToSparse)()(inputs)
    dense = keras.layers.Dense(4, "softmax" if kind == "softmax" else None, use_bias=False)
    return sc.Model(inputs, dense(x)), dense.kernel.numpy()


@pytest.mark.parametrize("kind", ["logits", "softmax", "points"])
def test_it_is_the_mean_over_turned_views(rng, kind):
    (model, kernel), (positions, normals) = linear_model(kind), rng.normal(size=(2, 80, 3))
    expected = []
    for turn in (np.linalg.matrix_power([[0, 1, 0], [-1, 0, 0], [0, 0, 1]], n) for n in range(4)):
        rows, cells = np.hstack([normals @ turn, positions @ turn]), np.floor(positions @ turn)
        if kind != "points":
            rows = np.array([rows[(cells == cell).all(axis=1)].mean(axis=0) for cell in cells])
        powers = np.exp(rows @ kernel)
        expected.append(powers / powers.sum(axis=1, keepdims=True))
    features = np.float32(np.hstack([normals, positions]))
    assert_close(sc.predict_points(model, positions, features, 1), expected[0], 1e-5)
    given = [np.vstack([x, x[:1] * np.nan]) for x in (positions, features)]
    actual = sc.predict_points(model, *given, 1, views=4, vectors=[(0, 1, 2)])
    assert_close(actual[:-1], np.mean(expected, axis=0), 1e-5)
    assert_array_equal(actual[-1], np.nan)
    if kind == "logits":
        assert sc.predict_points(model, positions[:0], features[:0], 1, views=2).shape == (0, 4)


def test_bad_input(rng):
    inputs, positions = sc.Input(3), rng.normal(size=(9, 3))
    model = sc.Model(inputs, sc.layers.GlobalSumPooling()(sc.layers.ToSparse()(inputs)))
    for features, options, message in (
        (positions[1:], {}, r"features: expected shape \[9, C\]"),
        (positions, {"views": 0}, "views: expected 1"),
        (positions, {"vectors": (0, 1, 2)}, "vectors: expected channels such as"),
        (positions, {"vectors": [(2, 3)]}, "vectors: expected 0 to 2"),
        (positions, {}, "model: expected one output with a row for each"),
    ):
        with pytest.raises(BAD_INPUT, match=message):
            sc.predict_points(model, positions, features, 1, **options)
