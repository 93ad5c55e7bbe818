"""Eagerly, inner layers skip Keras's bookkeeping, but only where that has nothing to do."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import as_float64, assert_close, random_tensor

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
        keras.Layer,
        "__call__",
        lambda *args, **kwargs: seen.append(args[0]) or usual(*args, **kwargs),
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


def moved(block, rng):
    for weight in block.weights:
        weight.assign(rng.random(weight.shape) - 0.5 * ("variance" not in weight.name))
    return block


@pytest.fixture
def separate_norms(monkeypatch):
    """The normalisations that have run as steps of their own."""
    seen, usual = [], sc.layers.BatchNormalization.call

    @functools.wraps(usual)
    def call(layer, *args, **kwargs):
        seen.append(layer)
        return usual(layer, *args, **kwargs)

    monkeypatch.setattr(sc.layers.BatchNormalization, "call", call)
    return seen


RESIDUALS = {
    "none": lambda x: None,
    "alike": lambda x: x * 2,
    "in another order": lambda x: sc.SparseTensor(x.features[::-1], x.coordinates[::-1]),
}


@pytest.mark.parametrize(
    ("settings", "residual", "fuses"),
    [
        ({}, "alike", True),
        ({"activation": None, "use_bias": True, "epsilon": 0.1}, "alike", True),
        ({"dtype": "mixed_bfloat16"}, "alike", True),
        ({"dtype": "float64", "strides": 2, "expand": True}, "none", True),
        ({"transposed": True}, "none", True),
        ({}, "in another order", False),
        ({"activation": "gelu"}, "alike", False),
    ],
)
def test_a_block_infers_in_one_op_with_the_same_bits(
    rng, separate_norms, settings, residual, fuses
):
    block = sc.models.ConvBlock(4, **settings)
    x = random_tensor(rng, 4, block.compute_dtype)
    residual = RESIDUALS[residual](x)
    block(x)
    expected = moved(block, rng).norm(block.conv(x), residual=residual)
    separate_norms.clear()
    actual = block(x, residual=residual)
    assert bool(separate_norms) != fuses
    np.testing.assert_array_equal(actual.coordinates, expected.coordinates)
    np.testing.assert_array_equal(as_float64(actual.features), as_float64(expected.features))


def test_a_block_that_infers_can_be_differentiated(x, rng):
    block = sc.models.ConvBlock(4)
    block(x)
    upstream, change = rng.normal(size=(2, *x.features.shape)).astype(np.float32)
    with tf.GradientTape() as tape:
        tape.watch(x.features)
        y = block(x).features
    with tf.autodiff.ForwardAccumulator(x.features, tf.constant(change)) as accumulator:
        z = block(x).features
    gradient = tape.gradient(y, x.features, tf.constant(upstream))
    assert_close(np.sum(accumulator.jvp(z) * upstream), np.sum(gradient * change), 1e-4)


def test_a_block_infers_with_a_strategys_weights(x):
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        block = sc.models.ConvBlock(4)
        expected = block(x)
    np.testing.assert_array_equal(block(x), expected)


def test_a_block_refuses_a_residual_of_another_width(x):
    block = sc.models.ConvBlock(3)
    block(x)
    with pytest.raises(ValueError, match="residual: expected shape"):
        block(x, residual=x)
