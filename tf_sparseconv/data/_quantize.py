"""From points to voxels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._arguments import STEPS_PER_VOXEL, coarse_error, one_of, voxel_sizes
from .._primitives.reduction import MERGE_MODES

LABEL_MODES = "agree", "majority"


class Quantized(NamedTuple):
    """Voxels in order of first appearance.

    Attributes:
        coordinates: int32 `[M, D]`, without a batch column.
        features: Each voxel's merged features, if any were given.
        labels: Each voxel's label, if any were given.
        first_index: Each voxel's first point.
        inverse: Each point's voxel; -1 where the point was dropped.
        dropped: How many points had a NaN or infinite position.
    """

    coordinates: np.ndarray
    features: np.ndarray | None
    labels: np.ndarray | None
    first_index: np.ndarray
    inverse: np.ndarray
    dropped: int


def quantize(
    positions: ArrayLike,
    voxel_size: float | Sequence[float],
    features: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    *,
    reduce: str = "mean",
    ignore_label: int = -1,
    label_reduce: str = "agree",
) -> Quantized:
    """Groups points by `floor(positions / voxel_size)`, computed in float64.

    Args:
        positions: `[N, D]`. Points that are not finite are dropped and counted.
        voxel_size: One size, or one for each axis.
        features: `[N, ...]`. Floats keep their type; others become float32.
        labels: `[N]` integers. A voxel whose points disagree gets `ignore_label`.
        reduce: How features merge: `"mean"`, `"sum"`, `"max"` or `"first"`.
        ignore_label: See `labels`. Their type is widened if it cannot hold this.
        label_reduce: With `"majority"`, a voxel gets the label that most of its points have. Points
            with `ignore_label` do not vote, and the least label wins a tie.
    """
    one_of(reduce, MERGE_MODES, "reduce")
    one_of(label_reduce, LABEL_MODES, "label_reduce")
    points = np.asarray(positions)
    if points.dtype.kind not in "fiu":
        raise TypeError(f"positions: expected numbers, but got {points.dtype}.")
    if points.ndim != 2 or not 1 <= points.shape[1] <= _native.MAX_RANK:
        raise ValueError(
            f"positions: expected shape [N, 1 to {_native.MAX_RANK}], but got {points.shape}."
        )
    sizes = voxel_sizes(voxel_size, points.shape[1])
    kept = np.flatnonzero(np.isfinite(points).all(axis=1))
    finite = points if len(kept) == len(points) else points[kept]
    if finite.dtype.kind == "f" and finite.dtype.itemsize < 8:
        steps = np.abs(finite).max(axis=0, initial=0) * np.float64(np.finfo(finite.dtype).eps)
        if np.any(steps > np.divide(sizes, STEPS_PER_VOXEL)):
            raise ValueError(coarse_error(finite.dtype.name))
    voxels, rows = _native.quantize(finite, sizes)

    inverse = np.full(len(points), -1)
    inverse[kept] = rows
    order = kept[np.argsort(rows, kind="stable")]
    counts = np.bincount(rows, minlength=len(voxels))
    starts = np.cumsum(counts) - counts

    merged = agreed = None
    if features is not None:
        merged = _merge(
            _per_point(features, "features", len(points))[order], starts, counts, reduce
        )
    if labels is not None:
        grouped = _per_point(labels, "labels", len(points))[order]
        agreed = _agree(grouped, starts, ignore_label)
        if label_reduce == "majority":
            _settle_by_vote(agreed, grouped, counts, ignore_label)
    coordinates = np.ascontiguousarray(voxels[:, 1:])
    return Quantized(coordinates, merged, agreed, order[starts], inverse, len(points) - len(kept))


def _per_point(values: ArrayLike, name: str, count: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape[:1] != (count,):
        raise ValueError(
            f"{name}: expected a row for each of {count} points, but got {array.shape}."
        )
    return array


def _merge(grouped: np.ndarray, starts: np.ndarray, counts: np.ndarray, reduce: str) -> np.ndarray:
    dtype = np.dtype(np.float32) if grouped.dtype.kind in "biu" else grouped.dtype
    if reduce == "first":
        return grouped[starts].astype(dtype)
    merged = (np.maximum if reduce == "max" else np.add).reduceat(
        grouped.astype(np.float64), starts
    )
    if reduce == "mean":
        merged /= counts.reshape(-1, *[1] * (merged.ndim - 1))
    return merged.astype(dtype)


def _agree(grouped: np.ndarray, starts: np.ndarray, ignore_label: int) -> np.ndarray:
    if grouped.size and grouped.dtype.kind not in "biu":
        raise TypeError(f"labels: expected integers, but got {grouped.dtype}.")
    holds = grouped.dtype.kind in "iu" and (
        np.iinfo(grouped.dtype).min <= ignore_label <= np.iinfo(grouped.dtype).max
    )
    grouped = grouped if holds else grouped.astype(np.int64)
    least, most = np.minimum.reduceat(grouped, starts), np.maximum.reduceat(grouped, starts)
    return np.where(least == most, least, grouped.dtype.type(ignore_label))


def _settle_by_vote(
    agreed: np.ndarray, grouped: np.ndarray, counts: np.ndarray, ignore_label: int
) -> None:
    grouped = grouped.astype(agreed.dtype)
    cells = np.repeat(np.arange(agreed.size).reshape(agreed.shape), counts, axis=0)
    votes = (agreed.flat[cells] == ignore_label) & (grouped != ignore_label)
    labels, kinds = np.unique(grouped[votes], return_inverse=True)
    pairs, support = np.unique(cells[votes] * len(labels) + kinds, return_counts=True)
    cell, kind = np.divmod(pairs[np.argsort(-support, kind="stable")], max(len(labels), 1))
    settled, best = np.unique(cell, return_index=True)
    agreed.flat[settled] = labels[kind[best]]
