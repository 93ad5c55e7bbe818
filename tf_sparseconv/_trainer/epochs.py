"""Makes each epoch of `fit` read its data to the end.

Once a dataset of unknown length has run out, Keras allows no later epoch more steps than that one
had. So it must never see the data run out. We read one batch ahead, and stop the epoch ourselves.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

_END_OF_EPOCH = "the epoch's data has ended"  # true for Keras, yet not a callback's wish to stop


def fit_whole_epochs(
    model: keras.Model, run: Callable[..., Any], batches: Any, options: dict[str, Any]
) -> keras.callbacks.History:
    """Calls `run`, the model's `fit`."""
    has_length = isinstance(batches, tf.data.Dataset) and batches.cardinality() >= 0
    if has_length or options.get("steps_per_epoch"):
        return run(batches, **options)
    reader, callbacks = _EpochReader(), options.get("callbacks")
    if isinstance(callbacks, keras.callbacks.CallbackList):  # Keras adds none of its own to that
        callbacks = keras.callbacks.CallbackList(
            [reader, callbacks], model=model, **callbacks.params
        )
    else:
        callbacks = [reader, *keras.tree.flatten(callbacks or [])]
    try:
        return run(batches, **{**options, "callbacks": callbacks})
    finally:
        if model.train_function == reader.step:
            model.train_function = reader.function


class _EpochReader(keras.callbacks.Callback):
    """It must be the first callback."""

    function: Any = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._ahead: list[Any] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self.model.train_function != self.step:  # a callback may have made a new one
            self.function, self.model.train_function = self.model.train_function, self.step

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.model.stop_training is _END_OF_EPOCH:
            self.model.stop_training = False

    def step(self, iterator: Iterator[Any]) -> Any:
        source = itertools.chain(self._ahead, iterator)
        batches = list(itertools.islice(source, self.model.steps_per_execution))
        if not batches:
            raise ValueError("x: has no batches for this epoch.")
        logs = self.function(iter(batches))
        self._ahead = list(itertools.islice(iterator, 1))
        self.model.stop_training = self.model.stop_training or (not self._ahead and _END_OF_EPOCH)
        return logs
