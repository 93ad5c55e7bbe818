"""A dense layer whose gradients have the same bits for any number of threads."""

from typing import Any

import keras
import tensorflow as tf

from .._arguments import as_wide, row_count
from .._keras.private import uncast
from .._primitives.convolution import Convolution
from .._primitives.maps import gather_map
from .._tensors import features, with_features
from ..layers._base import register


@register
class Dense(keras.layers.Dense):
    """Keras's, as a convolution in which each row reads itself. Weight files hold this name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.supports_jit = False

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        rows = features(inputs)
        count, none = row_count(rows), as_wide(None, "", rows)
        with uncast(self.weights):
            kernel = as_wide(self.kernel, "kernel", rows)[tf.newaxis]
            product = Convolution(
                gather_map(tf.range(count), count), rows, kernel, none, none, none
            )
            return with_features(inputs, self.activation(product.output(self.bias)))
