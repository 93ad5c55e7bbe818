"""Point Transformer V3 (Wu and others, 2024), and its variant Sonata (Wu and others, 2025)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras

from .. import layers
from .._arguments import integer, one_of, spatial_rank
from ..layers._base import register
from ..layers._dense import Dense
from ..layers._inputs import Input
from ._base import Network, class_count
from ._ptv3_config import Config
from ._ptv3_layers import ShuffledOrders, Transitions
from ._transformer import TransformerBlock

_TYPES = {"PT-v3m1": "v3", "PT-v3m2": "sonata"}


@register
class PointTransformerV3(Network):
    """A U-Net of transformer blocks, from `sc.Input`'s dict to `[N, num_classes]` logits.

    Args:
        num_classes: With None it is a backbone, which gives its last sparse tensor. With
            `cls_mode=True` there is no decoder, and the logits are for each cloud.
        variant: `"v3"` or `"sonata"`.
        recompute: Saves memory in training, as `Recompute` does, in each block.
        row_lengths: As in `MinkUNet`.
        **config: Pointcept's settings, such as `enc_depths` and `enc_channels`. The manual's page
            on attention lists them.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int | None = None,
        variant: str = "v3",
        *,
        rank: int = 3,
        recompute: bool = False,
        row_lengths: bool = False,
        dtype: Any = None,
        name: str | None = None,
        trainable: bool = True,
        **config: Any,
    ) -> None:
        variant = one_of(variant, ("v3", "sonata"), "variant")
        if "type" in config:  # Pointcept's name for the variant
            named = _TYPES[one_of(config.pop("type"), tuple(_TYPES), "type")]
            if variant not in ("v3", named):
                raise ValueError(f"variant: is {variant!r}, but the config's type is {named!r}.")
            variant = named
        in_channels, num_classes = integer(in_channels, "in_channels"), class_count(num_classes)
        rank, policy = spatial_rank(rank), keras.dtype_policies.get(dtype)
        settings = Config.of(config)

        inputs = Input(in_channels, rank, row_lengths=row_lengths, dtype=policy.variable_dtype)
        x = layers.ToSparse(dtype=policy, name="to_sparse")(inputs)
        x = _Levels(settings, Transitions(variant == "sonata", policy, rank), recompute)(x)
        if num_classes is not None:
            to_rows = layers.GlobalAveragePooling if settings.cls_mode else layers.ToFeatures
            x = Dense(num_classes, dtype=policy, name="head")(to_rows(dtype=policy, name="rows")(x))
        super().__init__(inputs=inputs, outputs=x, name=name, trainable=trainable)
        self._keep(
            policy,
            in_channels=in_channels,
            num_classes=num_classes,
            variant=variant,
            rank=rank,
            recompute=bool(recompute),
            row_lengths=bool(row_lengths),
            **dataclasses.asdict(settings),
        )


@dataclasses.dataclass(frozen=True)
class _Levels:
    """Calls new layers on symbolic tensors."""

    config: Config
    steps: Transitions
    recompute: bool

    def __call__(self, x: Any) -> Any:
        config, steps = self.config, self.steps
        x, skips, orders = steps.stem(x, config.enc_channels[0]), [], []
        for level, rates in enumerate(config.drop_rates(config.enc_depths)):
            start = f"enc.enc{level}."
            if level > 0:
                skips.append(x)
                channels, stride = config.enc_channels[level], config.stride[level - 1]
                x = steps.down(x, channels, stride, f"{start}down.")
            orders.append(self._orders(x, f"{start}orders"))
            x = self._blocks(x, None, level, config.enc_num_head, rates, orders[level], start)
        for level in () if config.cls_mode else reversed(range(len(skips))):
            start, rates = f"dec.dec{level}.", config.drop_rates(config.dec_depths)[level][::-1]
            channels, stride = config.dec_channels[level], config.stride[level]
            x, skip = steps.up(x, skips[level], channels, stride, f"{start}up.")
            # V3's first convolution here sees only the skip branch. Trained weights depend on it.
            skip = None if steps.sonata else skip
            x = self._blocks(x, skip, level, config.dec_num_head, rates, orders[level], start)
        return x

    def _orders(self, x: Any, name: str) -> list[Any]:
        """For each of the orders, what replaces it in a call, if anything."""
        if self.config.shuffle_orders and len(self.config.order) > 1:
            return ShuffledOrders(self.config.order, dtype=self.steps.dtype, name=name)(x)
        return [None] * len(self.config.order)

    def _blocks(
        self,
        x: Any,
        skip: Any,
        level: int,
        heads: Sequence[int],
        rates: Sequence[float],
        orders: Sequence[Any],
        start: str,
    ) -> Any:
        config = self.config
        for index, drop_path in enumerate(rates):
            block = TransformerBlock(
                heads[level],
                config.enc_patch_size[level],
                config.order[index % len(orders)],
                mlp_ratio=config.mlp_ratio,
                pre_norm=config.pre_norm,
                layer_scale=config.layer_scale,
                drop_path=drop_path,
                dropout=config.proj_drop,
                qkv_bias=config.qkv_bias,
                scale=config.qk_scale or None,
                depth=config.depth_at(level),
                shrink_patches=not config.enable_flash,
                depth_margin=int(self.steps.sonata),
                rank=self.steps.rank,
                recompute=self.recompute,
                dtype=self.steps.dtype,
                name=f"{start}block{index}",
            )
            x = block(x, skip=None if index else skip, order=orders[index % len(orders)])
        return x
