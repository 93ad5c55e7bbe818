"""The one hook through which the library calls the guards, which it never imports."""

from typing import Any, NamedTuple

import tensorflow as tf

KEEP_FLOAT64 = (
    "Keras narrows float64 inputs. To keep them, use sc.Model in place of keras.Model, and set "
    "`self.autocast = False` in the __init__ of each layer of your own that they pass through."
)


class StockCall(NamedTuple):
    operands: list[Any]
    has_labels: bool  # it is a loss or a metric


class Guard:
    """What the library asks about the Keras code around it. This one sees no harm in any."""

    def refuse_cut_clouds(self, places: tf.Tensor) -> None:
        """Raises if Keras cuts or rounds the arrays behind these coordinates or positions."""

    def refuse_xla(self, operand: tf.Tensor) -> None:
        """Raises if Keras is about to hand this operand's graph to XLA or to its ONNX writer."""

    def refuse_narrowed(self, positions: tf.Tensor, least_step: Any, name: str) -> tf.Tensor:
        """`positions`, unless Keras may have narrowed them too far to resolve `least_step`."""
        return positions

    def refuse_cast(self, coordinates: tf.Tensor) -> tf.Tensor:
        """`coordinates`, unless Keras changed them by a cast to int32."""
        return coordinates

    def export_guesses_types(self) -> bool:
        """Whether Keras is exporting a model as if all its inputs were floats."""
        return False

    def is_training(self) -> bool:
        """Whether Keras is training a model."""
        return False

    def is_slicing(self) -> bool:
        """Whether the caller was called by the part of Keras that cuts its data into batches."""
        return False

    def stock_call(self) -> StockCall:
        """The stock op, layer, loss or metric that is running, with the arguments it was given."""
        return StockCall([], False)


_guard = Guard()


def guard() -> Guard:
    return _guard


def install(new: Guard) -> None:
    global _guard
    _guard = new
