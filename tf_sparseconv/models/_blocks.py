"""The blocks of all our networks. Saved files name their attributes, so those must stay."""

from typing import Any

from .. import layers
from .._arguments import PerAxis, integer, spatial_rank
from ..layers._base import Layer, Shape, channels_of, register
from ..layers._eager_fusion import fused_inference
from ._recompute import recomputed


@register
class ConvBlock(Layer):
    """`activation(norm(conv(x)) + residual)`. Its two layers are `conv` and `norm`.

    Call it as `block(x)` or `block([x, target])`, with `residual=` if you wish. The arguments are
    those of `sc.layers.Conv` and `sc.layers.BatchNormalization`. `momentum` and `epsilon` default
    to PyTorch's, with which most networks are published, and the statistics are `synchronized`.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: PerAxis = 3,
        strides: PerAxis = 1,
        padding: PerAxis | None = None,
        *,
        rank: int = 3,
        transposed: bool = False,
        expand: bool = False,
        out_shape: PerAxis | None = None,
        activation: Any = "relu",
        use_bias: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        shared = {"dtype": self.dtype_policy, "trainable": self.trainable}
        kind = layers.ConvTranspose if transposed else layers.Conv
        window = rank, filters, kernel_size, strides, padding
        self.conv = kind(
            *window, expand=expand, out_shape=out_shape, use_bias=use_bias, name="conv", **shared
        )
        self.norm = layers.BatchNormalization(
            activation, momentum=momentum, epsilon=epsilon, synchronized=True, name="norm", **shared
        )

    def build(self, input_shape: Shape) -> None:
        self.conv.build(input_shape)
        self.norm.build(self.compute_output_shape(input_shape))

    def call(self, inputs: Any, training: bool | None = None, residual: Any = None) -> Any:
        fused = None if training else fused_inference(self.conv, self.norm, inputs, residual)
        if fused is not None:
            return fused
        return self.norm(self.conv(inputs), training=training, residual=residual)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, self.conv.filters)

    def get_config(self) -> dict[str, Any]:
        conv, norm = self.conv.get_config(), self.norm.get_config()
        window = ("filters", "kernel_size", "strides", "padding", "rank", "expand", "out_shape")
        return {
            **super().get_config(),
            **{name: conv[name] for name in (*window, "use_bias")},
            **{name: norm[name] for name in ("activation", "momentum", "epsilon")},
            "transposed": isinstance(self.conv, layers.ConvTranspose),
        }


class Residual(Layer):
    """`ConvBlock`s in a row, of which the last adds the input."""

    _PLAN: tuple[tuple[int, int], ...]  # each one's multiple of `filters`, and its kernel size

    def __init__(
        self,
        filters: int,
        *,
        rank: int = 3,
        use_bias: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        recompute: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep(
            filters=integer(filters, "filters"),
            rank=spatial_rank(rank),
            use_bias=bool(use_bias),
            momentum=float(momentum),
            epsilon=float(epsilon),
            recompute=bool(recompute),
        )
        self.branch = [
            self._block(multiple * self.filters, size, "relu", f"conv{number}")
            for number, (multiple, size) in enumerate(self._PLAN, 1)
        ]
        self.shortcut: ConvBlock | None = None

    def _block(self, filters: int, size: int, activation: str | None, name: str) -> ConvBlock:
        names = "rank", "use_bias", "momentum", "epsilon", "trainable"
        shared = {key: getattr(self, key) for key in names}
        return ConvBlock(
            filters, size, activation=activation, dtype=self.dtype_policy, name=name, **shared
        )

    def build(self, input_shape: Shape) -> None:
        shape = input_shape
        for block in self.branch:
            block.build(shape)
            shape = block.compute_output_shape(shape)
        if channels_of(input_shape) != shape[1]:
            self.shortcut = self._block(shape[1], 1, None, "shortcut")
            self.shortcut.build(input_shape)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if self.recompute and training:
            return recomputed(self, lambda x: self._forward(x, training), inputs)
        return self._forward(inputs, training)

    def _forward(self, x: Any, training: bool | None) -> Any:
        *first, last = self.branch
        residual = x if self.shortcut is None else self.shortcut(x, training=training)
        for block in first:
            x = block(x, training=training)
        return last(x, training=training, residual=residual)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.branch[-1].compute_output_shape(input_shape)


@register
class ResidualBlock(Residual):
    """Two `ConvBlock`s of size 3, `conv1` and `conv2`, with the input added before the last ReLU.

    An input of another width goes through `shortcut`, of size 1. `recompute` is as in `Recompute`,
    and the other arguments as in `ConvBlock`.
    """

    _PLAN = ((1, 3), (1, 3))


@register
class BottleneckBlock(Residual):
    """`ResidualBlock` with sizes 1, 3 and 1, which gives `4 * filters` channels."""

    _PLAN = ((1, 1), (1, 3), (4, 1))
