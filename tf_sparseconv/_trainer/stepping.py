"""What changes in a model while it takes a step, be it Keras's step, ours or the user's own."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras

from .._keras.private import attributes_replaced, losses_wrapped, penalties_by_thread, sublayers
from . import optimizers
from .joined_loss import JoinedLoss, joined_penalty
from .objectives import LabelledLoss


@contextlib.contextmanager
def stepping(model: keras.Model) -> Iterator[None]:
    """Its optimizer is the twin, and its losses and penalties are taken over all replicas."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(attributes_replaced(model, optimizer=optimizers.for_steps(model)))
        if model.distribute_strategy.num_replicas_in_sync > 1:
            stack.enter_context(losses_wrapped(model, JoinedLoss, unless=LabelledLoss))
            for layer in (model, *sublayers(model, recursive=True)):
                stack.enter_context(penalties_by_thread(layer))
                if layer.activity_regularizer is not None:
                    joined = functools.partial(joined_penalty, layer.activity_regularizer)
                    stack.enter_context(attributes_replaced(layer, activity_regularizer=joined))
        yield


def while_stepping(model: keras.Model, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def run(iterator: Any) -> Any:
        with stepping(model):
            return function(iterator)

    return run
