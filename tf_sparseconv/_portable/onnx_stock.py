"""Stock ops that tf2onnx lacks, or converts wrongly for large integers, NaN or empty tensors."""

from typing import Any

import numpy as np
import tensorflow as tf

from .arrays import Array
from .frozen import source_of
from .onnx_arrays import OnnxArrays
from .rewriting import Computed, Rewriter, Rule

_LONGEST_TABLE = 1024


def _floor_div(r: Rewriter, op: tf.Operation) -> Any:
    if not op.outputs[0].dtype.is_integer:
        return None
    left, right = map(r.array, op.inputs)
    return [Computed(left // right)]


def _remainder(r: Rewriter, op: tf.Operation) -> Any:
    xp, (left, right) = _onnx(r), map(r.array, op.inputs)
    if op.type == "FloorMod" and left.dtype.is_integer:
        return [Computed(left % right)]
    rest = xp.node("Mod", left, right, fmod=1)
    if op.type != "FloorMod":
        return [Computed(rest)]
    is_opposite = ((rest < 0) & (right > 0)) | ((rest > 0) & (right < 0))
    return [Computed(xp.where(is_opposite, rest + right, rest))]


def _log1p(r: Rewriter, op: tf.Operation) -> Any:
    """The quotient undoes the rounding of `1 + x`."""
    x = r.array(op.inputs[0])
    near = x + 1
    logarithm = r.xp.apply("log", near) * (x / (near - 1))
    return [Computed(r.xp.where((near == 1) | (x == np.inf), x, logarithm))]


def _expm1(r: Rewriter, op: tf.Operation) -> Any:
    """The quotient undoes the rounding of `exp(x)`."""
    xp, x = r.xp, r.array(op.inputs[0])
    power = xp.apply("exp", x)
    small = xp.where(power == 1, x, (power - 1) * (x / xp.apply("log", power)))
    return [Computed(xp.where(xp.apply("abs", x) < 1, small, power - 1))]


def _sign_bit(r: Rewriter, op: tf.Operation) -> Any:
    """Keras's `signbit`, which its `argmax` uses, masks a float's bits. ONNX cannot show those."""
    bits, mask = (source_of(each) for each in op.inputs)
    if bits.op.type != "Bitcast" or not bits.op.inputs[0].dtype.is_floating:
        return None
    if not np.array_equal(r.constant(mask), bits.dtype.min):
        return None
    return [Computed(r.xp.where(_has_sign(r.array(bits.op.inputs[0])), bits.dtype.min, 0))]


def _has_sign(x: Array) -> Array:
    return (x < 0) | ((x == 0) & (1 / x < 0))


def _atan2(r: Rewriter, op: tf.Operation) -> Any:
    """ONNX Runtime has an arctangent only in float32."""
    xp, (y, x) = _onnx(r), map(r.array, op.inputs)
    if x.dtype != tf.float32:
        return None
    up, across = xp.apply("abs", y), xp.apply("abs", x)
    slope = xp.where(up == across, xp.node("Sign", up), up / across)  # 0 / 0, or inf / inf
    angle = xp.where(_has_sign(x), np.pi - xp.apply("atan", slope), xp.apply("atan", slope))
    return [Computed(xp.where(_has_sign(y), -angle, angle))]


def _one_hot(r: Rewriter, op: tf.Operation) -> Any:
    """ONNX counts a negative index from the end."""
    (indices, depth), (on, off) = map(r.integers, op.inputs[:2]), map(r.array, op.inputs[2:])
    xp, last = _onnx(r), indices.rank
    is_hot = xp.node("Unsqueeze", indices, [-1]) == xp.range(depth)
    if op.get_attr("axis") not in (-1, last):
        is_hot = xp.transpose(is_hot, np.insert(range(last), op.get_attr("axis"), last).tolist())
    return [Computed(_where(xp, is_hot, on, off))]


def _extreme(r: Rewriter, op: tf.Operation) -> Any:
    """As our own reductions do, it gives NaN where there is one."""
    x, axes = r.array(op.inputs[0]), tf.get_static_value(op.inputs[1])
    if axes is None or x.rank is None or not x.dtype.is_floating:
        return None
    for axis in sorted({int(each) % x.rank for each in np.ravel(axes)}, reverse=True):
        x = r.xp.reduce(op.type.lower(), x, axis)
        x = x[(*[slice(None)] * axis, None)] if op.get_attr("keep_dims") else x
    return [Computed(x)]


def _place_of_extreme(r: Rewriter, op: tf.Operation) -> Any:
    """TensorFlow passes over NaN here, but ONNX Runtime stays on one that comes first."""
    xp, x, axis = _onnx(r), r.array(op.inputs[0]), r.constant(op.inputs[1])
    if axis is None or x.rank is None or not x.dtype.is_floating:
        return None
    worst = -np.inf if op.type == "ArgMax" else np.inf
    x = xp.where(xp.node("IsNaN", x, dtype=tf.bool), worst, x)
    settings = {"dtype": tf.int64, "rank": x.rank - 1, "axis": int(axis), "keepdims": 0}
    return [Computed(xp.node(op.type, x, **settings))]


def _cumprod(r: Rewriter, op: tf.Operation) -> Any:
    """Each step doubles the number of factors. tf2onnx makes a loop, whose ranks are unknown."""
    xp, x, axis = _onnx(r), r.array(op.inputs[0]), r.constant(op.inputs[1])
    if axis is None or x.rank is None or not (length := op.inputs[0].shape[int(axis)]):
        return None
    axis, way = int(axis) % x.rank, -1 if op.get_attr("reverse") else 1

    def shifted(values: Array, count: int) -> Array:
        ends = [slice(count), slice(-count)] if way > 0 else [slice(count), slice(count, None)]
        some, kept = (values[(*[slice(None)] * axis, each)] for each in ends)
        ones = xp.zeros([xp.size(some, i) for i in range(x.rank)], x.dtype) + 1
        return xp.concat([ones, kept][::way], axis)

    products = shifted(x, 1) if op.get_attr("exclusive") else x
    for step in range((length - 1).bit_length()):
        products = products * shifted(products, 2**step)
    return [Computed(products)]


def _roll(r: Rewriter, op: tf.Operation) -> Any:
    xp, x, (shifts, axes) = _onnx(r), r.array(op.inputs[0]), map(r.constant, op.inputs[1:])
    if shifts is None or axes is None:
        return None
    for shift, axis in zip(shifts.ravel().tolist(), axes.ravel().tolist(), strict=True):
        size = xp.size(x, axis)
        places = (xp.range(size) - shift) % xp.apply("maximum", size, 1)
        x = xp.node("Gather", x, places, axis=axis)
    return [Computed(x)]


def _count(xp: OnnxArrays, mask: Array) -> Computed:
    return Computed(xp.reduce("sum", xp.cast(mask, tf.float32), mask.rank - 1))


def _bucketize(r: Rewriter, op: tf.Operation) -> Any:
    xp, edges = _onnx(r), np.array(op.get_attr("boundaries"), np.float64)
    x = xp.node("Unsqueeze", xp.cast(r.array(op.inputs[0]), tf.float64), [-1])
    return None if x.rank is None else [_count(xp, ~(x < edges))]


def _bound(r: Rewriter, op: tf.Operation) -> Any:
    """It compares all pairs, which only a short table can afford."""
    if not 0 < (op.inputs[0].shape[1] or 0) <= _LONGEST_TABLE:
        return None
    table, x = r.array(op.inputs[0])[:, None], r.array(op.inputs[1])[:, :, None]
    return [_count(_onnx(r), table < x if op.type == "LowerBound" else ~(x < table))]


def _broadcast_shape(r: Rewriter, op: tf.Operation) -> Any:
    if (rank := op.outputs[0].shape[0]) is None:
        return None
    a, b = (r.xp.concat([r.xp.zeros([rank]) + 1, r.integers(x)])[-rank:] for x in op.inputs)
    return [Computed(r.xp.where(a == 1, b, a))] if rank else None


def _broadcast(r: Rewriter, op: tf.Operation) -> Any:
    operands, rank = (r.array(op.inputs[0]), r.integers(op.inputs[1])), op.outputs[0].shape.rank
    _onnx(r).declared.append(result := _onnx(r).node("Expand", *operands, rank=rank))
    return [Computed(result)]


def _cross(r: Rewriter, op: tf.Operation) -> Any:
    def turned(x: Array) -> Array:
        return _onnx(r).node("Gather", x, [1, 2, 0], axis=-1)

    a, b = map(r.array, op.inputs)
    return [Computed(turned(a * turned(b) - turned(a) * b))]


def _where(xp: OnnxArrays, condition: Array, yes: Array, no: Array) -> Array:
    if yes.dtype == tf.bool:
        return (condition & yes) | (~condition & no)
    return xp.where(condition, yes, no)


def _select(r: Rewriter, op: tf.Operation) -> Any:
    return [Computed(_where(_onnx(r), *map(r.array, op.inputs)))]


def _div_no_nan(r: Rewriter, op: tf.Operation) -> Any:
    left, right = map(r.array, op.inputs)
    return [Computed(r.xp.where(right == 0, 0, left / right))]


def _is_finite(r: Rewriter, op: tf.Operation) -> Any:
    return [Computed(r.xp.apply("abs", r.array(op.inputs[0])) < np.inf)]


def _error_function(r: Rewriter, op: tf.Operation) -> Any:
    erf = r.xp.apply("erf", r.array(op.inputs[0]))
    return [Computed(erf if op.type == "Erf" else 1 - erf)]


def _onnx(r: Rewriter) -> OnnxArrays:
    assert isinstance(r.xp, OnnxArrays)
    return r.xp


def _reshape(r: Rewriter, op: tf.Operation) -> Any:
    """By default, ONNX takes a size of 0 to mean the old size."""
    if r.constant(op.inputs[1]) is not None:
        return None
    operands, rank = (r.array(op.inputs[0]), r.integers(op.inputs[1])), op.outputs[0].shape.rank
    result = _onnx(r).node("Reshape", *operands, rank=rank, allowzero=1)
    _onnx(r).declared.append(result)
    return [Computed(result)]


def _by_segment(r: Rewriter, op: tf.Operation) -> Any:
    values, segments, count = op.inputs
    if values.shape.rank != 1 or segments.shape.rank != 1:
        return None
    xp, is_sum = _onnx(r), op.type == "UnsortedSegmentSum"
    places, x = r.integers(segments), r.array(values)
    kept = xp.nonzero(places >= 0)
    start = xp.zeros([r.integers(count)], x.dtype) + (0 if is_sum else x.dtype.min)
    operands = start, xp.take(places, kept), xp.take(x, kept)
    return [Computed(xp.node("ScatterElements", *operands, reduction="add" if is_sum else "max"))]


RULES: dict[str, Rule] = {
    "ArgMax": _place_of_extreme,
    "ArgMin": _place_of_extreme,
    "Atan2": _atan2,
    "BitwiseAnd": _sign_bit,
    "BroadcastArgs": _broadcast_shape,
    "BroadcastTo": _broadcast,
    "Bucketize": _bucketize,
    "Cross": _cross,
    "Cumprod": _cumprod,
    "DivNoNan": _div_no_nan,
    "Erf": _error_function,
    "Erfc": _error_function,
    "Expm1": _expm1,
    "FloorDiv": _floor_div,
    "FloorMod": _remainder,
    "IsFinite": _is_finite,
    "Log1p": _log1p,
    "LowerBound": _bound,
    "Max": _extreme,
    "Min": _extreme,
    "Mod": _remainder,
    "OneHot": _one_hot,
    "Reshape": _reshape,
    "Roll": _roll,
    "SelectV2": _select,
    "TruncateMod": _remainder,
    "UnsortedSegmentMax": _by_segment,
    "UnsortedSegmentSum": _by_segment,
    "UpperBound": _bound,
}
