"""The optimizer that a training step really runs: a twin of the user's, which shares its state.

Keras clips, accumulates and checks each replica's own gradients, and sums them only then. The twin
sums them first. It also updates each variable in one op, where it can.
"""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from .._keras.private import LocalOptimizer
from .._primitives.replicas import replica_count
from .fused_updates import FUSED_KINDS, FusedUpdates

_MIRRORING = (tf.distribute.MirroredStrategy, tf.distribute.MultiWorkerMirroredStrategy)


class _SummingFirst:
    def apply(self: Any, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        if replica_count() > 1:
            present = [each for each in grads if each is not None]
            sums = iter(tf.distribute.get_replica_context().all_reduce("SUM", present))
            grads = [None if each is None else next(sums) for each in grads]
        super().apply(grads, trainable_variables)  # type: ignore[misc]


class _WithInnerTwin:
    @property
    def inner_optimizer(self) -> keras.Optimizer:
        return _twin(vars(self)["inner_optimizer"])


def for_steps(model: keras.Model) -> Any:
    """Under a strategy whose replicas share one copy of each variable, it stays as it is."""
    optimizer, strategy = model.optimizer, model.distribute_strategy
    has_own_copies = strategy.num_replicas_in_sync == 1 or isinstance(strategy, _MIRRORING)
    is_plain = isinstance(optimizer, keras.Optimizer) and not isinstance(optimizer, LocalOptimizer)
    return _twin(optimizer, _SummingFirst) if has_own_copies and is_plain else optimizer


def _twin(optimizer: keras.Optimizer, *mixins: type) -> keras.Optimizer:
    twin: Any = object.__new__(_twin_class(type(optimizer), mixins))  # type: ignore[arg-type]
    object.__setattr__(twin, "__dict__", vars(optimizer))
    return twin


@functools.cache
def _twin_class(kind: type, mixins: tuple[type, ...]) -> type:
    if issubclass(kind, keras.optimizers.LossScaleOptimizer):
        mixins += (_WithInnerTwin,)
    elif kind in FUSED_KINDS:
        mixins += (FusedUpdates,)
    return type(kind.__name__, (*mixins, kind, LocalOptimizer), {})
