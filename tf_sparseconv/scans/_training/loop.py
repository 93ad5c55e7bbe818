"""The training loop: fitting a network to stored clouds."""

import contextlib
import json
import random
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ... import distribute, layers
from ..._toolkit import sublayers
from .._classes import NOISE, Classes
from .._inference.engine import Engine
from .._networks import ScanPointClassifier
from .._reading.scratch import Cloud
from .checkpoint import Checkpoint
from .crops import Crops
from .levelled_crops import LevelledCrops
from .replicas import all_have

_LEARNING_RATE = 1e-2
_FINE_TUNING = 0.3  # of that rate
_WARMUP = 0.1  # of the steps
_BALANCE = 0.25  # a class's weight is its share of the points to the minus this


def fit(
    config: dict[str, Any],
    clouds: Sequence[Cloud],
    *,
    steps: int,
    seed: int,
    start: ScanPointClassifier | None,
    strategy: tf.distribute.Strategy,
    checkpoint: Path | None,
    log: Callable[[str], None],
) -> ScanPointClassifier:
    """Each step gives every replica a batch of its own."""
    replicas = strategy.num_replicas_in_sync
    settings = [[cloud.checksum for cloud in clouds], config, steps, seed, replicas]
    checksum = zlib.crc32(json.dumps(settings).encode())
    for values in start.get_weights() if start else ():
        checksum = zlib.crc32(values.tobytes(), checksum)
    if not all_have(strategy, checksum):
        raise ValueError("The workers were given different files or settings.")
    counts = np.sum([cloud.summary.class_counts for cloud in clouds], axis=0)
    weights = _class_weights(counts, config["classes"], start.classes if start else ())

    with own_random_state(seed), strategy.scope():
        model = (type(start) if start else ScanPointClassifier)(**config)
        if start:
            _take_weights(model, start)
        prepare(model, steps)
    engine = Engine(model)
    crops = (Crops if engine.overviewer else LevelledCrops)(clouds, engine, seed)
    rate = _LEARNING_RATE * (_FINE_TUNING if start else 1)
    run(model, lambda x: crops.batches(x, weights), steps, rate, checkpoint, checksum, log)
    # A copy without the optimiser, the loss and the strategy: smaller, and it loads without them.
    trained = type(model).from_config(model.get_config())
    trained.set_weights(model.get_weights())
    return trained


def prepare(model: keras.Model, steps: int) -> None:
    """Gives a new model its optimiser and its loss."""
    _average_statistics(model, steps)
    model.compile(keras.optimizers.AdamW(weight_decay=0.05), _loss)
    model.optimizer.build(model.trainable_weights)


def run(
    model: keras.Model,
    batches: Callable[[range], tf.data.Dataset],
    steps: int,
    rate: float,
    checkpoint: Path | None,
    checksum: int,
    log: Callable[[str], None],
) -> None:
    """`batches` gives those with the given numbers. `checksum` tells this run from others."""
    replicas, interval = model.distribute_strategy.num_replicas_in_sync, max(1, steps // 20)
    savers = [Checkpoint(checkpoint, checksum, interval)] if checkpoint else []
    if done := savers[0].restore(model) if savers else 0:
        log(f"Resuming after step {done}, from {checkpoint}")

    def share(context: tf.distribute.InputContext) -> tf.data.Dataset:
        numbers = range(done * replicas, steps * replicas)
        return batches(numbers[context.input_pipeline_id :: context.num_input_pipelines])

    if done < steps:
        callbacks = [_OneCycle(done, steps, rate), *savers, _Progress(done, steps, interval, log)]
        distribute.fit(model, share, steps_per_epoch=steps - done, verbose=0, callbacks=callbacks)


@contextlib.contextmanager
def own_random_state(seed: int | None = None) -> Iterator[None]:
    """Keras seeds each new layer from Python's global generator, which is the caller's."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def _take_weights(model: ScanPointClassifier, start: ScanPointClassifier) -> None:
    """A new feature starts with no effect, and a new class with the weights that it was given."""
    old_names = [each["name"] for each in start.features]
    rows = [_place(each["name"], old_names) for each in model.features]
    old_codes = [each["codes"][0] for each in start.classes]
    columns = np.array([_place(each["codes"][0], old_codes) for each in model.classes])
    old_layers = {each.name: each for each in sublayers(start)}
    for layer in (each for each in sublayers(model) if each.weights):
        values = old_layers[layer.name].get_weights()
        if layer.name in ("stem", "of_points"):
            values[0] = values[0].take(rows, axis=-2) * (np.array(rows) >= 0)[:, np.newaxis]
        elif layer.name == "head":
            pairs = zip(values, layer.get_weights(), strict=True)
            values = [np.where(columns >= 0, old[..., columns], new) for old, new in pairs]
        layer.set_weights(values)


def _place(value: Any, values: list[Any]) -> int:
    return values.index(value) if value in values else -1


def _average_statistics(model: keras.Model, steps: int) -> None:
    """Crops differ so much that the statistics of the last few batches would be a poor guess."""
    for layer in sublayers(model, recursive=True):
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = float(np.clip(1 - 15 / steps, 0.5, 0.99))


def _class_weights(counts: np.ndarray, classes: Classes, known: Classes) -> np.ndarray:
    """Noise that the starting model knows needs no examples: most surveys mark none."""
    for each, count in zip(classes, counts, strict=True):
        if count == 0 and not (each in known and set(each["codes"]) <= set(NOISE)):
            raise ValueError(f"classes: no training point has a code of {each['name']}.")
    shares = counts.clip(1) / np.sum(counts)
    return shares**-_BALANCE / np.sum(shares ** (1 - _BALANCE))


def _loss(weights: Any, logits: Any) -> Any:
    return -keras.ops.sum(weights * keras.ops.log_softmax(logits), axis=-1)


class _OneCycle(keras.callbacks.Callback):
    """Warm-up, then cosine decay. A Keras schedule would be traced again for every weight."""

    def __init__(self, done: int, steps: int, rate: float) -> None:
        super().__init__()
        self._done, self._steps, self._rate = done, steps, rate

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        done = (self._done + batch + 0.5) / self._steps
        share = min(done / _WARMUP, (1 + np.cos(np.pi * done)) / 2)
        self.model.optimizer.learning_rate = self._rate * share


class _Progress(keras.callbacks.Callback):
    """A line now and then, which suits logs as well as terminals."""

    def __init__(self, done: int, steps: int, interval: int, log: Callable[[str], None]) -> None:
        super().__init__()
        self._done, self._steps, self._interval, self._log = done, steps, interval, log
        self._start = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step = self._done + batch + 1
        if step % self._interval == 0 or step == self._steps:
            elapsed = time.monotonic() - self._start
            self._log(f"step {step}/{self._steps}  loss {logs['loss']:.3f}  {elapsed:.0f} s")
            self.model.reset_metrics()
