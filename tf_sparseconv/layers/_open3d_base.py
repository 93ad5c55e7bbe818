"""What Open3D-ML's layers share: their weights, and positions that may be ragged."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._arguments import TensorLike, as_features, checked, integer, per_axis, same_rows
from .._keras.private import allow_plain_positional_arguments
from .._primitives.reduction import spread
from ._base import Layer, Shape, first_shape


def flat(value: Any) -> Any:
    """A ragged batch's rows. `tf.ragged.stack` makes their channels ragged too."""
    rows = value.values if isinstance(value, tf.RaggedTensor) else value
    if not isinstance(rows, tf.RaggedTensor):
        return rows
    padded = rows.to_tensor()
    is_even = tf.equal(tf.size(padded), tf.size(rows.flat_values))
    return checked(padded, is_even, "inputs: the rows of a ragged batch must be equally long.")


def require_equally_ragged(inp_positions: Any, out_positions: Any) -> None:
    if isinstance(inp_positions, tf.RaggedTensor) != isinstance(out_positions, tf.RaggedTensor):
        raise TypeError("out_positions: must be ragged if, and only if, inp_positions is.")


class Open3DConvolution(Layer):
    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        offset: TensorLike,
        settings: dict[str, Any],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.autocast = False  # positions must not be narrowed
        allow_plain_positional_arguments(self)
        if np.shape(offset) != (3,):
            raise ValueError(f"offset: expected 3 numbers, but got {offset!r}.")
        self._keep(
            filters=integer(filters, "filters"),
            kernel_size=per_axis(kernel_size, 3, "kernel_size"),
            **settings,
            offset=tuple(np.asarray(offset, float).tolist()),
        )

    def build(self, inp_features_shape: Shape) -> None:
        channels = first_shape(inp_features_shape)[-1]
        if channels is None:
            raise ValueError(
                "inp_features: the number of channels must be known. Make a ragged batch with "
                "tf.RaggedTensor.from_row_splits, or give it ragged_rank=1."
            )
        shape = (*self.kernel_size, channels, self.filters)
        self.kernel = self._add_parameter("kernel", shape)
        self.bias = self._add_parameter("bias", (self.filters,)) if self.use_bias else None

    def compute_output_shape(self, inp_features_shape: Shape) -> Shape:
        return (*[None] * (len(first_shape(inp_features_shape)) - 1), self.filters)

    def _rows(self, inp_features: Any, inp_positions: Any) -> tf.Tensor:
        rows = tf.cast(as_features(flat(inp_features), "inp_features"), self.compute_dtype)
        positions = tf.convert_to_tensor(flat(inp_positions))
        return same_rows(rows, "inp_features", positions, "input positions")

    def _finish(self, rows: tf.Tensor, out_positions: Any) -> Any:
        if self.use_bias:
            rows += spread(tf.cast(self.bias, rows.dtype), rows)
        rows = self.activation(rows)
        ragged = isinstance(out_positions, tf.RaggedTensor)
        return out_positions.with_values(rows) if ragged else rows
