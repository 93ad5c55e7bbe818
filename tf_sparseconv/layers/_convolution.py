"""Convolution layers."""

from typing import Any

import keras
import tensorflow as tf

from .._arguments import PerAxis, TensorLike, integer
from .._primitives.convolution import Ending
from .._tensors import SparseTensor, as_sparse
from ..nn._convolution import convolve
from ._base import Shape, WindowLayer, channels_of, register, with_optional_target
from ._quantizable import QuantizableKernel


class _Convolution(WindowLayer):
    _transposed = False

    def _configure(
        self,
        kernel_size: PerAxis | None,
        strides: PerAxis,
        padding: PerAxis | None,
        dilation_rate: PerAxis,
        region: str | TensorLike,
        out_shape: PerAxis | None,
        **settings: Any,
    ) -> None:
        size = self._axes(kernel_size, "kernel_size")
        self._set_region(size, strides, padding, dilation_rate, region)
        self._keep(kernel_size=size, out_shape=self._axes(out_shape, "out_shape", 0), **settings)

    def _convolve(
        self,
        x: Any,
        target: Any,
        kernel: Any,
        groups: int,
        importance: TensorLike | None,
        ending: Ending | None = None,
    ) -> SparseTensor:
        relu = self.activation is keras.activations.relu
        y = convolve(
            x,
            kernel,
            self._offsets,
            self.strides,
            transposed=self._transposed,
            groups=groups,
            importance=importance,
            normalize=self.normalize,
            bias=self.bias,
            relu=relu,
            ending=ending,
            target=target,
            expand=self.expand,
            out_shape=self.out_shape,
        )
        is_done = relu or self.activation is keras.activations.linear
        return y if is_done else y.with_features(self.activation(y.features))


@register
class Conv(_Convolution, QuantizableKernel):
    """Sparse convolution over `rank` axes. `sc.nn.conv` gives the formula and the output voxels.

    Call it as `layer(x)`, or as `layer([x, target])` to put the output on the voxels of `target`.
    In the call, `importance=` takes a factor for each input row.

    Arguments that `keras.layers.Conv3D` also has mean the same here, except for `padding`. The
    filter is the weight `kernel`, of shape `[K, channels / groups, filters]` for `K` offsets.

    Args:
        padding: `None` centres the filter. Integers place it as PyTorch's padding does.
        region: The filter's shape: `"cube"`, `"cross"`, or an array of offsets `[K, rank]`. With
            an array, leave `kernel_size` out.
        expand: Creates an output voxel in every cell that the filter reaches.
        out_shape: With `expand`, keeps only the voxels within a grid of this shape.
        normalize: Divides each output by its number of neighbours, before the bias is added.
    """

    def __init__(
        self,
        rank: int,
        filters: int,
        kernel_size: PerAxis | None = None,
        strides: PerAxis = 1,
        padding: PerAxis | None = None,
        *,
        dilation_rate: PerAxis = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        region: str | TensorLike = "cube",
        expand: bool = False,
        out_shape: PerAxis | None = None,
        normalize: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(rank, **kwargs)
        self._configure(
            kernel_size,
            strides,
            padding,
            dilation_rate,
            region,
            out_shape,
            filters=integer(filters, "filters"),
            groups=integer(groups, "groups"),
            activation=activation,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
            kernel_constraint=kernel_constraint,
            bias_constraint=bias_constraint,
            expand=expand,
            normalize=normalize,
        )

    def build(self, input_shape: Shape) -> None:
        channels = channels_of(input_shape)
        if channels % self.groups or self.filters % self.groups:
            raise ValueError(
                f"groups: is {self.groups}, which must divide both the {channels} input channels "
                f"and the {self.filters} filters."
            )
        self._add_kernel((len(self._offsets), channels // self.groups, self.filters))
        self.bias = self._add_parameter("bias", (self.filters,)) if self.use_bias else None

    def call(self, inputs: Any, importance: TensorLike | None = None) -> SparseTensor:
        x, target = with_optional_target(inputs)
        return self._convolve(x, target, self._filter(), self.groups, importance)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, self.filters)


@register
class ConvTranspose(Conv):
    """Transposed convolution, with the arguments of `Conv`; see `sc.nn.conv_transpose`."""

    _transposed = True


@register
class DepthwiseConv(_Convolution):
    """Convolves each channel by itself. The other arguments are those of `Conv`.

    The filter has the shape `[K, 1, channels * depth_multiplier]`, as it would in a `Conv` with one
    group for each channel.
    """

    def __init__(
        self,
        rank: int,
        kernel_size: PerAxis | None = None,
        strides: PerAxis = 1,
        padding: PerAxis | None = None,
        *,
        depth_multiplier: int = 1,
        dilation_rate: PerAxis = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        depthwise_constraint: Any = None,
        bias_constraint: Any = None,
        region: str | TensorLike = "cube",
        expand: bool = False,
        out_shape: PerAxis | None = None,
        normalize: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(rank, **kwargs)
        self._configure(
            kernel_size,
            strides,
            padding,
            dilation_rate,
            region,
            out_shape,
            depth_multiplier=integer(depth_multiplier, "depth_multiplier"),
            activation=activation,
            use_bias=use_bias,
            depthwise_initializer=depthwise_initializer,
            bias_initializer=bias_initializer,
            depthwise_regularizer=depthwise_regularizer,
            bias_regularizer=bias_regularizer,
            depthwise_constraint=depthwise_constraint,
            bias_constraint=bias_constraint,
            expand=expand,
            normalize=normalize,
        )

    def build(self, input_shape: Shape) -> None:
        filters = self.compute_output_shape(input_shape)[1]
        self.kernel = self._add_parameter("kernel", (len(self._offsets), 1, filters), "depthwise")
        self.bias = self._add_parameter("bias", (filters,)) if self.use_bias else None

    def call(self, inputs: Any, importance: TensorLike | None = None) -> SparseTensor:
        x, target = with_optional_target(inputs)
        filters = self.kernel.shape[-1]
        if self.depth_multiplier > 1:  # one group for each filter keeps it on the depthwise path
            x = as_sparse(x)
            copies = tf.stack([x.features] * self.depth_multiplier, axis=2)
            x = x.with_features(tf.reshape(copies, [tf.shape(copies)[0], filters]))
        return self._convolve(x, target, self.kernel, filters, importance)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, channels_of(input_shape) * self.depth_multiplier)
