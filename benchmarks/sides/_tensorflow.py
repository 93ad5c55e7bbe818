"""What the sides that run on TensorFlow share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..inputs import NEAREST, RADIUS, Inputs

tf.get_logger().setLevel("ERROR")  # it takes the cases for retraces of one function

Run = Callable[[], list[Any]]


def traced(function: Callable[..., Any], *arguments: Any) -> Run:
    """Everything is passed as an argument, so that nothing can be folded into a constant."""
    values = tf.nest.map_structure(
        lambda each: tf.constant(each) if isinstance(each, np.ndarray) else each, arguments
    )
    graph = tf.function(lambda *values: tf.nest.flatten(function(*values)), autograph=False)
    return lambda: graph(*values)


def differentiated(
    function: Callable[..., tf.Tensor], kind: str, gradient: np.ndarray, *arguments: Any
) -> Run:
    """`kind` says whether to add the gradients of the first two arguments, or of three."""
    if kind == "forward":
        return traced(function, *arguments)

    def both(gradient: tf.Tensor, *values: Any) -> Sequence[tf.Tensor]:
        sources = values[: 3 if kind.endswith("importance") else 2]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            result = function(*values)
        gradients = tape.gradient(result, sources, gradient)
        return [result, *map(tf.convert_to_tensor, gradients)]

    return traced(both, gradient, *arguments)


def list_case(sparse_conv: Callable[..., tf.Tensor], kind: str, inputs: Inputs, width: int) -> Run:
    """For an op with Open3D's arguments."""

    def convolve(
        x: Any, kernel: Any, importance: Any, index: Any, element: Any, splits: Any
    ) -> Any:
        return sparse_conv(kernel, x, tf.zeros(0), index, element, importance, splits)

    x, kernel, gradient = inputs.convolution(width)
    return differentiated(convolve, kind, gradient, x, kernel, inputs.importance(), *inputs.lists)


def point_case(
    kind: str,
    inputs: Inputs,
    within: Callable[[tf.Tensor], Any],
    nearest: Callable[[tf.Tensor], Any],
    continuous_conv: Callable[..., tf.Tensor],
    points: np.ndarray,
) -> Run:
    """`within` and `nearest` search the points among themselves. Every case includes its search."""
    if kind == "radius":
        return traced(lambda points: tf.size(within(points)[0]), points)
    if kind == "nearest":
        return traced(lambda points: nearest(points)[2][NEAREST - 1 :: NEAREST], points)

    def convolve(x: tf.Tensor, filters: tf.Tensor, points: tf.Tensor) -> tf.Tensor:
        (index, splits, _), none = within(points), tf.zeros(0)
        geometry = points, tf.constant([[2 * RADIUS]]), tf.zeros(3), points
        return continuous_conv(filters, *geometry, x, none, index, none, splits, normalize=True)

    x, filters, gradient = inputs.continuous()
    return differentiated(convolve, kind, gradient, x, filters, points)
