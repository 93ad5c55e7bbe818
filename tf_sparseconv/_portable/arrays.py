"""The array functions that portable forms may use. TensorFlow and ONNX each provide them."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

# A target's own kind of array. It has Python's operators, and NumPy's indexing by slices, integers
# and None. Integers are int64. Functions also take Python numbers and NumPy arrays.
Array: TypeAlias = Any
Step: TypeAlias = Callable[..., tuple[Sequence[Array], Array | None]]


@dataclasses.dataclass(frozen=True)
class Operation:
    """A function of arrays that is one node in an ONNX file, so that `ort/` can replace it.

    Saved files hold the name, the arguments and the results, so those never change.
    """

    name: str
    body: Callable[..., Any]

    def __call__(self, xp: "Arrays", *arguments: Array) -> Any:
        return xp.call(self, arguments)


def operation(name: str) -> Callable[[Callable[..., Any]], Operation]:
    return lambda body: Operation(name, body)


class Arrays(abc.ABC):
    @abc.abstractmethod
    def lift(self, value: tf.Tensor | np.ndarray) -> Array:
        """From the graph of stock ops that is being built."""

    @abc.abstractmethod
    def lower(self, value: Array, like: tf.Tensor) -> tf.Tensor:
        """Back to that graph."""

    @abc.abstractmethod
    def call(self, operation: Operation, arguments: Sequence[Array]) -> Any: ...

    @abc.abstractmethod
    def checked(self, value: Array, condition: Array, message: str) -> Array:
        """`value`, which cannot be read unless all of `condition` holds."""

    @abc.abstractmethod
    def loop(
        self, count: Array, step: Step, state: Sequence[Array], first: Array | None = None
    ) -> tuple[Sequence[Array], Array]:
        """Runs `state, rows = step(i, *state)`. Gives the last state, and `first` with all rows."""

    @abc.abstractmethod
    def apply(self, function: str, *values: Array) -> Array:
        """A function of `tf.math` that ONNX has too, such as sqrt or maximum; or matmul."""

    @abc.abstractmethod
    def reduce(self, how: str, value: Array, axis: int) -> Array:
        """The sum, mean, max or min along an axis that is not empty. No sums of integers."""

    @abc.abstractmethod
    def cast(self, value: Array, dtype: tf.DType) -> Array: ...

    @abc.abstractmethod
    def size(self, value: Array, axis: int = 0) -> Array: ...

    @abc.abstractmethod
    def reshape(self, value: Array, sizes: Sequence[Array]) -> Array: ...

    @abc.abstractmethod
    def zeros(self, sizes: Sequence[Array], dtype: tf.DType = tf.int64) -> Array: ...

    @abc.abstractmethod
    def range(self, count: Array) -> Array: ...

    @abc.abstractmethod
    def transpose(self, value: Array, axes: Sequence[int]) -> Array: ...

    @abc.abstractmethod
    def concat(self, values: Sequence[Array], axis: int = 0) -> Array: ...

    @abc.abstractmethod
    def take(self, value: Array, rows: Array) -> Array: ...

    @abc.abstractmethod
    def where(self, condition: Array, yes: Array, no: Array) -> Array: ...

    @abc.abstractmethod
    def nonzero(self, mask: Array) -> Array: ...

    @abc.abstractmethod
    def cumsum(self, vector: Array) -> Array: ...

    @abc.abstractmethod
    def argsort(self, vector: Array) -> Array:
        """Stable, and ascending."""

    @abc.abstractmethod
    def scatter(self, places: Array, values: Array, size: Array) -> Array:
        """A vector in which each of `values` is added at its place."""

    def count(self, places: Array, size: Array) -> Array:
        return self.scatter(places, places * 0 + 1, size)

    def ints(self, mask: Array) -> Array:
        return self.cast(mask, tf.int64)

    def splits(self, counts: Array) -> Array:
        return self.concat([self.zeros([1]), self.cumsum(counts)])

    def checked_splits(self, splits: Array, rows: Array, name: str) -> Array:
        message = f"{name}: must rise from 0 to the number of rows."
        splits = self.checked(splits, splits[1:] >= splits[:-1], message)
        return self.checked(splits, (splits[0] == 0) & (splits[-1] == rows), message)

    def repeat(self, splits: Array) -> Array:
        """The range that each place lies in."""
        return self.cumsum(self.count(splits[1:-1], splits[-1] + 1))[:-1]

    def changes(self, vector: Array) -> Array:
        """Whether each value differs from the one before it."""
        return vector != self.concat([vector[:1] - 1, vector[:-1]])

    def all_in_row(self, mask: Array) -> Array:
        failures = self.cast(~mask, tf.float32)
        return (
            self.apply("matmul", failures, self.zeros([self.size(mask, 1), 1], tf.float32) + 1)[
                :, 0
            ]
            == 0
        )

    def or_zeros(self, matrix: Array) -> Array:
        """A matrix without rows becomes one row of zeros, so that it can be reduced."""
        padded = self.concat([matrix, self.zeros([1, self.size(matrix, 1)], matrix.dtype)])
        return padded[: self.apply("maximum", self.size(matrix), 1)]
