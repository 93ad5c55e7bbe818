"""Filter shapes: int32 arrays `[K, D]`. Any other such array is a custom shape."""

import math as _math

import numpy as _np

from . import _arguments, _native

__all__ = ["cross", "cube"]


def cube(
    kernel_size: _arguments.PerAxis,
    rank: int,
    strides: _arguments.PerAxis = 1,
    dilation: _arguments.PerAxis = 1,
    padding: _arguments.PerAxis | None = None,
) -> _np.ndarray:
    """A box of offsets in row-major order, so that a dense Keras filter reshapes to match.

    Along an axis, size `k` with stride `s` starts at `-min((k - 1) // 2, max(k - s, 0))`, all times
    the dilation: 3 is -1..1, 4 is -1..2, and a filter as large as its stride covers just its cell.
    With `padding`, the offset is `position * dilation - padding`, as in PyTorch.
    """
    sizes, steps = _sizes_and_steps(kernel_size, rank, dilation)
    _check_volume(_math.prod(sizes.tolist()))
    stride = _np.array(_arguments.per_axis(strides, rank, "strides"))
    if isinstance(padding, str):
        raise ValueError(
            f"padding: expected None or integers, but got {padding!r}. A sparse tensor has no "
            "border: None centres the filter, and expand=True adds the voxels that it reaches."
        )
    if padding is None:
        before = _np.minimum((sizes - 1) // 2, _np.maximum(sizes - stride, 0)) * steps
    else:
        before = _np.array(_arguments.per_axis(padding, rank, "padding", least=0))
    return _finish(_np.indices(sizes.tolist()).reshape(rank, -1).T * steps - before)


def cross(
    kernel_size: _arguments.PerAxis, rank: int, dilation: _arguments.PerAxis = 1
) -> _np.ndarray:
    """The offsets of the odd-sized cube that lie on an axis, in the cube's order."""
    sizes, steps = _sizes_and_steps(kernel_size, rank, dilation)
    _arguments.cross_sizes(kernel_size, rank, "kernel_size")
    _check_volume(1 + int((sizes - 1).sum()))
    arms = [
        _np.outer(_np.arange(size) - size // 2, axis)
        for size, axis in zip(sizes, _np.diag(steps), strict=True)
    ]
    return _finish(_np.unique(_np.concatenate(arms), axis=0))


def _sizes_and_steps(
    kernel_size: _arguments.PerAxis, rank: int, dilation: _arguments.PerAxis
) -> tuple[_np.ndarray, _np.ndarray]:
    rank = _arguments.spatial_rank(rank)
    sizes = _arguments.per_axis(kernel_size, rank, "kernel_size")
    return _np.array(sizes), _np.array(_arguments.per_axis(dilation, rank, "dilation"))


def _check_volume(volume: int) -> None:
    if volume > _native.MAX_KERNEL_VOLUME:
        raise ValueError(
            f"kernel_size: gives {volume} offsets, above the limit of {_native.MAX_KERNEL_VOLUME}."
        )


def _finish(offsets: _np.ndarray) -> _np.ndarray:
    return _np.ascontiguousarray(_arguments.as_offsets(offsets, name="dilation"), _np.int32)
