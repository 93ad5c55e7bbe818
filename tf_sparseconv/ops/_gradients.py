"""Gradients of the neighbour-list ops, through the convolution primitive and the map they made."""

import functools
from typing import Any

import tensorflow as tf

from .._arguments import as_wide, row_count
from .._keras.private import needs_gradient
from .._primitives.convolution import Convolution
from .._primitives.importance import input_reciprocals, output_reciprocals
from .._primitives.maps import Map, rows_of_entries
from .._primitives.reduction import is_absent

_LISTS = (
    "neighbors_index",
    "neighbors_kernel_index",
    "neighbors_importance",
    "neighbors_row_splits",
)
_FORWARD = ("filters", "inp_features", "inp_importance", *_LISTS)
_TRANSPOSED = (
    "filters",
    "out_importance",
    "inp_features",
    "inp_neighbors_importance_sum",
    "inp_neighbors_row_splits",
    *_LISTS,
)

# Which argument of the primitive each float input is.
_ROLES = {
    "filters": "kernel",
    "inp_features": "x",
    "inp_importance": "in_scale",
    "neighbors_importance": "edge_scale",
    "out_importance": "out_scale",
    "out_features_gradient": "g",
}


def _reciprocals(inputs: dict[str, tf.Tensor], transposed: bool) -> tf.Tensor:
    importance = inputs["neighbors_importance"]
    if transposed:
        inverted = inputs["inp_neighbors_importance_sum"], inputs["inp_neighbors_row_splits"]
        return input_reciprocals(importance, *inverted)
    return output_reciprocals(importance, inputs["neighbors_index"], inputs["neighbors_row_splits"])


def _convolution_gradient(
    names: tuple[str, ...], op: Any, upstream: tf.Tensor, _: Any
) -> list[tf.Tensor | None]:
    inputs = dict(zip(names, op.inputs, strict=True))
    x, shape = inputs["inp_features"], tf.shape(inputs["filters"])
    result = "kernel" if "out_features_gradient" in inputs else "g"
    arguments = dict.fromkeys(["in_scale", "out_scale"], as_wide(None, "", x))
    arguments |= {_ROLES[name]: value for name, value in inputs.items() if name in _ROLES}
    arguments[result] = tf.convert_to_tensor(upstream)
    channels = [inputs["filters"].shape[i] if inputs["filters"].shape else None for i in (-2, -1)]
    flat = [-1, channels[0] or shape[-2], channels[1] or shape[-1]]
    arguments["kernel"] = tf.reshape(arguments["kernel"], flat)

    transposed, normalize = "out_importance" in inputs, op.get_attr("normalize")
    scale = "in_scale" if transposed else "out_scale"
    divisor = "inp_neighbors_importance_sum" if transposed else "neighbors_importance"
    if normalize:
        source = tf.identity(inputs[divisor])
        with tf.GradientTape() as tape:
            tape.watch(source)
            arguments[scale] = _reciprocals({**inputs, divisor: source}, transposed)

    convolution = Convolution(
        Map(op.outputs[1]), max_temp_mem_mb=op.get_attr("max_temp_mem_MB"), **arguments
    )
    wanted = [name for i, name in enumerate(names) if needs_gradient(op, i)]
    gradients = {
        name: convolution.derivative(_ROLES[name])
        for name in wanted
        if _ROLES.get(name, result) != result
    }
    if "filters" in gradients:
        gradients["filters"] = tf.reshape(gradients["filters"], shape)
    if normalize and divisor in wanted and not is_absent(source):
        through = tape.gradient(arguments[scale], source, convolution.derivative(scale))
        gradients[divisor] = through + gradients[divisor] if divisor in gradients else through
    return [gradients.get(name) for name in names]


for _op, _names in {
    "TfscSparseConv": _FORWARD,
    "TfscSparseConvBackpropFilter": (*_FORWARD, "out_features_gradient"),
    "TfscSparseConvTranspose": _TRANSPOSED,
    "TfscSparseConvTransposeBackpropFilter": (*_TRANSPOSED, "out_features_gradient"),
}.items():
    tf.RegisterGradient(_op)(functools.partial(_convolution_gradient, _names))


@tf.RegisterGradient("TfscInvertNeighborsList")
def _invert_gradient(op: Any, *upstream: tf.Tensor) -> list[tf.Tensor | None]:
    attributes = op.inputs[3]
    if not attributes.dtype.is_floating:
        return [None] * 4
    if is_absent(attributes):
        return [None, None, None, upstream[2]]
    order = tf.cast(op.outputs[3], tf.int64)  # `invert_permutation` would work on the host
    places = tf.scatter_nd(order[:, tf.newaxis], tf.range(row_count(order)), [row_count(order)])
    return [None, None, None, tf.gather(upstream[2], places[: row_count(attributes)])]


@tf.RegisterGradient("TfscReduceSubarraysSum")
def _subarrays_sum_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    values, splits = op.inputs
    return [tf.gather(upstream, rows_of_entries(splits, row_count(values))), None]
