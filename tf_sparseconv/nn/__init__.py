"""Functions on sparse tensors. The layers in `sc.layers` are built from these."""

from ._attention import serialized_attention, window_attention
from ._convolution import conv, conv_transpose
from ._pooling import broadcast, global_pool, pool, unpool
from ._sets import concat_union, prune, union

__all__ = [
    "broadcast",
    "concat_union",
    "conv",
    "conv_transpose",
    "global_pool",
    "pool",
    "prune",
    "serialized_attention",
    "union",
    "unpool",
    "window_attention",
]
