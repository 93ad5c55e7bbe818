"""The array functions as stock TensorFlow ops."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .arrays import Array, Arrays, Operation, Step


def _tensor(value: Array, like: Array = None) -> tf.Tensor:
    if isinstance(value, np.ndarray) or tf.is_tensor(value):
        return tf.convert_to_tensor(value)
    return tf.constant(value, like.dtype if tf.is_tensor(like) else tf.int64)


def _shape(sizes: Sequence[Array]) -> tf.Tensor:
    return tf.stack([_tensor(size) for size in sizes]) if sizes else tf.zeros([0], tf.int64)


@functools.cache
def _traced(operation: Operation, dtypes: tuple[tf.DType, ...]) -> Any:
    """One function serves all calls, since a graph with a copy for each takes long to load."""

    def body(*values: tf.Tensor) -> Any:
        return operation.body(TensorFlowArrays(), *values)

    body.__name__ = operation.name
    function = tf.function(body, autograph=False, experimental_attributes={"_noinline": True})
    with tf.init_scope():  # or it would keep the graph of its first caller alive
        return function.get_concrete_function(*(tf.TensorSpec(None, each) for each in dtypes))


class TensorFlowArrays(Arrays):
    def __init__(self) -> None:
        self._sizes: dict[tuple[Any, ...], tf.Tensor] = {}
        # By their values, because TensorFlow traces again, and then allows no new ones.
        self._variables: dict[tuple[Any, ...], tf.Variable] = {}

    def lift(self, value: tf.Tensor | np.ndarray) -> Array:
        """Weights become variables. TensorFlow copies constants many times as it loads a graph."""
        if isinstance(value, np.ndarray) and value.nbytes > 1024:
            return self._variable(value)
        return tf.convert_to_tensor(value)

    def _variable(self, value: np.ndarray) -> tf.Tensor:
        key = value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        if key not in self._variables:
            with tf.init_scope():
                self._variables[key] = tf.Variable(value, trainable=False)
        return self._variables[key].value()

    def lower(self, value: Array, like: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.cast(value, like.dtype), like.shape)

    def call(self, operation: Operation, arguments: Sequence[Array]) -> Any:
        """Constants go as variables, or TensorFlow would optimise a copy for each call."""
        tensors = [_tensor(each) for each in arguments]
        tensors = [
            self._variable(np.asarray(tf.get_static_value(x))) if x.op.type == "Const" else x
            for x in tensors
        ]
        return _traced(operation, tuple(each.dtype for each in tensors))(*tensors)

    def checked(self, value: Array, condition: Array, message: str) -> Array:
        check = tf.raw_ops.Assert(condition=tf.reduce_all(condition), data=[message])
        with tf.control_dependencies([check]):
            return tf.identity(value)

    def loop(
        self, count: Array, step: Step, state: Sequence[Array], first: Array | None = None
    ) -> tuple[Sequence[Array], Array]:
        def body(i: tf.Tensor, pieces: tf.TensorArray, *values: tf.Tensor) -> list[Any]:
            new, rows = step(i, *values)
            pieces = pieces if rows is None else pieces.write(tf.cast(i + 1, tf.int32), rows)
            return [i + 1, pieces, *new]

        size = 1 if first is None else tf.cast(count + 1, tf.int32)
        start = tf.zeros([0]) if first is None else first
        pieces = tf.TensorArray(start.dtype, size, infer_shape=False).write(0, start)
        unknown = tf.TensorShape(None)
        _, pieces, *last = tf.while_loop(
            lambda i, *_: i < count,
            body,
            [_tensor(0), pieces, *state],
            [tf.TensorShape([]), unknown, *[unknown] * len(state)],
        )
        return last, pieces.concat()

    def apply(self, function: str, *values: Array) -> Array:
        owner = tf if function == "matmul" else tf.math
        return getattr(owner, function)(*(_tensor(each, values[0]) for each in values))

    def reduce(self, how: str, value: Array, axis: int) -> Array:
        return getattr(tf, f"reduce_{how}")(value, axis)

    def cast(self, value: Array, dtype: tf.DType) -> Array:
        return tf.cast(value, dtype)

    def size(self, value: Array, axis: int = 0) -> Array:
        key = tf.compat.v1.get_default_graph(), (value := _tensor(value)).ref(), axis
        if key not in self._sizes:
            self._sizes[key] = tf.gather(tf.shape(value, tf.int64), axis)
        return self._sizes[key]

    def reshape(self, value: Array, sizes: Sequence[Array]) -> Array:
        return tf.reshape(value, _shape(sizes))

    def zeros(self, sizes: Sequence[Array], dtype: tf.DType = tf.int64) -> Array:
        return tf.fill(_shape(sizes), tf.constant(0, dtype))

    def range(self, count: Array) -> Array:
        return tf.range(count, dtype=tf.int64)

    def transpose(self, value: Array, axes: Sequence[int]) -> Array:
        return tf.transpose(value, axes)

    def concat(self, values: Sequence[Array], axis: int = 0) -> Array:
        return tf.concat(values, axis)

    def take(self, value: Array, rows: Array) -> Array:
        return tf.gather(value, rows)

    def where(self, condition: Array, yes: Array, no: Array) -> Array:
        return tf.where(condition, _tensor(yes, no), _tensor(no, yes))

    def nonzero(self, mask: Array) -> Array:
        return tf.reshape(tf.where(mask), [-1])

    def cumsum(self, vector: Array) -> Array:
        return tf.cumsum(vector)

    def argsort(self, vector: Array) -> Array:
        return tf.cast(tf.math.top_k(-vector, tf.size(vector)).indices, tf.int64)

    def scatter(self, places: Array, values: Array, size: Array) -> Array:
        return tf.math.unsorted_segment_sum(values, places, size)
