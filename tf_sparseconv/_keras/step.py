"""The step of an `sc.Model` that is running, as the model announces it."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import tensorflow as tf


class TakenLoss(NamedTuple):
    value: tf.Tensor
    label_count: tf.Tensor  # what its mean was taken over
    y_pred: Any


@dataclasses.dataclass
class Step:
    """The code that runs within it leaves here what the model cannot see in its outputs."""

    is_training: bool = False
    losses: list[TakenLoss] = dataclasses.field(default_factory=list)
    # Each tensor that starts its rows with a batch index, and how to count that batch's clouds.
    indexed: list[tuple[tf.Tensor, Callable[[], tf.Tensor]]] = dataclasses.field(
        default_factory=list
    )


_step: ContextVar[Step | None] = ContextVar("step", default=None)


def current_step() -> Step | None:
    return _step.get()


@contextlib.contextmanager
def announced(step: Step) -> Iterator[Step]:
    """Each replica has a thread of its own, so this belongs within the replica's function."""
    token = _step.set(step)
    try:
        yield step
    finally:
        _step.reset(token)


def note_batch_index(rows: tf.Tensor, count_clouds: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Gives `rows` back. If the model outputs them, `predict` counts on from earlier batches."""
    if step := current_step():
        step.indexed.append((rows, count_clouds))
    return rows
