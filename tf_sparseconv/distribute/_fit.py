"""`fit` and `evaluate` on whole batches, for any Keras model."""

from typing import Any

import keras

from .._trainer import replicas
from .._trainer.replicas import Batches

_ARRAY_OPTIONS = (
    "x",
    "y",
    "sample_weight",
    "class_weight",
    "batch_size",
    "validation_batch_size",
    "validation_split",
)


def fit(
    model: keras.Model, batches: Batches, *, validation_data: Batches | None = None, **options: Any
) -> keras.callbacks.History:
    """`model.fit`, under the strategy in whose scope the model was made, if there was one.

    Args:
        model: A compiled model.
        batches: A dataset of `(inputs, labels)` or `(inputs, labels, sample_weight)`, each of which
            is one whole batch for one replica. Every worker must produce the same sequence of
            batches, which is checked, and keeps its own share of them. In place of the dataset, you
            can pass a function that takes a `tf.distribute.InputContext` and returns this worker's
            own dataset. If the batches run out within a step, the remaining replicas get no rows.
        validation_data: The same, for validation.
        **options: Those of `keras.Model.fit`, such as `epochs`, `steps_per_epoch` and `callbacks`.
    """
    _check(options)
    return replicas.fit(model, model.fit, batches, validation_data, options)


def evaluate(model: keras.Model, batches: Batches, **options: Any) -> Any:
    """`model.evaluate`, with `batches` as for `fit`. Each worker gets the overall results."""
    _check(options)
    return replicas.evaluate(model, model.evaluate, batches, options)


def _check(options: dict[str, Any]) -> None:
    for name in _ARRAY_OPTIONS:
        if options.get(name) is not None:
            raise ValueError(
                f"{name}: does not apply. The dataset gives whole batches, with their labels and "
                "any sample weights."
            )
