"""A dense layer whose gradients have the same bits for any number of threads."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .._arguments import as_wide, row_count
from .._keras.private import uncast
from .._primitives.convolution import Convolution
from .._primitives.maps import Map, identity_map
from .._tensors import SparseTensor, features, with_features
from ._base import register


@register
class Dense(keras.layers.Dense):
    """Keras's, as a convolution in which each row reads itself. Weight files hold this name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.supports_jit = False

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        with uncast(self.weights):
            product = times_matrix(inputs, self.kernel, self.bias)
            return with_features(inputs, self.activation(product))


def times_matrix(x: Any, matrix: Any, bias: Any = None) -> tf.Tensor:
    rows = features(x)
    none, kernel = as_wide(None, "", rows), as_wide(matrix, "kernel", rows)[tf.newaxis]
    return Convolution(_each_row_to_itself(x), rows, kernel, none, none, none).output(bias)


def _each_row_to_itself(x: Any) -> Map:
    if isinstance(x, SparseTensor):  # its manager remembers the map
        stride = x.tensor_stride
        return x.manager._map(np.zeros((1, len(stride)), np.int64), stride, stride, x.manager)
    return identity_map(row_count(features(x)))
