"""What the package needs of its environment, private parts of Keras and TensorFlow included."""

import keras
import tensorflow as tf
from helpers import random_tensor

import tf_sparseconv as sc
from tf_sparseconv import _library
from tf_sparseconv._keras import private


def test_our_tensors_count_as_tensors(rng):
    assert keras.ops.is_tensor(random_tensor(rng))


def test_keras_tags_are_not_fields(rng):
    y = keras.activations.softmax(random_tensor(rng))
    assert isinstance(y._keras_logits, sc.SparseTensor)
    assert list(vars(y)) == ["features", "manager", "tensor_stride"]


def test_shape_inference_is_told_from_tracing():
    seen = []
    layer = keras.layers.Lambda(lambda x: (seen.append(private.is_shape_placeholder(x)), x)[1])
    layer(keras.Input((2,)))
    tf.function(layer)(tf.ones((1, 2)))
    assert (seen[0], seen[-1]) == (True, False)


def test_a_tape_says_which_gradients_it_needs(rng, monkeypatch):
    """Otherwise a first layer would compute its input's gradient for nothing."""
    x, kernel = random_tensor(rng), tf.ones((1, 3, 3))
    with tf.GradientTape() as tape:
        tape.watch(kernel)
        y = sc.nn.conv(x, kernel, [[0, 0, 0]]).features
    monkeypatch.delattr(_library.raw, "tfsc_conv")
    assert tape.gradient(y, kernel) is not None


def test_autograph_leaves_the_package_alone():
    from tensorflow.python.autograph.impl.conversion import is_allowlisted

    assert is_allowlisted(sc.nn.conv)
    assert not is_allowlisted(random_tensor)
