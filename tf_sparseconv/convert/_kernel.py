"""Each library's layout of a filter, its order of offsets, and its centring."""

import math
import warnings
from typing import Any

import numpy as np

from .. import offsets as our_offsets
from .._arguments import PerAxis, one_of, per_axis, spatial_rank
from ._checkpoint import as_array
from ._spconv import LAYOUTS, Filter, axes_of

SOURCES = ("minkowski", "spconv", "torchsparse", "open3d")
Sizes = tuple[int, ...]


def kernel(
    weights: Any,
    source: str,
    kernel_size: PerAxis,
    *,
    strides: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: PerAxis | None = None,
    rank: int | None = None,
    region: str = "cube",
    layout: str = LAYOUTS[0],
) -> tuple[np.ndarray, np.ndarray]:
    """A filter `[K, in, out]` and its offsets `[K, rank]`, for `sc.nn.conv` or its transpose.

    The offsets come in the order of `sc.offsets`. So the filter also fits a layer with the same
    centring, and any layer that is given `region=offsets`.

    Args:
        weights: As the library holds them. MinkowskiEngine's channelwise `[K, C]` gives
            `[K, 1, C]`, for `groups=C`.
        source: `"minkowski"` (0.5), `"spconv"` (2), `"torchsparse"` (1.4) or `"open3d"`.
        kernel_size: As given to that library's layer, as are `strides` and `dilation`.
        padding: Centres as in PyTorch. `None` is the source's own centring, which for spconv is
            that of its submanifold convolution: give its other layers' padding, even if that is 0.
        rank: The number of axes. By default the length of `kernel_size`, or 3 for one integer.
        region: `"cube"`, or MinkowskiEngine's `"cross"`.
        layout: The order of spconv's axes. Version 1 has `"kernel,in,out"`, and 2.0 has
            `"kernel,out,in"`.
    """
    source = one_of(source, SOURCES, "source")
    layout = one_of(layout, LAYOUTS, "layout")
    if rank is None:
        rank = np.size(kernel_size) if np.ndim(kernel_size) else 3
    rank = spatial_rank(rank)
    sizes = per_axis(kernel_size, rank, "kernel_size")
    strided = max(per_axis(strides, rank, "strides")) > 1
    steps = per_axis(dilation, rank, "dilation")
    weights = as_array(weights, "weights")
    if source == "torchsparse" and max(steps) > 1:
        warnings.warn("dilation: is ignored, as TorchSparse 1.4 ignores it.", stacklevel=2)
        steps = (1,) * rank

    if one_of(region, ("cube", "cross"), "region") == "cross":
        if source != "minkowski" or padding is not None:
            raise ValueError('region: "cross" needs source="minkowski", and takes no padding.')
        offsets = _cross(sizes, steps)
        flat = _flat(weights, len(offsets), channelwise=True)
    else:
        flat, sizes, first_fastest = _flattened(weights, source, layout, sizes, strided)
        if padding is None:
            padding = _own_padding(source, sizes, steps)
        offsets = our_offsets.cube(sizes, rank, dilation=steps, padding=padding)
        if first_fastest:
            offsets = offsets[np.lexsort(offsets.T)]
    order = row_major_order(offsets)
    return flat[order], offsets[order]


def row_major_order(offsets: np.ndarray) -> np.ndarray:
    return np.lexsort(offsets.T[::-1])


def _flattened(
    weights: np.ndarray, source: str, layout: str, sizes: Sizes, strided: bool
) -> tuple[np.ndarray, Sizes, bool]:
    """`[K, in, out]`, the sizes along the coordinates' axes, and whether the first is fastest."""
    volume = math.prod(sizes)
    if source == "spconv":
        axes = axes_of(layout, len(sizes))
        if weights.ndim != len(axes) or weights.transpose(axes).shape[:-2] != sizes:
            raise _misshapen(weights, *Filter(sizes, "in", "out").shape(layout))
        shape = volume, *weights.transpose(axes).shape[-2:]
        is_matrix = volume == 1 and not strided  # spconv then reads its buffer as [in, out]
        return (weights if is_matrix else weights.transpose(axes)).reshape(shape), sizes, False
    if source == "open3d":
        # Its filter and its `kernel_size` are (z, y, x) for positions (x, y, z).
        if weights.shape[:-2] not in (sizes, sizes[::-1]):
            raise _misshapen(weights, *sizes, "in", "out")
        return weights.reshape(volume, *weights.shape[-2:]), weights.shape[-3::-1], True
    minkowski = source == "minkowski"
    return _flat(weights, volume, channelwise=minkowski), sizes, minkowski or volume % 2 == 1


def _flat(weights: np.ndarray, volume: int, channelwise: bool) -> np.ndarray:
    if weights.ndim == 3 and len(weights) == volume:
        return weights
    if weights.ndim == 2 and volume == 1:
        return weights[np.newaxis]
    if weights.ndim == 2 and len(weights) == volume and channelwise:
        return weights[:, np.newaxis]
    raise _misshapen(weights, volume, "in", "out")


def _misshapen(weights: np.ndarray, *expected: int | str) -> ValueError:
    shape = ", ".join(map(str, expected))
    return ValueError(f"weights: expected shape [{shape}], but got {list(weights.shape)}.")


def _own_padding(source: str, sizes: Sizes, steps: Sizes) -> list[int]:
    if source == "spconv" and any(size % 2 == 0 for size in sizes):
        raise ValueError(
            f"padding: is needed, as spconv has no submanifold kernel of size {sizes}. "
            "Its other layers default to 0."
        )
    before = [0 if source == "minkowski" and size % 2 == 0 else (size - 1) // 2 for size in sizes]
    return [count * step for count, step in zip(before, steps, strict=True)]


def _cross(sizes: Sizes, steps: Sizes) -> np.ndarray:
    """The centre, and then each axis's arm: its positive side first."""
    offsets = our_offsets.cross(sizes, len(sizes), steps)
    axis = np.where(offsets.any(axis=1), np.argmax(offsets != 0, axis=1), -1)
    along = offsets.sum(axis=1)
    return offsets[np.lexsort([along, along < 0, axis])]
