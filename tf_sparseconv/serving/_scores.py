"""Runs a model on one cloud in a graph, and finds the row of its scores for each point."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from .._arguments import checked, row_count
from .._tensors import PointTensor, SparseTensor
from .._tensors import features as features_of
from .._tensors.extension import recorded

ROW_FAULT = (
    "model: must give scores for each voxel or point, but gives another number of rows. Export a "
    "model that classifies whole clouds with its own `export` method."
)
_MOVES_ROWS = re.compile(
    "Gather|Scatter|Reverse|Roll|Transpose|Segment|Dynamic|Slice|Call|If|While|Tfsc(?!Batch)"
)
_MAKES_LOGITS = re.compile("Placeholder$|Log|.*(MatMul|Einsum|Conv|Norm|Call)")


class Scores(NamedTuple):
    values: tf.Tensor
    rows: tf.Tensor  # int64: each point's row in `values`, or -1


def point_scores(
    model: keras.Model,
    positions: tf.Tensor,
    features: tf.Tensor,
    voxel_size: Sequence[float] | None,
    row_lengths: bool,
) -> Scores:
    if voxel_size is None:
        items = tf.zeros(tf.shape(positions)[:1], tf.int32)
        output = _output(
            model, {"features": features, "positions": positions, "batch_index": items}
        )
        if isinstance(output, SparseTensor):
            raise ValueError("model: takes points but gives voxels. End it with Devoxelize.")
        values = features_of(output)
        return Scores(values, _in_place(values, features))
    points = PointTensor(features, positions, voxel_size=voxel_size)
    voxels = points.voxelize()
    batch = {"features": voxels.features, "coordinates": voxels.coordinates}
    if row_lengths:
        batch["row_lengths"] = tf.shape(voxels.features)[:1]
    with recorded() as made:
        output = _output(model, batch)
    values = features_of(output)
    rows = _voxel_rows(values, voxels, [each for each in made if isinstance(each, SparseTensor)])
    point_voxels = points._voxel_map(voxels.manager, voxels.tensor_stride, linear=False).lists()[0]
    return Scores(values, tf.gather(rows, point_voxels))


def _output(model: keras.Model, batch: dict[str, Any]) -> Any:
    outputs = tf.nest.flatten(model(batch, training=False))
    if len(outputs) != 1 or outputs[0].shape.rank != 2 or (outputs[0].shape[1] or 0) < 2:
        shapes = ", ".join(str(each.shape) for each in outputs)
        raise ValueError(f"model: must give one [N, 2 or more] array of scores, not {shapes}.")
    return outputs[0]


def _in_place(scores: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
    count = row_count(inputs)
    return tf.range(checked(count, tf.equal(row_count(scores), count), ROW_FAULT))


def _voxel_rows(scores: tf.Tensor, voxels: SparseTensor, made: list[SparseTensor]) -> tf.Tensor:
    """The row of `scores` for each of `voxels`. `made` are the tensors that the model has made."""
    owners = {x.features.ref(): x for x in reversed(made)}
    output = next((owners[x.ref()] for x in _same_rows(scores) if x.ref() in owners), None)
    if output is None:
        return _in_place(scores, voxels.features)
    # The model may have shifted or scaled the coordinates, and its output lies on those.
    entries = (x for x in made if any(y is voxels.features for y in _same_rows(x.features)))
    step = tf.constant([1, *output.tensor_stride], tf.int64)
    cells = tf.cast(next(entries, voxels).coordinates, tf.int64) // step * step
    return tf.cast(output.manager.find(cells, output.tensor_stride), tf.int64)


def _same_rows(matrix: tf.Tensor) -> Iterator[tf.Tensor]:
    """`matrix`, and then those from which the graph computes it row by row, the nearest first."""
    pending, seen = [matrix], {matrix.ref()}
    for each in pending:
        yield each
        for source in () if _MOVES_ROWS.search(each.op.type) else each.op.inputs:
            if source.shape.rank == 2 and source.shape[0] is None and source.ref() not in seen:
                seen.add(source.ref())
                pending.append(source)


def are_probabilities(scores: tf.Tensor, sample: np.ndarray) -> bool:
    """`sample` has some rows of `scores`. They show a softmax, however it is written.

    Nothing in a sigmoid's values tells them from logits, so the graph is asked too.
    """
    sums, in_range = sample.sum(axis=1), not np.any((sample < -1e-6) | (sample > 1.01))
    if in_range and sums.any() and np.allclose(sums[sums != 0], 1, atol=1e-4):
        return True
    is_squashed = _is_squashed(scores)
    if is_squashed and not in_range:
        raise ValueError(
            "probabilities: the model's scores come from a softmax or a sigmoid, but do not lie "
            "between 0 and 1. End the model with logits, or with probabilities."
        )
    return is_squashed


def _is_squashed(scores: tf.Tensor) -> bool:
    """Whether the features reach them only through a softmax or a sigmoid, and no layer after."""
    pending, seen, found = [scores.op], {scores.op}, False
    for op in pending:
        if op.type in ("Softmax", "Sigmoid"):
            found = True
        elif _MAKES_LOGITS.match(op.type):
            return False
        else:
            sources = {x.op for x in op.inputs if x.dtype.is_floating} - seen
            seen |= sources
            pending += sources
    return found
