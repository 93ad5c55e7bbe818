"""A segmentation network's answer for each point of a cloud."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from ._arguments import integer
from ._trainer.model import declared_inputs
from .data import collate, quantize


def predict_points(
    model: keras.Model,
    positions: ArrayLike,
    features: ArrayLike,
    voxel_size: float | Sequence[float],
    *,
    views: int = 1,
    vectors: Sequence[Sequence[int]] = (),
) -> np.ndarray:
    """Each point's float32 probabilities, `[N, classes]`, as the mean over turned views.

    A point whose position is not finite gets NaN.

    Args:
        model: From `sc.Input`'s dict to each voxel's logits or probabilities, or from
            `sc.PointInput`'s to each point's. A single channel is taken for a logit.
        positions: `[N, D]`, one cloud.
        features: `[N, C]`, which are averaged in each voxel. Channels that are copies of the
            positions' x and y turn with them.
        voxel_size: As in training. A model that takes points uses its own.
        views: The number of views, which are turned by equal steps about the z axis.
        vectors: The channels of other features that turn, such as `[(3, 4, 5)]` for a normal.
    """
    views, places, rows = integer(views, "views"), np.asarray(positions), np.asarray(features)
    known = quantize(places, voxel_size).inverse >= 0  # which checks both arguments
    if rows.ndim != 2 or len(rows) != len(places):
        raise ValueError(f"features: expected shape [{len(places)}, C], but got {rows.shape}.")
    if views > 1 and places.shape[1] < 2:
        raise ValueError("views: turning needs positions with at least two axes.")
    if not all(np.ndim(each) == 1 and len(each) in (2, 3) for each in vectors):
        raise ValueError(f"vectors: expected channels such as [(3, 4, 5)], but got {vectors!r}.")
    pairs = [[integer(at, "vectors", 0, rows.shape[1] - 1) for at in each][:2] for each in vectors]
    places, rows = places[known].astype(np.float64), rows[known].astype(np.float64)
    copies = [np.flatnonzero(_holds(rows, axis)) for axis in places.T[:2]]

    total: Any = 0.0
    for angle in np.arange(views) * 2 * np.pi / views:
        turned, channels = places.copy(), rows.copy()
        if angle:
            turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            turned[:, :2] = places[:, :2] @ turn
            for axis, held in zip(turned.T, copies, strict=False):
                channels[:, held] = axis[:, np.newaxis]
            for pair in pairs:
                channels[:, pair] = rows[:, pair] @ turn
        total = total + _of_view(model, turned, channels, voxel_size)
    result = np.full((len(known), total.shape[1]), np.nan, np.float32)
    result[known] = total / views
    return result


def _holds(rows: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Which channels are that axis. A constant one may equal it by chance."""
    is_same = rows.astype(np.float32) == axis.astype(np.float32)[:, np.newaxis]
    return is_same.all(axis=0) & np.any(axis != axis[:1])


def _of_view(model: keras.Model, places: np.ndarray, rows: np.ndarray, size: Any) -> np.ndarray:
    declared = declared_inputs(model)
    declared = declared if isinstance(declared, Mapping) else {}
    rows = rows.astype(keras.config.floatx())
    inverse: Any = slice(None)
    if "positions" in declared:
        items = np.zeros(len(places), np.int32)
        batch = {"features": rows, "positions": places, "batch_index": items}
    else:
        voxels = quantize(places, size, rows)
        batch = collate([voxels.coordinates], [np.asarray(voxels.features)], row_lengths=True)
        inverse = voxels.inverse
    batch = {key: part for key, part in batch.items() if key != "row_lengths" or key in declared}
    scores, count = model.predict_on_batch(batch), len(batch["features"])
    if not isinstance(scores, np.ndarray) or scores.ndim != 2 or len(scores) != count:
        raise ValueError(
            f"model: expected one output with a row for each of its {count} inputs, but got "
            f"{keras.tree.map_structure(np.shape, scores)}."
        )
    return _probabilities(scores.astype(np.float32))[inverse]


def _probabilities(scores: np.ndarray) -> np.ndarray:
    if scores.shape[1] == 1:
        return 0.5 + 0.5 * np.tanh(scores / 2)
    if np.all(scores >= 0) and np.allclose(scores.sum(axis=1), 1, rtol=0, atol=1e-2):
        return scores  # the model ends in a softmax, perhaps in bfloat16
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
