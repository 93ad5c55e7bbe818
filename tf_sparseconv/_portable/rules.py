"""How each op on features is rewritten. A chain that would be fused becomes one operation."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from . import arithmetic, attention, box_rules, sampling  # noqa: F401 (these add their rules)
from .arrays import Array, Arrays, Operation
from .geometry_rules import RULES, rule
from .handles import KernelMap
from .rewriting import Computed, Deferred, Rewriter

__all__ = ["RULES"]


@dataclasses.dataclass(frozen=True)
class _Chain(Deferred):
    """An operation that a residual and a ReLU can still join. `weights` may be NumPy arrays."""

    xp: Arrays
    operation: Operation
    x: Array
    weights: Sequence[Array]
    over: Sequence[Array] = ()
    residual: Array = None
    relu: bool = False

    @functools.cached_property
    def _result(self) -> Array:
        xp, zero = self.xp, np.zeros((), self.x.dtype.as_numpy_dtype)
        weights = [xp.lift(each) if isinstance(each, np.ndarray) else each for each in self.weights]
        residual = zero if self.residual is None else self.residual
        return self.operation(xp, self.x, *weights, residual, int(self.relu), *self.over)

    def compute(self) -> Array:
        return self._result


def _open_chain(r: Rewriter, tensor: tf.Tensor) -> _Chain | None:
    chain = r.get(tensor)
    is_open = isinstance(chain, _Chain) and not chain.relu and r.frozen.has_one_reader(tensor)
    return chain if is_open else None


def _weight(r: Rewriter, tensor: tf.Tensor) -> Array:
    return r.array(tensor) if r.constant(tensor) is None else r.constant(tensor)


def _is_given(tensor: tf.Tensor) -> bool:
    return tensor.shape.num_elements() != 0


def _has_relu(op: tf.Operation) -> bool:
    return op.get_attr("activation") == b"relu"


@rule("TfscConv")
def _conv(r: Rewriter, op: tf.Operation) -> Any:
    _, _, in_scale, edge_scale, out_scale, filters, bias = op.inputs
    if _is_given(edge_scale) or op.get_attr("transpose_kernel"):
        r.frozen.refuse(op.name, "it computes a gradient")
    forms = (
        (arithmetic.conv, arithmetic.dense)
        if op.get_attr("groups") == 1
        else (arithmetic.grouped_conv,)
    )
    return _convolution(r, op, forms, in_scale, out_scale, [filters], bias)


@rule("TfscQuantizedConv")
def _quantized_conv(r: Rewriter, op: tf.Operation) -> Any:
    _, _, in_scale, out_scale, *filters, bias = op.inputs
    forms = arithmetic.quantized_conv, arithmetic.quantized_dense
    return _convolution(r, op, forms, in_scale, out_scale, filters, bias)


def _convolution(
    r: Rewriter,
    op: tf.Operation,
    forms: Sequence[Operation],
    in_scale: tf.Tensor,
    out_scale: tf.Tensor,
    filters: Sequence[tf.Tensor],
    bias: tf.Tensor,
) -> Any:
    """`forms` has the operation for a kernel map, and maybe one for the identity."""
    xp, over, reverse = r.xp, r.get(op.inputs[1]), op.get_attr("reverse")
    x = over.with_right_rows(r.array(op.inputs[0]), reverse)
    if _is_given(in_scale):
        x = x * r.array(in_scale)[:, None]
    zeros = np.zeros(op.outputs[0].shape[1], x.dtype.as_numpy_dtype)
    weights = [
        *(_weight(r, each) for each in filters),
        _weight(r, bias) if _is_given(bias) else zeros,
    ]
    if over.is_identity and len(forms) > 1:
        chain = _Chain(xp, forms[1], x, weights)
    elif isinstance(over, KernelMap):
        chain = _Chain(xp, forms[0], x, weights, over.pairs(reverse))
    else:
        return None
    if not _is_given(out_scale):
        return [dataclasses.replace(chain, relu=_has_relu(op))]
    sums = dataclasses.replace(chain, weights=[*weights[:-1], zeros]).compute()
    y = sums * r.array(out_scale)[:, None] + weights[-1]
    return [Computed(xp.apply("maximum", y, 0) if _has_relu(op) else y)]


@rule("TfscBatchNorm")
def _batch_norm(r: Rewriter, op: tf.Operation) -> Any:
    if op.get_attr("training"):
        r.frozen.refuse(op.name, "it normalises by the batch's own statistics")
    gamma, mean, variance, beta = (_weight(r, each) for each in op.inputs[1:])
    vectors = gamma, mean, variance + op.get_attr("epsilon"), beta
    chain, statistics = _open_chain(r, op.inputs[0]), [*map(r.get, op.inputs[2:4])]
    is_bare = chain and chain.operation is not arithmetic.normalize and chain.residual is None
    if chain and is_bare and all(isinstance(x, np.ndarray) for x in (*vectors, *chain.weights)):
        # `factors` is the filter or, after an int8 one, its scales.
        (*levels, factors, bias), scale = chain.weights, gamma / np.sqrt(vectors[2])
        folded = [*levels, factors * scale, (bias - mean) * scale + beta]
        chain = dataclasses.replace(chain, weights=folded)
    else:
        chain = _Chain(r.xp, arithmetic.normalize, r.array(op.inputs[0]), vectors)
    return [dataclasses.replace(chain, relu=_has_relu(op)), *statistics]


@rule("TfscAdd")
def _add(r: Rewriter, op: tf.Operation) -> Any:
    for own, other in (op.inputs, op.inputs[::-1]):
        if (chain := _open_chain(r, own)) and chain.residual is None:
            return [dataclasses.replace(chain, residual=r.array(other))]
    xp, (first, second) = r.xp, map(r.array, op.inputs)
    fits = xp.size(first) == xp.size(second)
    return [Computed(first + xp.checked(second, fits, "operands: must have the same rows."))]


@rule("Relu")
def _relu(r: Rewriter, op: tf.Operation) -> Any:
    chain = _open_chain(r, op.inputs[0])
    return chain and [dataclasses.replace(chain, relu=True)]


def _reduced(r: Rewriter, features: tf.Tensor, over: Any, reverse: bool, how: str) -> Array:
    x = over.with_right_rows(r.array(features), reverse)
    return x if over.is_identity else arithmetic.REDUCTIONS[how](r.xp, x, *over.pairs(reverse))


@rule("TfscReduce")
def _reduce(r: Rewriter, op: tf.Operation) -> Any:
    features, handle, weights = op.inputs
    over, reverse, how = r.get(handle), op.get_attr("reverse"), op.get_attr("reduce").decode()
    if how not in arithmetic.REDUCTIONS:
        return None
    if not _is_given(weights):
        return [Computed(_reduced(r, features, over, reverse, how))]
    x = over.with_right_rows(r.array(features), reverse)
    return [Computed(arithmetic.weighted_sum(r.xp, x, r.array(weights), *over.pairs(reverse)))]


@rule("TfscCombine")
def _combine(r: Rewriter, op: tf.Operation) -> Any:
    count, how = len(op.inputs) // 2, op.get_attr("combine")
    operands = zip(op.inputs[:count], op.inputs[count:], strict=True)
    parts = [_reduced(r, x, r.get(handle), False, "sum") for x, handle in operands]
    if how == b"concatenate":
        return [Computed(r.xp.concat(parts, 1))]
    return [Computed(functools.reduce(operator.add if how == b"add" else operator.sub, parts))]


@rule("TfscColumnSums")
def _column_sums(r: Rewriter, op: tf.Operation) -> Any:
    return [Computed(r.xp.reduce("sum", r.xp.or_zeros(r.array(op.inputs[0])), 0))]


def _number(value: float, like: tf.Tensor) -> np.ndarray:
    return np.array(value, like.dtype.as_numpy_dtype)


@rule("TfscLayerNorm")
def _layer_norm(r: Rewriter, op: tf.Operation) -> Any:
    epsilon = _number(op.get_attr("epsilon"), op.inputs[0])
    return [Computed(arithmetic.layer_norm(r.xp, *map(r.array, op.inputs), epsilon))]


RULES["TfscGelu"] = lambda r, op: [Computed(arithmetic.gelu(r.xp, r.array(op.inputs[0])))]


def _heads_and_scale(r: Rewriter, op: tf.Operation) -> tuple[int, np.ndarray]:
    heads, given = op.get_attr("heads"), r.frozen.constants[op.inputs[-1].name]
    factor = next(iter(given), (op.outputs[0].shape[1] / heads) ** -0.5)
    return heads, _number(factor, op.inputs[0])


@rule("TfscAttention")
def _attention(r: Rewriter, op: tf.Operation) -> Any:
    arguments = r.array(op.inputs[0]), *r.get(op.inputs[1]), *_heads_and_scale(r, op)
    return [Computed(attention.attention(r.xp, *arguments))]


@rule("TfscCrossAttention")
def _cross_attention(r: Rewriter, op: tf.Operation) -> Any:
    arguments = *map(r.array, op.inputs[:4]), *_heads_and_scale(r, op)
    return [Computed(attention.cross_attention(r.xp, *arguments))]


@rule("Bitcast")
def _bitcast(r: Rewriter, op: tf.Operation) -> Any:
    """`row_count` does this only to keep a GPU's integers off the host. ONNX has no such op."""
    if not all(each.type == "Shape" for each in op.outputs[0].consumers()):
        return None
    return [Computed(r.array(op.inputs[0]))]
