"""What Keras is doing with the running code, as read from the call stack.

Keras tells a layer nothing of how its model is fed. So these functions read the arguments of its
public methods, by their public names.
"""

import dataclasses
import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

import keras
import tensorflow as tf

from .._keras.hook import StockCall

_RUNS = re.compile(r"fit|evaluate|predict|export|\w+_on_batch")
_CALLBACKS = ("on_epoch_", "on_train_", "on_test_", "on_predict_")
_OPS = re.compile(r"keras\.src\.(ops|losses|metrics|layers)\.|tensorflow\.python\.ops\.")
_AROUND_OPS = re.compile(r"keras\.src\.(ops\.operation$|layers\.layer$|trainers\.)")
_PACKAGES = ("keras.", "tensorflow.", "tf_sparseconv._tensors.")
_FIRST_SEEN = "<operands>"  # no variable has this name


@dataclasses.dataclass(frozen=True)
class Run:
    """A call of a model's method, such as `fit`, that has not returned yet."""

    method: str
    arguments: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        if name not in self.arguments:
            raise RuntimeError(
                f"tf_sparseconv cannot tell how Keras {keras.__version__} feeds this model in "
                f"`{self.method}`, which may cut clouds apart. Install an earlier Keras, or use "
                "train_on_batch, test_on_batch or predict_on_batch."
            )
        return self.arguments[name]


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _keras_frames(top: FrameType) -> Iterator[FrameType]:
    for frame, _ in traceback.walk_stack(top):
        if frame.f_code.co_name.startswith(_CALLBACKS):
            return  # a callback may call any model as it likes
        if _module(frame).startswith("keras."):
            yield frame


def _run_below(top: FrameType) -> Run | None:
    for frame in _keras_frames(top):
        if _RUNS.fullmatch(frame.f_code.co_name):
            run = Run(frame.f_code.co_name, dict(frame.f_locals))
            if isinstance(run["self"], keras.Model):
                return run
    return None


def current_run() -> Run | None:
    """The innermost running call of a model's method that trains, infers or exports."""
    run = _run_below(sys._getframe())
    if run is None and tf.distribute.has_strategy():  # replicas are traced on threads of their own
        others = filter(None, map(_run_below, sys._current_frames().values()))
        strategy = tf.distribute.get_strategy()
        return next((each for each in others if each["self"].distribute_strategy is strategy), None)
    return run


def is_training() -> bool:
    run = current_run()
    return run is not None and run.method in ("fit", "train_on_batch")


def layer_calls() -> dict[keras.Layer, tuple[Any, ...]]:
    """The layers and models that are being called, with their positional arguments."""
    calls = (each for each in _keras_frames(sys._getframe()) if each.f_code.co_name == "__call__")
    found = ((frame.f_locals.get("self"), frame.f_locals.get("args", ())) for frame in calls)
    return {owner: args for owner, args in found if isinstance(owner, keras.Layer)}


def stock_call() -> StockCall:
    call, has_labels = None, False
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if _AROUND_OPS.match(_module(frame)) or not _module(frame).startswith(_PACKAGES):
            break
        takes_labels = "y_true" in frame.f_code.co_varnames[: frame.f_code.co_argcount]
        if _OPS.match(_module(frame)) and takes_labels >= has_labels:
            call, has_labels = frame, takes_labels
    if call is None:
        return StockCall([], False)
    if _FIRST_SEEN not in call.f_locals:  # the function may go on to reassign its arguments
        names, others, _, values = inspect.getargvalues(call)
        call.f_locals[_FIRST_SEEN] = tf.nest.flatten(
            [values.get(n) for n in (*names, others or "")]
        )
    return StockCall(call.f_locals[_FIRST_SEEN], has_labels)


def is_slicing() -> bool:
    return ".trainers.data_adapters." in _module(sys._getframe(2))
