"""Stops the ways in which a plain `keras.Model` would feed a cloud wrongly."""

import enum
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from .._arguments import checked, holds_rows, resolved
from .._keras.hook import KEEP_FLOAT64
from .._keras.private import (
    KerasFunctional,
    casts_inputs,
    forget_epoch_lengths,
    is_shape_placeholder,
)
from .._keras.step import current_step
from .callers import Run, current_run, layer_calls

_CURE = (
    "Use sc.Model in place of keras.Model. Or pass a tf.data.Dataset or a generator that yields "
    "whole batches (see sc.data.collate), or use train_on_batch, test_on_batch or predict_on_batch."
)
_DEFAULT_BATCH_SIZE = 32
_STEP_MAKERS = ("make_train_function", "make_test_function", "make_predict_function")


class _Harm(enum.Flag):
    """What Keras's batching could do to a model's inputs."""

    NONE = 0
    CUT = enum.auto()
    ROUNDED = enum.auto()


def refuse_cut_clouds(places: tf.Tensor) -> None:
    if is_shape_placeholder(places):
        return
    refuse_xla(places)
    run, traced = current_run(), tf.is_symbolic_tensor(places)
    harm = _Harm.CUT if not traced or _comes_from_rows(places) else _Harm.NONE
    harm |= _Harm.ROUNDED if places.dtype == tf.float64 else _Harm.NONE
    _check(run, harm)
    if traced:  # a cached trace will not come here again, so the models must repeat the check
        for model in [*layer_calls(), run and run["self"]]:
            if isinstance(model, keras.Model):
                _guard(model, harm)


def refuse_xla(operand: tf.Tensor) -> None:
    """On a GPU, Keras turns XLA on unless it finds one of our layers when it compiles."""
    if current_step() or not tf.is_symbolic_tensor(operand) or is_shape_placeholder(operand):
        return
    run = current_run()
    if run and run.method == "export" and run["format"] == "onnx":
        raise ValueError(
            "format: Keras cannot write sparse ops as ONNX. Call sc.serving.export_onnx(model, "
            "path), or use sc.Model in place of keras.Model."
        )
    if run and run.method != "export" and run["self"].jit_compile:
        run["self"].train_function = None
        raise ValueError(
            "jit_compile: is on, but XLA cannot run sparse ops. Use sc.Model in place of "
            "keras.Model, or pass jit_compile=False to `compile`."
        )


def export_guesses_types() -> bool:
    """Keras takes all inputs of a subclassed model for floats, unless it gets a signature."""
    run = current_run()
    if not run or run.method != "export" or isinstance(run["self"], KerasFunctional):
        return False
    return run["input_signature"] is None


def refuse_narrowed(positions: tf.Tensor, least_step: Any, name: str) -> tf.Tensor:
    if positions.dtype == tf.float64 or not _may_narrow():
        return positions
    return resolved(positions, least_step, name, KEEP_FLOAT64)


def refuse_cast(coordinates: tf.Tensor) -> tf.Tensor:
    """A Functional model casts to its input's int32 whatever it is given: floats, or int64."""
    for model, args in layer_calls().items():
        given = args[0] if isinstance(model, KerasFunctional) and args else None
        values = given.get("coordinates") if isinstance(given, Mapping) else None
        if getattr(values, "dtype", tf.int32) == tf.int32 or is_shape_placeholder(coordinates):
            continue
        if isinstance(model.input, Mapping) and model.input["coordinates"].dtype == "int32":
            values = tf.cast(tf.convert_to_tensor(values), tf.float64)
            fits = tf.equal(values, tf.round(values)) & (tf.abs(values + 0.5) < 2**31)
            message = (
                "coordinates: Keras cast them to int32, which changed them. For continuous "
                "positions, use sc.data.quantize."
            )
            coordinates = checked(coordinates, tf.reduce_all(fits), message)
    return coordinates


def _may_narrow() -> bool:
    if any(map(casts_inputs, layer_calls())):
        return True
    run = current_run()
    fed = _arrays(run["x"]) if run and run.method in ("fit", "evaluate", "predict") else []
    return any(map(_is_float64, fed)) or export_guesses_types()


