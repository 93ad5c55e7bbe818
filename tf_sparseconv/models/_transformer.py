"""The block of Point Transformer V3. Its layers have the names that they have in Pointcept."""

from typing import Any

import keras
import tensorflow as tf

from .. import layers
from .._arguments import as_wide, integer, spatial_rank
from .._primitives.attention import Depth
from .._primitives.normalization import batch_norm
from .._primitives.rowwise import gelu
from .._tensors import as_sparse, features, with_features
from ..layers._base import Layer, Shape, channels_of, register
from ..layers._dense import Dense
from ._recompute import recomputed

LAYER_EPSILON = 1e-5
_OF_ATTENTION = (
    "num_heads",
    "patch_size",
    "order",
    "qkv_bias",
    "scale",
    "depth",
    "shrink_patches",
    "depth_margin",
)


def rate(value: float, name: str) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name}: expected a rate from 0 up to, but below, 1, but got {value}.")
    return float(value)


def activated(x: Any) -> Any:
    return with_features(x, gelu(features(x)))


class LayerScale(Layer):
    """Multiplies each channel by a learnt factor."""

    def __init__(self, start: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gamma_initializer = keras.initializers.Constant(start)

    def build(self, input_shape: Shape) -> None:
        self.gamma = self._add_parameter("gamma", (channels_of(input_shape),))

    def call(self, inputs: Any) -> Any:
        # As a normalisation that divides by 1, it has repeatable gradients, and graphs fuse it.
        rows = features(inputs)
        gamma = as_wide(self.gamma, "gamma", rows)
        zeros = tf.zeros(gamma.shape, gamma.dtype)
        options: dict[str, Any] = {"epsilon": 1.0, "training": False, "relu": False}
        return with_features(inputs, batch_norm(rows, gamma, zeros, zeros, zeros, **options)[0])


@register
class TransformerBlock(Layer):
    """A convolution, serialized attention and a two-layer MLP, each added to its input.

    The convolution, of size 3, tells attention where the voxels are. The output has as many
    channels as the input. `block(x, skip=s)` lets the convolution read `s` in place of `x`, and
    `block(x, order=...)` uses another order for one call. Arguments that are not listed here are
    those of `sc.layers.SerializedAttention`.

    Args:
        mlp_ratio: The MLP's hidden channels, as a multiple of the input's.
        pre_norm: Normalises the inputs of attention and the MLP. If false, it normalises the sums.
        layer_scale: If given, the results of attention and the MLP are multiplied by a learnt
            factor for each channel, which starts at this value.
        drop_path: The share of rows for which training leaves out attention, and the MLP.
        dropout: The dropout rate after attention and within the MLP.
        recompute: Saves memory in training, as `Recompute` does.
    """

    def __init__(
        self,
        num_heads: int,
        patch_size: int = 1024,
        order: str = "z",
        *,
        mlp_ratio: float = 4.0,
        pre_norm: bool = True,
        layer_scale: float | None = None,
        drop_path: float = 0.0,
        dropout: float = 0.0,
        qkv_bias: bool = True,
        scale: float | None = None,
        depth: Depth = "cloud",
        shrink_patches: bool = False,
        depth_margin: int = 0,
        rank: int = 3,
        recompute: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep(
            mlp_ratio=float(mlp_ratio),
            pre_norm=bool(pre_norm),
            layer_scale=None if layer_scale is None else float(layer_scale),
            drop_path=rate(drop_path, "drop_path"),
            dropout=rate(dropout, "dropout"),
            rank=spatial_rank(rank),
            recompute=bool(recompute),
        )
        self.attention = layers.SerializedAttention(
            num_heads,
            patch_size,
            order,
            qkv_bias=qkv_bias,
            scale=scale,
            depth=depth,
            shrink_patches=shrink_patches,
            depth_margin=depth_margin,
            **self._named("attn"),
        )

    def _named(self, name: str) -> dict[str, Any]:
        return {"name": name, "dtype": self.dtype_policy, "trainable": self.trainable}

    def build(self, input_shape: Shape) -> None:
        channels = channels_of(input_shape)
        hidden = integer(int(channels * self.mlp_ratio), "mlp_ratio * channels")

        def built(kind: Any, *arguments: Any, name: str, width: int = channels, **more: Any) -> Any:
            layer = kind(*arguments, **more, **self._named(name))
            layer.build((None, width))
            return layer

        def norm(name: str) -> Any:
            return built(layers.LayerNormalization, name=name, epsilon=LAYER_EPSILON)

        self.position_conv = built(layers.Conv, self.rank, channels, 3, name="cpe.0")
        self.position_dense = built(Dense, channels, name="cpe.1")
        self.position_norm = norm("cpe.2")
        self.attention_norm = norm("norm1.0")
        self.attention.build(input_shape)
        self.mlp_norm = norm("norm2.0")
        self.widen = built(Dense, hidden, name="mlp.0.fc1")
        self.narrow = built(Dense, channels, name="mlp.0.fc2", width=hidden)
        self.attention_scale = self.mlp_scale = self.drop_rows = self.drop_values = None
        if self.layer_scale is not None:
            self.attention_scale = built(LayerScale, self.layer_scale, name="ls1.0")
            self.mlp_scale = built(LayerScale, self.layer_scale, name="ls2.0")
        if self.drop_path:
            self.drop_rows = built(
                keras.layers.Dropout, self.drop_path, (None, 1), name="drop_path"
            )
        if self.dropout:
            self.drop_values = built(keras.layers.Dropout, self.dropout, name="dropout")

    def call(
        self, inputs: Any, training: bool | None = None, skip: Any = None, order: Any = None
    ) -> Any:
        operands = [as_sparse(inputs, "inputs"), *([] if skip is None else [skip])]
        if self.recompute and training:
            return recomputed(self, lambda given: self._forward(given, order, training), operands)
        return self._forward(operands, order, training)

    def _forward(self, operands: list[Any], order: Any, training: bool | None) -> Any:
        def dropped(x: Any, dropout: Any) -> Any:
            if dropout is None or not training:
                return x
            return with_features(x, dropout(features(x), training=True))

        def attention(x: Any) -> Any:
            return self.attention(x, order=order)

        def mlp(x: Any) -> Any:
            return self.narrow(dropped(activated(self.widen(x)), self.drop_values))

        positions = self.position_norm(self.position_dense(self.position_conv(operands[-1])))
        x = operands[0] + positions
        for norm, branch, scale in (
            (self.attention_norm, attention, self.attention_scale),
            (self.mlp_norm, mlp, self.mlp_scale),
        ):
            y = dropped(branch(norm(x) if self.pre_norm else x), self.drop_values)
            x = x + dropped(y if scale is None else scale(y), self.drop_rows)
            x = x if self.pre_norm else norm(x)
        return x

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        attention = self.attention.get_config()
        return {**super().get_config(), **{name: attention[name] for name in _OF_ATTENTION}}
