"""The devices and the workers that share a training run."""

import os

import numpy as np
import tensorflow as tf


def find_strategy() -> tf.distribute.Strategy:
    """Must come before any op has run, because workers join while TensorFlow starts."""
    if tf.distribute.has_strategy():
        return tf.distribute.get_strategy()
    if os.environ.get("TF_CONFIG", "").strip() not in ("", "{}"):
        try:
            return tf.distribute.MultiWorkerMirroredStrategy()
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"TF_CONFIG: is not a cluster and a task in JSON: {error}") from error
    if len(gpus := tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy(gpus)
    return tf.distribute.get_strategy()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Only the chief writes files."""
    return bool(strategy.extended.should_checkpoint)


def from_chief(strategy: tf.distribute.Strategy, values: np.ndarray) -> np.ndarray:
    """The chief's float64 array. Every worker must call this, with one of the same shape."""
    return _sum_of_workers(strategy, values if is_chief(strategy) else np.zeros_like(values))


def all_have(strategy: tf.distribute.Strategy, checksum: int) -> bool:
    differs = from_chief(strategy, np.array([checksum], float)) != checksum
    return not _sum_of_workers(strategy, differs.astype(float)).any()


def _sum_of_workers(strategy: tf.distribute.Strategy, values: np.ndarray) -> np.ndarray:
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return values
    local = iter([values])  # for this worker's first replica
    parts = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant(next(local, np.zeros_like(values)))
    )
    return strategy.reduce("SUM", strategy.run(tf.identity, (parts,)), axis=None).numpy()
