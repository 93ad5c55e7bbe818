"""Attention layers."""

from typing import Any

import tensorflow as tf

from .. import nn
from .._arguments import (
    PerAxis,
    as_features,
    as_floats,
    checked,
    integer,
    one_of,
    row_count,
    with_rank,
)
from .._keras.private import is_shape_placeholder
from .._primitives.attention import ORDERS, Depth, attend_across, checked_depth
from .._primitives.maps import Map, gather_map
from .._primitives.reduction import gather, reduce
from .._tensors import Rows, SparseTensor, as_sparse
from ..nn._pooling import as_rows
from ._base import Layer, Shape, channels_of, first_shape, pair, plain, register
from ._dense import Dense

_CONTEXT = "[clouds, tokens, C] with C known, or a sparse or point tensor"


class _Attention(Layer):
    def __init__(self, num_heads: int, qkv_bias: bool, scale: float | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(
            num_heads=integer(num_heads, "num_heads"),
            qkv_bias=bool(qkv_bias),
            scale=None if scale is None else float(scale),
        )

    def _channels(self, input_shape: Shape) -> int:
        channels = channels_of(input_shape)
        if channels % self.num_heads:
            raise ValueError(
                f"num_heads: is {self.num_heads}, which must divide the {channels} channels."
            )
        return channels

    def _dense(self, name: str, inputs: int, outputs: int, use_bias: bool = True) -> Dense:
        layer = Dense(
            outputs, use_bias=use_bias, name=name, dtype=self.dtype_policy, trainable=self.trainable
        )
        layer.build((None, inputs))
        return layer

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return first_shape(input_shape)


class _SelfAttention(_Attention):
    def build(self, input_shape: Shape) -> None:
        channels = self._channels(input_shape)
        self.qkv = self._dense("qkv", channels, 3 * channels, self.qkv_bias)
        self.proj = self._dense("proj", channels, channels)


@register
class SerializedAttention(_SelfAttention):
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
class WindowAttention(_SelfAttention):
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


@register
class CrossAttention(_Attention):
    """Lets each voxel or point attend to the whole of its own cloud's context.

    Call it as `layer([x, context])`. The context is a dense `[clouds, tokens, C]` tensor, or a
    sparse or point tensor, and may have any number of channels. Tokens that Keras masks are left
    out, as are those for which a `mask` of shape `[clouds, tokens]` is False. The output has the
    voxels or points of `x`, and as many channels.

    The dense layer `q` makes the queries from `x`, `kv` makes the keys and values from the context,
    and `proj` mixes the heads' results. Those results are 0 in a cloud whose context is empty.

    Args:
        qkv_bias: Whether `q` and `kv` add a bias.
        scale: Multiplies the scores. By default it is one over the square root of a head's width.
    """

    def __init__(
        self, num_heads: int, *, qkv_bias: bool = True, scale: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(num_heads, qkv_bias, scale, **kwargs)

    def build(self, input_shape: Shape) -> None:
        if not isinstance(input_shape[0], list | tuple):
            raise TypeError("inputs: expected [x, context], but got one tensor.")
        context = pair(input_shape, "[x, context]")[1]
        if len(context) not in (2, 3) or context[-1] is None:
            raise ValueError(f"context: expected {_CONTEXT}, but got shape {context}.")
        channels = self._channels(input_shape)
        self.q = self._dense("q", channels, channels, self.qkv_bias)
        self.kv = self._dense("kv", context[-1], 2 * channels, self.qkv_bias)
        self.proj = self._dense("proj", channels, channels)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None

    def call(self, inputs: Any, mask: Any = None) -> Any:
        x, context = pair(inputs, "[x, context]")
        x = as_rows(x)
        if is_shape_placeholder(x.features):
            return x
        query, splits, order = _cloud_by_cloud(self.q(x))
        if isinstance(mask, list | tuple):  # Keras gives one for each input
            mask = mask[-1]
        if not isinstance(context, Rows):
            tokens, key_splits = _unmasked(context, mask)
        elif mask is None:
            tokens, key_splits, _ = _cloud_by_cloud(context)
        else:
            raise ValueError("mask: is only for a dense context. Remove the unwanted rows instead.")
        counts = row_count(key_splits) - 1, row_count(splits) - 1
        message = "context: expected as many clouds as x has. They have:"
        both = splits, checked(key_splits, tf.equal(*counts), message, *counts)
        attended = attend_across(query, self.kv(tokens), both, self.num_heads, self.scale)
        return self.proj(x._replace(reduce(attended, order.reversed())))


def _cloud_by_cloud(x: Rows) -> tuple[tf.Tensor, tf.Tensor, Map]:
    """The features in the order of their clouds, the row splits, and the map to that order."""
    rows, _, splits = x._batch_map().reversed().lists()
    order = gather_map(rows, row_count(x.features))
    return reduce(as_features(x.features), order), splits, order


def _unmasked(context: Any, mask: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
    """A dense context's tokens as rows, and their row splits."""
    context = with_rank(as_floats(context, "context"), 3, "context", _CONTEXT)
    sizes, tokens = tf.shape(context, tf.int64), tf.reshape(context, [-1, context.shape[2]])
    splits = tf.range(sizes[0] + 1) * sizes[1]
    if mask is None:
        return tokens, splits
    form = "[clouds, tokens], as the context has"
    mask = with_rank(tf.cast(mask, tf.bool), 2, "mask", form)
    fits = tf.reduce_all(tf.equal(tf.shape(mask, tf.int64), sizes[:2]))
    kept = tf.reshape(checked(mask, fits, f"mask: expected shape {form}."), [-1])
    before = tf.concat([[0], tf.cumsum(tf.cast(kept, tf.int64))], 0)
    return gather(tokens, tf.where(kept)[:, 0]), tf.gather(before, splits)
