"""A graph that trains repeats its normalisations in the backward pass, and keeps eager's bits."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import as_float64, executed_nodes, random_tensor

import tf_sparseconv as sc

pytestmark = pytest.mark.usefixtures("on_cpu")


def gradients_of(layers, forward):
    def step(x):
        with tf.GradientTape() as tape:
            y = forward(x).features
        weights = [weight.value for layer in layers for weight in layer.trainable_weights]
        return tape.gradient(y, weights, y)

    return step


def copies_in(step, x):
    """The copies that the graph makes, and all its nodes. Its results are checked first."""
    expected = step(x)
    results, nodes = executed_nodes(tf.function(step), x)
    for ours, wanted in zip(*map(tf.nest.flatten, (results, expected)), strict=True):
        np.testing.assert_array_equal(as_float64(ours), as_float64(wanted))
    return [node for node in nodes if "/again" in node.name], nodes


@pytest.mark.parametrize(
    ("dtype", "count", "training"),
    [("float32", 200, True), ("bfloat16", 200, True), ("float32", 0, True), ("float32", 9, False)],
)
def test_the_backward_pass_reads_no_output_of_the_forward_pass(rng, dtype, count, training):
    policy = dtype if dtype == "float32" else f"mixed_{dtype}"
    stem, up, last = (sc.models.ConvBlock(5, dtype=policy) for _ in range(3))
    block = sc.models.ResidualBlock(7, dtype=policy)

    def forward(x):
        x = up(stem(x, training=training), training=training)
        return last(block(tf.concat([x, x], 1), training=training), training=training)

    x = random_tensor(rng, 3, dtype, count=count)
    copies, nodes = copies_in(gradients_of([stem, up, block, last], forward), x)
    assert len(copies) == 6  # the stem, `up`, the join, and the block's three
    assert all(any(name.startswith("^") for name in copy.input) for copy in copies)
    made_by = {node.name: node for node in nodes}
    readers = [node for node in nodes if node.op in ("TfscConvKernelGrad", "ReluGrad")]
    read = [made_by[node.input[node.op == "ReluGrad"].partition(":")[0]] for node in readers]
    assert [node.op for node in read if node not in copies] == ["_Arg"]


def test_an_output_that_is_kept_anyway_is_not_repeated(rng):
    first, second = sc.models.ConvBlock(4), sc.models.ConvBlock(4)

    def step(x):
        with tf.GradientTape() as tape:
            hidden = first(x, training=True)
            y = second(hidden, training=True).features
        return hidden.features, tape.gradient(y, second.conv.kernel.value, y)

    assert not copies_in(step, random_tensor(rng, 3, "float32"))[0]


def test_steps_in_a_loop_and_a_branch_that_update_the_weights(rng):
    blocks, x = [sc.models.ConvBlock(4) for _ in range(3)], random_tensor(rng, 4, "float32")
    model = keras.Sequential(blocks)
    model(x)
    start = [tf.identity(weight) for weight in model.weights]
    gradients = gradients_of(blocks, lambda x: model(x, training=True))

    def train(x):
        for weight, value in zip(model.weights, start, strict=True):
            weight.assign(value)
        for turn in tf.range(4):
            if turn != 1:
                for weight, gradient in zip(model.trainable_weights, gradients(x), strict=True):
                    weight.assign_sub(gradient / 64)
        return [tf.identity(weight) for weight in model.weights]

    assert len(copies_in(train, x)[0]) == 2


def test_a_gradient_penalty_makes_no_cycle(rng):
    blocks = [sc.models.ConvBlock(4, dtype="float64") for _ in range(3)]

    def step(x):
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(x.features)
                y = x
                for block in blocks:
                    y = block(y, training=True)
            penalty = inner.gradient(y.features, x.features) ** 2
        return outer.gradient(penalty, [block.conv.kernel.value for block in blocks])

    x = random_tensor(rng)
    for expected, actual in zip(step(x), tf.function(step)(x), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10 * np.abs(expected).max())
