"""Finding each query's neighbours among points, and the points farthest from each other."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .._arguments import TensorLike, as_floats, as_integers, as_xyz, one_of, wide_type, with_rank
from .._keras.hook import guard
from .._library import raw, warn_once_if_gpu_is_unused
from .._primitives.search import METRICS
from ._lists import optional_row_splits


class Neighbors(NamedTuple):
    """What a search gives.

    Attributes:
        neighbors_index: The rows of `points` that were found, for one query after another.
        neighbors_row_splits: int64. Where each query's entries start, and then their number.
        neighbors_distance: Each entry's distance, which is squared for the metric `"L2"`. It is
            empty unless you ask for it. It has gradients for the points and the queries.
    """

    neighbors_index: tf.Tensor
    neighbors_row_splits: tf.Tensor
    neighbors_distance: tf.Tensor


def fixed_radius_search(
    points: TensorLike,
    queries: TensorLike,
    radius: TensorLike,
    points_row_splits: TensorLike | None = None,
    queries_row_splits: TensorLike | None = None,
    *,
    index_dtype: Any = "int32",
    metric: str = "L2",
    ignore_query_point: bool = False,
    return_distances: bool = False,
    normalize_distances: bool = False,
    name: str | None = None,
) -> Neighbors:
    """For each query, the points at a distance of at most `radius`, in the order of their rows.

    Args:
        points: `[N, 3]` finite positions. Use float64 for survey coordinates.
        queries: `[M, 3]` finite positions. If either is float64, the search is done in float64.
        radius: A scalar, which is not squared.
        points_row_splits: Where each cloud's points start, followed by `N`. None means one cloud.
        queries_row_splits: The same for the queries. A query sees only its own cloud's points.
        index_dtype: `"int32"` or `"int64"`.
        metric: `"L1"`, `"L2"` or `"Linf"`.
        ignore_query_point: Leaves out every point that lies exactly at the query.
        return_distances: Whether to fill `neighbors_distance`.
        normalize_distances: Divides the distances by the radius or, for `"L2"`, by its square.
        name: The op's name.
    """
    return _search(raw.tfsc_radius_search, "radius", **locals(), inclusive=True)


def radius_search(
    points: TensorLike,
    queries: TensorLike,
    radii: TensorLike,
    points_row_splits: TensorLike | None = None,
    queries_row_splits: TensorLike | None = None,
    *,
    index_dtype: Any = "int32",
    metric: str = "L2",
    ignore_query_point: bool = False,
    return_distances: bool = False,
    normalize_distances: bool = False,
    name: str | None = None,
) -> Neighbors:
    """Like `fixed_radius_search`, with a radius for each query.

    As in Open3D, a point at exactly that distance is left out.
    """
    return _search(raw.tfsc_radius_search, "radii", **locals(), inclusive=False)


def knn_search(
    points: TensorLike,
    queries: TensorLike,
    k: TensorLike,
    points_row_splits: TensorLike | None = None,
    queries_row_splits: TensorLike | None = None,
    *,
    index_dtype: Any = "int32",
    metric: str = "L2",
    ignore_query_point: bool = False,
    return_distances: bool = False,
    name: str | None = None,
) -> Neighbors:
    """For each query, its `k` nearest points, or all that its cloud has if those are fewer.

    They come nearest first, and of points at equal distances the one in the lower row comes first.
    As in Open3D, `ignore_query_point` acts after the `k` have been chosen, so it makes rows
    shorter. `fixed_radius_search` describes the other arguments.
    """
    k = with_rank(as_integers(k, "k", [tf.int64]), 0, "k", "[]")
    return _search(raw.tfsc_nearest_search, None, **locals())


def farthest_points(
    positions: TensorLike, count: TensorLike, row_splits: TensorLike | None = None
) -> tf.Tensor:
    """The int32 rows of `count` points of each cloud, which are spread evenly over it.

    It starts at the cloud's first row. Each further point is the one farthest from all those before
    it, and of several such the one in the lowest row. The rows come cloud by cloud, in that order.
    None comes twice, so a cloud with fewer than `count` points gives only those.

    Args:
        positions: `[N, 3]` finite positions. Use float64 for survey coordinates.
        count: A scalar.
        row_splits: Where each cloud's points start, followed by `N`. None means one cloud.
    """
    warn_once_if_gpu_is_unused()
    positions = as_xyz(positions, "positions")
    return raw.tfsc_farthest_points(
        tf.cast(positions, wide_type(positions.dtype)),
        with_rank(as_integers(count, "count", [tf.int64]), 0, "count", "[]"),
        optional_row_splits(row_splits, "row_splits"),
    )


def _search(
    op: Callable[..., Any],
    radius_name: str | None,
    points: TensorLike,
    queries: TensorLike,
    points_row_splits: TensorLike | None,
    queries_row_splits: TensorLike | None,
    index_dtype: Any,
    metric: str,
    **others: Any,
) -> Neighbors:
    if index_dtype not in ("int32", "int64", np.int32, np.int64):
        raise ValueError(f"index_dtype: expected 'int32' or 'int64', but got {index_dtype!r}.")
    warn_once_if_gpu_is_unused()
    points, queries = _in_one_type(points, queries)
    guard().refuse_cut_clouds(points)
    if radius_name:
        radii = tf.cast(_as_radii(others.pop(radius_name), radius_name), points.dtype)
        others["radii"] = with_rank(
            radii, *((0, "radius", "[]") if radius_name == "radius" else (1, "radii", "[M]"))
        )
    index, splits, distances = op(
        points=points,
        queries=queries,
        points_row_splits=optional_row_splits(points_row_splits, "points_row_splits"),
        queries_row_splits=optional_row_splits(queries_row_splits, "queries_row_splits"),
        metric=one_of(metric, METRICS, "metric"),
        **others,
    )
    return Neighbors(tf.cast(index, index_dtype), splits, distances)


def _in_one_type(points: TensorLike, queries: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """One tensor that is given twice stays one, so that it is sorted only once."""
    first = as_xyz(points, "points")
    second = first if queries is points else as_xyz(queries, "queries", first.dtype)
    dtype = tf.float64 if tf.float64 in (first.dtype, second.dtype) else tf.float32
    cast = tf.cast(first, dtype)
    return cast, cast if second is first else tf.cast(second, dtype)


def _as_radii(value: TensorLike, name: str) -> tf.Tensor:
    is_whole = getattr(getattr(value, "dtype", None), "kind", "") in ("i", "u")
    return as_floats(value.astype(float) if is_whole else value, name, tf.float64)
