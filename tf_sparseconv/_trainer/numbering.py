"""Numbers the clouds in the outputs of `predict` on from one batch to the next."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from .._arguments import row_count
from .._keras.step import Step, announced
from .._tensors import PointTensor


class _Indexed(NamedTuple):
    """Rows that start with a batch index. Keras joins each field over the batches."""

    values: Any
    row_counts: Any
    cloud_counts: Any


def marking_indices(predict_step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def marked_step(data: Any) -> Any:
        with announced(Step()) as step:
            outputs = predict_step(data)
            for points in (x for x in keras.tree.flatten(data) if isinstance(x, PointTensor)):
                points._note_batch_index()
        counters = {id(rows): count_clouds for rows, count_clouds in step.indexed}

        def mark(output: Any) -> Any:
            if id(output) not in counters:
                return output
            counts = row_count(output), tf.cast(counters[id(output)](), tf.int64)
            return _Indexed(output, *(each[tf.newaxis] for each in counts))

        return keras.tree.map_structure(mark, outputs)

    return marked_step


def numbered(outputs: Any) -> Any:
    """From the joined NumPy outputs of marked steps."""

    def visit(part: Any) -> Any:
        if not isinstance(part, _Indexed):
            return None
        values = np.array(part.values)
        firsts = np.cumsum(part.cloud_counts) - part.cloud_counts
        indices = values if values.ndim == 1 else values[:, 0]
        indices += np.repeat(firsts, part.row_counts).astype(values.dtype)
        return values

    return keras.tree.traverse(visit, outputs)
