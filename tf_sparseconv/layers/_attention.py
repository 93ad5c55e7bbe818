"""Self-attention layers."""

from typing import Any

import tensorflow as tf

from .. import nn
from .._arguments import PerAxis, integer, one_of
from .._primitives.attention import ORDERS, Depth, checked_depth
from .._tensors import SparseTensor, as_sparse
from ._base import Layer, Shape, channels_of, plain, register
from ._dense import Dense


class _Attention(Layer):
    def __init__(self, num_heads: int, qkv_bias: bool, scale: float | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(
            num_heads=integer(num_heads, "num_heads"),
            qkv_bias=bool(qkv_bias),
            scale=None if scale is None else float(scale),
        )

    def build(self, input_shape: Shape) -> None:
        channels = channels_of(input_shape)
        if channels % self.num_heads:
            raise ValueError(
                f"num_heads: is {self.num_heads}, which must divide the {channels} channels."
            )
        shared = {"dtype": self.dtype_policy, "trainable": self.trainable}
        self.qkv = Dense(3 * channels, use_bias=self.qkv_bias, name="qkv", **shared)
        self.proj = Dense(channels, name="proj", **shared)
        self.qkv.build(input_shape)
        self.proj.build(input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class SerializedAttention(_Attention):
    """Self-attention within patches along a space-filling curve, as in Point Transformer V3.

    The dense layer `qkv` makes the queries, keys and values, and the dense layer `proj` mixes the
    heads' results. The output has as many channels as the input. `sc.nn.serialized_attention`
    explains the other arguments. `layer(x, order=...)` uses another order for one call.

    Args:
        qkv_bias: Whether `qkv` adds a bias.
    """

    def __init__(
        self,
        num_heads: int,
        patch_size: int = 1024,
        order: str = "z",
        *,
        qkv_bias: bool = True,
        scale: float | None = None,
        depth: Depth = "cloud",
        shrink_patches: bool = False,
        depth_margin: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_heads, qkv_bias, scale, **kwargs)
        self._keep(
            patch_size=integer(patch_size, "patch_size"),
            order=one_of(order, ORDERS, "order"),
            depth=checked_depth(depth),
            shrink_patches=bool(shrink_patches),
            depth_margin=integer(depth_margin, "depth_margin", least=0),
        )

    def call(self, inputs: Any, order: str | tf.Tensor | None = None) -> SparseTensor:
        attended = nn.serialized_attention(
            self.qkv(as_sparse(inputs, "inputs")),
            self.num_heads,
            self.patch_size,
            self.order if order is None else order,
            depth=self.depth,
            scale=self.scale,
            shrink_patches=self.shrink_patches,
            depth_margin=self.depth_margin,
        )
        return self.proj(attended)


@register
class WindowAttention(_Attention):
    """Self-attention within windows of cells or, if `window_size` is None, within whole clouds.

    It has the dense layers and the options of `SerializedAttention`. `sc.nn.window_attention`
    explains the windows.
    """

    def __init__(
        self,
        num_heads: int,
        window_size: PerAxis | None = None,
        shift: PerAxis = 0,
        *,
        qkv_bias: bool = True,
        scale: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_heads, qkv_bias, scale, **kwargs)
        self._keep(
            window_size=None if window_size is None else plain(window_size), shift=plain(shift)
        )

    def call(self, inputs: Any) -> SparseTensor:
        qkv = self.qkv(as_sparse(inputs, "inputs"))
        window = self.window_size, self.shift
        return self.proj(nn.window_attention(qkv, self.num_heads, *window, scale=self.scale))
