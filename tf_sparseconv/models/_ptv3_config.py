"""Point Transformer V3's settings, under the names that Pointcept gives them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arguments import integer, one_of, refuse_unknown
from .._primitives.attention import ORDERS, Depth, checked_depth
from ._transformer import rate

# Pointcept's settings that change nothing here, and those that we have only one value of.
_IGNORED = (
    "mask_token",
    "pdnorm_adaptive",
    "pdnorm_affine",
    "pdnorm_conditions",
    "pdnorm_decouple",
    "traceable",
    "upcast_attention",
    "upcast_softmax",
)
_MUST_BE_OFF = ("attn_drop", "enable_rpe", "freeze_encoder", "pdnorm_bn", "pdnorm_ln")
_ENCODER = ("enc_depths", "enc_channels", "enc_num_head", "enc_patch_size")
_DECODER = ("dec_depths", "dec_channels", "dec_num_head")


@dataclasses.dataclass
class Config:
    order: tuple[str, ...] = ORDERS
    stride: tuple[int, ...] = (2, 2, 2, 2)
    enc_depths: tuple[int, ...] = (2, 2, 2, 6, 2)
    enc_channels: tuple[int, ...] = (32, 64, 128, 256, 512)
    enc_num_head: tuple[int, ...] = (2, 4, 8, 16, 32)
    enc_patch_size: Any = 1024  # one for all stages, or one for each
    dec_depths: tuple[int, ...] = (2, 2, 2, 2)
    dec_channels: tuple[int, ...] = (64, 64, 128, 256)
    dec_num_head: tuple[int, ...] = (4, 4, 8, 16)
    mlp_ratio: float = 4.0
    qkv_bias: bool = True
    qk_scale: float | None = None
    proj_drop: float = 0.0
    drop_path: float = 0.3
    layer_scale: float | None = None
    pre_norm: bool = True
    shuffle_orders: bool = True
    enable_flash: bool = True
    cls_mode: bool = False
    depth: Depth = "cloud"

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Config":
        for name in _MUST_BE_OFF:
            if given.get(name):
                raise ValueError(f"{name}: is not supported, so it must be {type(given[name])()}.")
        # A decoder stage uses its level's patches, whatever `dec_patch_size` says.
        unused = (*_IGNORED, *_MUST_BE_OFF, "dec_patch_size", "enc_mode")
        settings = {name: value for name, value in given.items() if name not in unused}
        if given.get("enc_mode"):
            settings["cls_mode"] = True
        refuse_unknown(settings, [each.name for each in dataclasses.fields(cls)], "the config")
        return cls(**settings)

    def __post_init__(self) -> None:
        orders = [self.order] if isinstance(self.order, str) else self.order
        self.order = tuple(one_of(order, ORDERS, "order") for order in orders)
        if not self.order:
            raise ValueError("order: expected at least one.")
        stages = len(self.enc_depths)
        if np.ndim(self.enc_patch_size) == 0:
            self.enc_patch_size = [self.enc_patch_size] * stages
        for name in (*_ENCODER, "stride", *(() if self.cls_mode else _DECODER)):
            values, count = getattr(self, name), stages if name in _ENCODER else stages - 1
            if np.ndim(values) != 1 or len(values) != count:
                raise ValueError(
                    f"{name}: expected {count} values for the {stages} stages of enc_depths, but "
                    f"got {values!r}."
                )
            least = 0 if name.endswith("depths") else 1
            setattr(self, name, tuple(integer(value, name, least) for value in values))
        self.drop_path = rate(self.drop_path, "drop_path")
        self.proj_drop = rate(self.proj_drop, "proj_drop")
        self.depth = checked_depth(self.depth)

    def drop_rates(self, depths: tuple[int, ...]) -> list[list[float]]:
        """For each stage's blocks. They rise evenly from 0 to `drop_path`."""
        rates = np.linspace(0, self.drop_path, sum(depths))
        return [part.tolist() for part in np.split(rates, np.cumsum(depths)[:-1])]

    def depth_at(self, level: int) -> Depth:
        if not isinstance(self.depth, int):
            return self.depth
        merged = sum(stride.bit_length() - 1 for stride in self.stride[:level])
        return max(self.depth - merged, 1)
