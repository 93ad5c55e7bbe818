"""Convolution over a map, and its gradients of every order.

All of them are derivatives of one sum that is linear in each of its six arguments:

    sum over pairs e = (i, o, k) of  out_scale[o] edge_scale[e] in_scale[i] x[i] @ kernel[k] @ g[o]

The output is its derivative by `g`. The gradient of any derivative is found by putting the upstream
gradient in that argument's place, and taking the other five.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from .._arguments import as_parameter, as_wide
from .._keras.private import needs_gradient, run_hidden_op
from .._library import raw
from .maps import Map
from .reduction import column_sums, is_absent, like_optional


class Ending(NamedTuple):
    """A normalisation with stored statistics, any residual, and a ReLU, after a convolution."""

    normalization: list[Any]  # gamma, mean, variance and beta
    epsilon: float
    residual: list[tf.Tensor]
    relu: bool


@dataclasses.dataclass(frozen=True)
class Convolution:
    """The arguments of that sum. An empty scale is not applied."""

    over: Map
    x: tf.Tensor
    kernel: tf.Tensor
    in_scale: tf.Tensor
    edge_scale: tf.Tensor
    out_scale: tf.Tensor
    g: tf.Tensor = None
    groups: int = 1
    transpose_kernel: bool = False
    max_temp_mem_mb: int = -1

    def output(self, bias: tf.Tensor | None = None, relu: bool = False) -> tf.Tensor:
        return self._run(
            raw.tfsc_conv,
            kernel=self.kernel,
            bias=as_parameter(bias, "bias", self.x),
            transpose_kernel=self.transpose_kernel,
            activation="relu" if relu else "linear",
        )

    def output_with(self, ending: Ending, bias: tf.Tensor | None, relu: bool) -> tf.Tensor:
        """Eagerly, the one op that fusion makes of those steps in a graph. It has no gradient."""
        inputs = [self.x, self.over.handle, self.in_scale, self.edge_scale, self.out_scale]
        inputs += [self.kernel, as_parameter(bias, "bias", self.x)]
        return run_hidden_op(
            "_TfscConvChain",
            [*inputs, ending.normalization, ending.residual],
            reverse=self.over.reverse,
            groups=self.groups,
            activation="relu" if relu else "linear",
            epsilon=ending.epsilon,
            then_relu=ending.relu,
        )

    def derivative(self, by: str) -> tf.Tensor:
        if by.endswith("scale") and is_absent(getattr(self, by)):
            return tf.zeros_like(getattr(self, by))  # not None: it may be a scale of no rows
        if by == "g":
            return self.output()
        if by == "edge_scale":
            return self._run(
                raw.tfsc_conv_edge_grad,
                kernel=self.kernel,
                output_gradient=self.g,
                transpose_kernel=self.transpose_kernel,
            )
        if by == "out_scale":
            unscaled = dataclasses.replace(self, out_scale=as_wide(None, by, self.x)).output()
            wide = self.out_scale.dtype
            dots = tf.reduce_sum(tf.cast(unscaled, wide) * tf.cast(self.g, wide), axis=1)
            return like_optional(dots, self.out_scale)
        if by == "kernel" and not self.transpose_kernel:
            gradient = self._run(raw.tfsc_conv_kernel_grad, output_gradient=self.g)
            gradient.set_shape(self.kernel.shape)
            return gradient
        return self._adjoint().derivative({"x": "g", "in_scale": "out_scale"}.get(by, by))

    def _adjoint(self) -> "Convolution":
        """The same sum, read from the outputs to the inputs."""
        return dataclasses.replace(
            self,
            over=self.over.reversed(),
            x=self.g,
            g=self.x,
            in_scale=self.out_scale,
            out_scale=self.in_scale,
            transpose_kernel=not self.transpose_kernel,
        )

    def _run(self, op: Any, **arguments: Any) -> tf.Tensor:
        return op(
            features=self.x,
            map=self.over.handle,
            input_scale=self.in_scale,
            edge_scale=self.edge_scale,
            output_scale=self.out_scale,
            reverse=self.over.reverse,
            groups=self.groups,
            max_temp_mem_MB=self.max_temp_mem_mb,
            **arguments,
        )


def _gradients(
    op: Any, own_inputs: Sequence[str | None], result: str, upstream: tf.Tensor
) -> list[tf.Tensor | None]:
    """For an op that is the derivative by `result`, with `own_inputs` after the shared five."""
    names = ["x", None, "in_scale", "edge_scale", "out_scale", *own_inputs]
    arguments = {name: value for name, value in zip(names, op.inputs, strict=True) if name}
    convolution = Convolution(
        over=Map(op.inputs[1], op.get_attr("reverse")),
        groups=op.get_attr("groups"),
        transpose_kernel="kernel" in own_inputs and op.get_attr("transpose_kernel"),
        max_temp_mem_mb=op.get_attr("max_temp_mem_MB"),
        **{**arguments, result: tf.convert_to_tensor(upstream)},
    )
    return [
        convolution.derivative(name) if name and name != result and needs_gradient(op, i) else None
        for i, name in enumerate(names)
    ]


@tf.RegisterGradient("TfscConv")
def _conv_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    upstream = tf.convert_to_tensor(upstream)
    if tf.compat.as_str(op.get_attr("activation")) == "relu":
        upstream = tf.raw_ops.ReluGrad(gradients=upstream, features=op.outputs[0])
    gradients = _gradients(op, ["kernel", None], "g", upstream)
    bias = op.inputs[-1]
    if needs_gradient(op, len(gradients) - 1) and not is_absent(bias):
        gradients[-1] = like_optional(column_sums(upstream), bias)
    return gradients


@tf.RegisterGradient("TfscConvKernelGrad")
def _kernel_grad_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    return _gradients(op, ["g"], "kernel", upstream)


@tf.RegisterGradient("TfscConvEdgeGrad")
def _edge_grad_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    gradients = _gradients(op, ["kernel", "g"], "edge_scale", upstream)
    if op.inputs[3].shape.is_fully_defined():
        return gradients
    # Should the result be empty at run time, nothing flows back. An empty scale would mean ones.
    used = tf.size(op.inputs[3]) > 0
    return [None if each is None else each * tf.cast(used, each.dtype) for each in gradients]
