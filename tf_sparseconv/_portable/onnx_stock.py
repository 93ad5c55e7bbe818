"""Stock ops that tf2onnx lacks, or converts wrongly for large integers, NaN or empty tensors."""

from typing import Any

import numpy as np
import tensorflow as tf

from .onnx_arrays import OnnxArrays
from .rewriting import Computed, Rewriter, Rule


def _floor_div(r: Rewriter, op: tf.Operation) -> Any:
    if not op.outputs[0].dtype.is_integer:
        return None
    left, right = map(r.array, op.inputs)
    return [Computed(left // right if op.type == "FloorDiv" else left % right)]


def _select(r: Rewriter, op: tf.Operation) -> Any:
    condition, yes, no = map(r.array, op.inputs)
    if yes.dtype == tf.bool:
        return [Computed((condition & yes) | (~condition & no))]
    return [Computed(r.xp.where(condition, yes, no))]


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
    shape = r.integers(op.inputs[1])
    return [Computed(_onnx(r).node("Reshape", r.array(op.inputs[0]), shape, allowzero=1))]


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
    "DivNoNan": _div_no_nan,
    "Erf": _error_function,
    "Erfc": _error_function,
    "FloorDiv": _floor_div,
    "FloorMod": _floor_div,
    "IsFinite": _is_finite,
    "Reshape": _reshape,
    "SelectV2": _select,
    "UnsortedSegmentMax": _by_segment,
    "UnsortedSegmentSum": _by_segment,
}
