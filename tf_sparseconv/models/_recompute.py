"""Trading time for memory: activations are computed again in the backward pass."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from .._keras.private import is_shape_placeholder, uncast
from ..layers._base import Shape, Wrapper, register


@register
class Recompute(Wrapper):
    """While training, keeps only the inputs of `layer`, and runs it again for its gradients.

    Outputs and gradients are those of `layer` alone. Moving statistics are updated once, and
    Keras's random layers draw the same numbers both times. All state must be in Keras variables.
    Call it with whatever arguments `layer` takes.
    """

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Keras takes all of `**tensors` for one argument, which may hold nothing but tensors."""
        signature = inspect.signature(self.layer.call)
        kwargs.update(list(signature.bind_partial(inputs, *args).arguments.items())[1:])
        for name in [name for name in kwargs if name not in ("training", "constants")]:
            if not any(hasattr(part, "shape") for part in keras.tree.flatten(kwargs[name])):
                kwargs.setdefault("constants", {})[name] = kwargs.pop(name)
        return super().__call__(inputs, **kwargs)

    def build(self, input_shape: Shape) -> None:
        """The first call builds `layer`. Keras would try one without the further arguments."""

    def call(
        self,
        inputs: Any,
        training: bool | None = None,
        constants: Mapping[str, Any] | None = None,
        **tensors: Any,
    ) -> Any:
        def run(given: tuple[Any, dict[str, Any]]) -> Any:
            return self.layer(given[0], training=training, **given[1], **(constants or {}))

        if not (training and self.layer.built):
            return run((inputs, tensors))
        return recomputed(self, run, (inputs, tensors))


def recomputed(owner: keras.Layer, function: Callable[[Any], Any], inputs: Any) -> Any:
    """`function(inputs)`, which may use and update the variables of `owner`.

    `tf.recompute_grad` takes only plain tensors, and would repeat the updates.
    """
    if any(map(is_shape_placeholder, _floats(inputs))):
        return function(inputs)
    weights, state = owner.trainable_variables, owner.non_trainable_variables
    variables = [*weights, *state]
    with uncast(variables):
        old_state = [tf.convert_to_tensor(variable) for variable in state]
        operands = inputs, [tf.convert_to_tensor(variable) for variable in weights]

    def run(values: Sequence[tf.Tensor]) -> tuple[Any, list[tf.Tensor]]:
        x, weight_values = _with_floats(operands, values)
        pairs = list(zip(variables, [*weight_values, *old_state], strict=True))
        with uncast(variables):
            scope = keras.StatelessScope(pairs, collect_losses=True)
        with scope:
            outputs = function(x)
        return (outputs, scope.losses), [scope.get_current_value(variable) for variable in state]

    # No tape watches these values, so none keeps an activation.
    results, new_state = run([tf.stop_gradient(value) for value in _floats(operands)])
    for variable, old, new in zip(state, old_state, new_state, strict=True):
        if new is not old:
            variable.assign(new)

    def gradient(*upstream: tf.Tensor | None) -> list[tf.Tensor | None]:
        given = {i: tf.convert_to_tensor(g) for i, g in enumerate(upstream) if g is not None}
        # Or a graph would run this early, or merge it with the forward pass.
        with tf.control_dependencies(list(given.values())):
            values = [tf.identity(value) for value in _floats(operands)]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(values)
            again = _floats(run(values)[0])
        return tape.gradient([again[i] for i in given], values, list(given.values()))

    attach = tf.custom_gradient(lambda *_: (_floats(results), gradient))
    outputs, losses = _with_floats(results, attach(*_floats(operands)))
    for loss in losses:
        owner.add_loss(loss)
    return outputs


def _is_float(part: Any) -> bool:
    return tf.is_tensor(part) and part.dtype.is_floating


def _floats(structure: Any) -> list[tf.Tensor]:
    return list(filter(_is_float, tf.nest.flatten(structure, expand_composites=True)))


def _with_floats(structure: Any, floats: Sequence[tf.Tensor]) -> Any:
    remaining = iter(floats)
    return tf.nest.map_structure(
        lambda part: next(remaining) if _is_float(part) else part, structure, expand_composites=True
    )
