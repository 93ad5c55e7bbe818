"""Convolution, reduction and normalisation, on float32 or float64 features.

An operation that ends with `residual` and `relu` adds the first, which may be a scalar zero, and
then applies a ReLU if the second is 1.
"""

import functools
import math
from collections.abc import Callable

from .arrays import Array, Arrays, Operation, operation
from .maps import Pairs, reduce_edges


def _end(xp: Arrays, y: Array, residual: Array, relu: Array) -> Array:
    fits = (xp.size(xp.reshape(residual, [-1])) == 1) | (
        xp.size(xp.reshape(residual, [-1])) == xp.size(y) * xp.size(y, 1)
    )
    residual = xp.checked(residual, fits, "operands: must have the same rows.")
    return xp.apply("maximum", y + residual, xp.where(relu > 0, xp.zeros([], y.dtype), -math.inf))


def _convolve(
    xp: Arrays, x: Array, over: Pairs, filters: Array, product: Callable[[Array, Array], Array]
) -> Array:
    def of_element(element: Array) -> tuple[list[Array], Array]:
        start, stop = (xp.take(over.element_splits, element + i) for i in range(2))
        return [], product(xp.take(x, over.sources[start:stop]), xp.take(filters, element))

    none = xp.zeros([0, xp.size(filters, 2)], x.dtype)
    _, products = xp.loop(xp.size(filters), of_element, [], none)
    return reduce_edges(xp, over, "sum", functools.partial(xp.take, products), none)


@operation("Conv")
def conv(xp: Arrays, x: Array, filters: Array, bias: Array, *others: Array) -> Array:
    residual, relu, *over = others
    y = _convolve(xp, x, Pairs(*over), filters, functools.partial(xp.apply, "matmul"))
    return _end(xp, y + bias, residual, relu)


@operation("GroupedConv")
def grouped_conv(xp: Arrays, x: Array, filters: Array, bias: Array, *others: Array) -> Array:
    """The number of groups follows from the shapes."""
    residual, relu, *over = others
    depth, columns = xp.size(filters, 1), xp.size(filters, 2)
    groups = xp.size(x, 1) // depth

    def product(rows: Array, matrix: Array) -> Array:
        left = xp.transpose(xp.reshape(rows, [xp.size(rows), groups, depth]), [1, 0, 2])
        right = xp.transpose(xp.reshape(matrix, [depth, groups, columns // groups]), [1, 0, 2])
        joined = xp.transpose(xp.apply("matmul", left, right), [1, 0, 2])
        return xp.reshape(joined, [xp.size(rows), columns])

    return _end(xp, _convolve(xp, x, Pairs(*over), filters, product) + bias, residual, relu)


@operation("Dense")
def dense(xp: Arrays, x: Array, filters: Array, bias: Array, residual: Array, relu: Array) -> Array:
    """A convolution in which each row reads itself."""
    return _end(xp, xp.apply("matmul", x, filters[0]) + bias, residual, relu)


def _as_quantized(xp: Arrays, x: Array, levels: Array, scale: Array) -> tuple[Array, Array]:
    """The features and the filter that the integers of cc/cpu/integer_kernels.h stand for."""
    top = xp.reduce("max", xp.apply("abs", x), 1)[:, None]
    count = xp.where(xp.reduce("min", x, 1)[:, None] < 0, top * 0 + 127, 255)
    rounded = xp.apply("round", x * xp.where(top > 1e-30, count / top, 0))
    return rounded * (top / count), xp.cast(levels, x.dtype) * scale


@operation("QuantizedConv")
def quantized_conv(xp: Arrays, x: Array, levels: Array, scale: Array, *others: Array) -> Array:
    return conv.body(xp, *_as_quantized(xp, x, levels, scale), *others)


@operation("QuantizedDense")
def quantized_dense(xp: Arrays, x: Array, levels: Array, scale: Array, *others: Array) -> Array:
    return dense.body(xp, *_as_quantized(xp, x, levels, scale), *others)


def _reduce(how: str, xp: Arrays, x: Array, *arrays: Array) -> Array:
    over = Pairs(*arrays)
    return reduce_edges(xp, over, how, lambda edges: xp.take(x, xp.take(over.sources, edges)), x)


REDUCTIONS = {
    how: Operation(how.title(), functools.partial(_reduce, how)) for how in ("sum", "mean", "max")
}


@operation("WeightedSum")
def weighted_sum(xp: Arrays, x: Array, weights: Array, *arrays: Array) -> Array:
    over = Pairs(*arrays)

    def of_edges(edges: Array) -> Array:
        return xp.take(x, xp.take(over.sources, edges)) * xp.take(weights, edges)[:, None]

    return reduce_edges(xp, over, "sum", of_edges, x)


@operation("Normalize")
def normalize(xp: Arrays, x: Array, *others: Array) -> Array:
    """`variance` includes the epsilon."""
    gamma, mean, variance, beta, residual, relu = others
    return _end(xp, (x - mean) * (gamma / xp.apply("sqrt", variance)) + beta, residual, relu)


@operation("LayerNorm")
def layer_norm(xp: Arrays, x: Array, gamma: Array, beta: Array, epsilon: Array) -> Array:
    centered = x - xp.reduce("mean", x, 1)[:, None]
    variance = xp.reduce("mean", centered * centered, 1)[:, None]
    return centered / xp.apply("sqrt", variance + epsilon) * gamma + beta


@operation("Gelu")
def gelu(xp: Arrays, x: Array) -> Array:
    return x * (xp.apply("erf", x * math.sqrt(0.5)) + 1) * 0.5
