"""Eagerly, inner layers skip Keras's bookkeeping, but only where that has nothing to do."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import random_tensor

import tf_sparseconv as sc


class Around(keras.Layer):
    def __init__(self, inner, **arguments):
        super().__init__()
        self.inner, self.arguments = inner, arguments

    def call(self, x):
        return self.inner(x, **self.arguments)


@pytest.fixture
def x(rng):
    return random_tensor(rng, 4, "float32")


def test_only_the_outermost_layer_goes_through_keras(x, monkeypatch):
    block, seen, usual = sc.models.ResidualBlock(6), [], keras.Layer.__call__
    expected = block(x)
    monkeypatch.setattr(
        keras.Layer, "__call__", lambda *args, **kwargs: seen.append(args[0]) or usual(*args, **kwargs)
    )
    np.testing.assert_array_equal(block(x), expected)
    assert seen == [block]


@pytest.mark.parametrize(
    ("outer", "inner", "trains"),
    [(True, {}, True), (None, {}, False), (True, {"training": False}, False)],
)
def test_training_reaches_an_inner_layer(x, outer, inner, trains):
    layer = Around(sc.layers.BatchNormalization(), **inner)
    layer(x)
    layer(x, training=outer)
    assert np.any(layer.inner.moving_mean) == trains


def test_every_call_casts_and_penalizes(x):
    half = Around(sc.layers.Conv3D(4, 3, dtype="mixed_float16"))
    penalized = Around(sc.layers.Conv3D(4, 3, activity_regularizer="l2"))
    for _ in range(2):
        assert half(x).dtype == tf.float16
        penalized(x)
        assert len(penalized.losses) == 1


def test_weights_are_read_as_they_were_in_the_forward_pass(x):
    layer = Around(sc.models.ConvBlock(4))
    layer(x)

    def gradients(change):
        with tf.GradientTape() as tape:
            tape.watch(x.features)
            y = layer(x, training=True).features
        for weight in layer.trainable_weights:
            weight.assign_add(tf.ones_like(weight) * change)
        return tape.gradient(y, [x.features, *layer.trainable_weights], y)

    for expected, actual in zip(gradients(0), gradients(1), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_an_error_names_the_inner_layer(x):
    layer = Around(sc.layers.Conv3D(4, 3))
    layer(x)
    with pytest.raises(ValueError, match=r"(?s)Conv3D.*kernel: expected shape"):
        layer(x[:, :3])
