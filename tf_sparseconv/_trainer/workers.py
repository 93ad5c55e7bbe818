"""Checks that workers which share out one sequence of batches all see the same sequence."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .._primitives.replicas import from_each_replica

_DIGESTS = 2**31 - 1


def tagged(batches: tf.data.Dataset, replicas: int) -> tf.data.Dataset:
    """Pairs each batch with a digest of the sequence, up to the first batch of its step."""

    def tag(state: tuple[tf.Tensor, ...], batch: Any) -> tuple[Any, Any]:
        index, digest, of_step = state
        for part in tf.nest.flatten(batch, expand_composites=True):
            if isinstance(part, tf.Tensor) and part.dtype != tf.variant:
                own = tf.strings.to_hash_bucket_fast(tf.io.serialize_tensor(part), _DIGESTS)
                digest = (digest * 31 + own) % _DIGESTS
        of_step = tf.where(index % replicas == 0, digest, of_step)
        # With open rows, so that a replica without a batch gets an empty tag.
        tags = tf.compat.v1.placeholder_with_default(of_step[tf.newaxis], [None])
        return (index + 1, digest, of_step), (batch, tags)

    return batches.scan((tf.zeros([], tf.int64),) * 3, tag)


def untagging(strategy: tf.distribute.Strategy) -> Callable[[Any], Any]:
    """A function from a step's tagged batches to its batches, which raises on every worker."""

    def exchange(tags: tf.Tensor) -> tf.Tensor:
        return from_each_replica([tf.size(tags, tf.int64), tf.reduce_sum(tags)])

    @tf.function(reduce_retracing=True)
    def table_of(tags: Any) -> tf.Tensor:
        return strategy.experimental_local_results(strategy.run(exchange, (tags,)))[0]

    def untagged(element: Any) -> Any:
        batches, tags = element
        counts, digests = table_of(tags).numpy().T
        if len(np.unique(digests[counts > 0])) > 1:
            raise ValueError(
                "batches: each worker keeps its share of one sequence, but their sequences "
                "differ, so batches would be repeated or dropped. Give a seed to every random "
                "stage of the pipeline. Or pass sc.distribute.fit a function that makes each "
                "worker's own dataset."
            )
        return batches

    return untagged