def _comes_from_rows(places: tf.Tensor) -> bool:
    """Whether they follow from an input that is a vector or a matrix, whose rows are the voxels.

    The first axis of a dense grid or of padded clouds counts items, and Keras may cut along that.
    """
    pending, seen = [(places.op, False)], set()
    while pending:
        op, in_grid = state = pending.pop()
        if state in seen or op.type in ("Shape", "ShapeN", "Size"):
            continue
        seen.add(state)
        if op.type == "Placeholder" and not in_grid and op.outputs[0].shape.rank in (1, 2, None):
            return True
        # Where finds the cells of a grid, which a scatter may have filled from rows.
        in_grid = op.type == "Where" or (in_grid and "Scatter" not in op.type)
        pending += [(each.op, in_grid) for each in op.inputs]
    return False


def _guard(model: keras.Model, harm: _Harm) -> None:
    for name in _STEP_MAKERS:
        known = getattr(vars(model).get(name), "keywords", {}).get("harm", _Harm.NONE)
        method = functools.partial(getattr(type(model), name), model)
        vars(model)[name] = functools.partial(_checked, method, harm=harm | known)


def _checked(method: Callable[..., Any], *args: Any, harm: _Harm, **kwargs: Any) -> Any:
    _check(current_run(), harm)
    return method(*args, **kwargs)


def _check(run: Run | None, harm: _Harm) -> None:
    if run is None or run.method not in ("fit", "evaluate", "predict"):
        return
    fitting = run.method == "fit"
    feeds = [(run["x"], run["batch_size"], run["steps_per_epoch" if fitting else "steps"])]
    if fitting and run["validation_data"] is not None:
        x = keras.utils.unpack_x_y_sample_weight(run["validation_data"])[0]
        size = run["validation_batch_size"] or run["batch_size"]
        feeds.append((x, size, run["validation_steps"]))
    for x, size, steps in feeds:
        split = fitting and bool(run["validation_split"])
        if fault := _fault(run["self"], x, 0 if split else _most_rows(size, steps), harm):
            run["self"].train_function = None  # after a failed trace, it could make no variables
            raise ValueError(f"x: {fault}")
    if fitting and run["steps_per_epoch"] is None:  # or a longer epoch would lose its last clouds
        forget_epoch_lengths(run["epoch_iterator"])


def _most_rows(batch_size: int | None, steps: int | None) -> float:
    """How many Keras leaves in one piece."""
    return batch_size or (math.inf if steps == 1 else 0 if steps else _DEFAULT_BATCH_SIZE)


def _fault(model: keras.Model, x: Any, most_rows: float, harm: _Harm) -> str | None:
    inputs = arrays = _arrays(x)
    if isinstance(x, tf.data.Dataset):
        inputs = _arrays(keras.utils.unpack_x_y_sample_weight(x.element_spec)[0])
    can_cut = _Harm.CUT in harm and (not inputs or holds_rows(inputs))
    if can_cut and any(each.shape[0] > most_rows for each in arrays):
        return f"Keras batches arrays by rows, which would cut clouds apart. {_CURE}"
    rounds = any(map(_is_float64, arrays)) and keras.config.floatx() != "float64"
    if rounds and _Harm.ROUNDED in harm:
        return f"Keras rounds arrays of positions to float32. {_CURE}"
    is_dealt = isinstance(x, tf.distribute.DistributedDataset)
    if not can_cut or is_dealt or model.distribute_strategy.num_replicas_in_sync == 1:
        return None
    return (
        "a strategy splits each batch by rows, which would cut clouds apart. Use sc.Model in place "
        "of keras.Model, or use sc.distribute.fit or sc.distribute.evaluate."
    )


def _arrays(x: Any) -> list[Any]:
    return [each for each in keras.tree.flatten(x) if hasattr(each, "shape")]


def _is_float64(array: Any) -> bool:
    return getattr(array, "dtype", None) == "float64"
