"""Layer normalisation and GELU, against NumPy, Keras and finite differences."""

import keras
import numpy as np
import oracle
import pytest
import tensorflow as tf
from helpers import TOLERANCE, as_float64, assert_close, check_gradients, random_tensor

import tf_sparseconv as sc
from tf_sparseconv._primitives.rowwise import gelu, layer_norm


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("rows", "channels"), [(0, 3), (5, 3), (2500, 19), (70, 64)])
def test_layer_norm_and_gelu_in_all_float_types(rng, dtype, rows, channels):
    wide = "float64" if dtype == "float64" else "float32"
    x, upstream = (tf.cast(each, dtype) for each in rng.normal(1, 3, (2, rows, channels)))
    gamma, beta = (tf.cast(each, wide) for each in rng.normal(size=(2, channels)))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, gamma, beta])
        normalized, activated = layer_norm(x, gamma, beta, 0.25), gelu(x)
    results = [normalized, *tape.gradient(normalized, [x, gamma, beta], upstream)]
    results += [activated, tape.gradient(activated, x, upstream)]
    x, gamma, beta, upstream = map(as_float64, (x, gamma, beta, upstream))
    expected = [*oracle.layer_norm(x, gamma, beta, 0.25, upstream), *oracle.gelu(x, upstream)]
    for ours, wanted in zip(results, expected, strict=True):
        assert_close(ours, wanted, TOLERANCE[ours.dtype.name])


def test_gelu_far_from_zero_in_all_float_types():
    for dtype in TOLERANCE:
        x = tf.constant([[-1e4, -40, 0, 40, 1e4, np.inf, np.nan]], dtype)
        np.testing.assert_array_equal(as_float64(gelu(x)), np.maximum(as_float64(x), 0))


def test_second_order_gradients(rng):
    x, (gamma, beta) = rng.normal(size=(7, 5)), rng.normal(size=(2, 5))
    check_gradients(lambda *given: gelu(layer_norm(*given, 0.25)), [x, gamma, beta], rng)


@pytest.mark.parametrize("options", [{}, {"center": False, "epsilon": 0.5}, {"scale": False}])
def test_the_layer_equals_keras_s(rng, options):
    x = random_tensor(rng, 6, "float32")
    ours, theirs = (kind.LayerNormalization(**options) for kind in (sc.layers, keras.layers))
    for layer in (ours, theirs):
        layer.build((None, 6))
    theirs.set_weights([rng.normal(size=6) for _ in theirs.weights])
    ours.set_weights(theirs.get_weights())
    assert ours(x).manager is x.manager
    for given in (x, x.features):
        assert_close(ours(given), theirs(x.features), TOLERANCE["float32"])
