"""Conversion and checking of arguments. Each error starts with the argument's name."""

import functools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from . import _native

TensorLike: TypeAlias = Any
PerAxis: TypeAlias = int | Sequence[int]
Stride: TypeAlias = tuple[int, ...]

INT32_MAX = 2**31 - 1
FLOAT_TYPES = (tf.float16, tf.bfloat16, tf.float32, tf.float64)
STEPS_PER_VOXEL = 64  # that the type of positions must tell apart
_EPSILON = {tf.float16: 2**-10, tf.bfloat16: 2**-7, tf.float32: 2**-23}
_WIDEN = "Keep them in float64 from the start. If they are exact as they are, cast them to float64."


def integer(value: Any, name: str, least: int = 1, most: int = INT32_MAX) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name}: expected an integer, but got {value!r}.")
    if not least <= value <= most:
        raise ValueError(f"{name}: expected {least} to {most}, but got {value}.")
    return int(value)


def spatial_rank(value: Any) -> int:
    return integer(value, "rank", 1, _native.MAX_RANK)


def _one_per_axis(value: Any, rank: int, name: str) -> list[Any]:
    if tf.is_tensor(value):
        value = tf.get_static_value(value)
        if value is None:
            raise TypeError(f"{name}: must be known while tracing, but got a symbolic tensor.")
    values = [np.asarray(value).item()] * rank if np.ndim(value) == 0 else list(value)
    if len(values) != rank:
        raise ValueError(f"{name}: expected one value or {rank}, but got {value!r}.")
    return values


def per_axis(value: PerAxis, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    """Rank 0 stands for a rank that is unknown during Keras's shape inference."""
    if rank == 0:
        return ()
    if type(value) is tuple and len(value) == rank and all(type(item) is int for item in value):
        return tuple(integer(item, name, least) for item in value)  # NumPy is slow for so few
    return tuple(integer(item, name, least) for item in _one_per_axis(value, rank, name))


def voxel_sizes(value: float | Sequence[float], rank: int) -> tuple[float, ...]:
    sizes = tuple(float(size) for size in _one_per_axis(value, rank, "voxel_size"))
    if not all(0 < size < math.inf for size in sizes):
        raise ValueError(f"voxel_size: must be positive and finite, but got {value!r}.")
    return sizes


def coarse_error(dtype: str, name: str = "positions", cure: str = _WIDEN) -> str:
    return f"{name}: {dtype} is too coarse this far from the origin. {cure}"


def resolved(
    positions: tf.Tensor, least_step: Any, name: str = "positions", cure: str = _WIDEN
) -> tf.Tensor:
    """`positions`, unless their type cannot resolve `least_step` where they lie."""
    if positions.dtype not in _EPSILON:
        return positions
    steps = tf.abs(tf.cast(positions, tf.float64)) * _EPSILON[positions.dtype]
    too_coarse = tf.reduce_any((steps > least_step) & tf.math.is_finite(steps))
    return checked(positions, ~too_coarse, coarse_error(positions.dtype.name, name, cure))


def refuse_unknown(given: Iterable[str], known: Collection[str], owner: str) -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"{name}: {owner} has no such argument. It takes {', '.join(known)}.")


def one_of(value: Any, choices: Sequence[Any], name: str) -> Any:
    if not (value is None or isinstance(value, str)) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name}: expected one of {listed}, but got {value!r}.")
    return value


def as_tensor(value: TensorLike, name: str, hint: tf.DType | None = None) -> tf.Tensor:
    """`hint` applies to Python numbers and lists only: arrays keep their type."""
    if isinstance(value, tf.Tensor) and tf.executing_eagerly() and not tf.is_symbolic_tensor(value):
        return value
    try:
        return tf.convert_to_tensor(value, dtype_hint=None if hasattr(value, "dtype") else hint)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name}: cannot be made a tensor: {error}") from None


def with_rank(tensor: tf.Tensor, rank: int, name: str, shape: str) -> tf.Tensor:
    if tensor.shape.rank is None:
        return tf.ensure_shape(tensor, [None] * rank)
    if tensor.shape.rank != rank:
        raise ValueError(f"{name}: expected shape {shape}, but got {tensor.shape}.")
    return tensor


def as_floats(value: TensorLike, name: str, hint: tf.DType = tf.float32) -> tf.Tensor:
    tensor = as_tensor(value, name, hint)
    if tensor.dtype not in FLOAT_TYPES:
        raise TypeError(
            f"{name}: expected float16, bfloat16, float32 or float64, but got {tensor.dtype.name}."
        )
    return tensor


def as_features(value: TensorLike, name: str = "features") -> tf.Tensor:
    return with_rank(as_floats(value, name), 2, name, "[rows, channels]")


def as_xyz(value: TensorLike, name: str, hint: tf.DType = tf.float64) -> tf.Tensor:
    positions = with_rank(as_floats(value, name, hint), 2, name, "[N, 3]")
    if not positions.shape.is_compatible_with([None, 3]):
        raise ValueError(f"{name}: expected shape [N, 3], but got {positions.shape}.")
    return positions


def as_integers(
    value: TensorLike,
    name: str,
    types: Sequence[tf.DType] = (tf.int32, tf.int64),
    cure: str = "",
) -> tf.Tensor:
    """A tensor of one of `types`. Other integers become the last of those, if they all fit it."""
    tensor = as_tensor(value, name, types[-1])
    if tensor.dtype in types:
        return tensor
    if tensor.shape.num_elements() == 0:  # NumPy makes empty arrays float64
        return tf.zeros(tensor.shape, types[-1])
    if not tensor.dtype.is_integer:
        raise TypeError(f"{name}: expected integers, but got {tensor.dtype.name}.{cure}")
    if tensor.dtype.size < types[-1].size:
        return tf.cast(tensor, types[-1])
    narrowed = tf.cast(tensor, types[-1])
    kept = tf.equal(tf.cast(narrowed, tensor.dtype), tensor)
    if tensor.dtype.is_unsigned:
        kept &= narrowed >= 0
    return checked(narrowed, tf.reduce_all(kept), f"{name}: a value is outside {types[-1].name}.")


def checked(value: tf.Tensor, condition: tf.Tensor, *message: Any) -> tf.Tensor:
    """`value`, once `condition` is known to hold."""
    with tf.control_dependencies([tf.debugging.Assert(condition, list(message), summarize=16)]):
        return tf.identity(value)


def same_rows(tensor: tf.Tensor, name: str, reference: tf.Tensor, things: str) -> tf.Tensor:
    """`tensor`, which must have a row for each row of `reference`."""
    rows, expected = tensor.shape[0], reference.shape[0]
    if rows is None or expected is None:
        agree = tf.equal(row_count(tensor), row_count(reference))
        return checked(tensor, agree, f"{name}: must have a row for each of the {things}.")
    if rows != expected:
        raise ValueError(f"{name}: has {rows} rows, but there are {expected} {things}.")
    return tensor


def cross_sizes(value: PerAxis, rank: int, name: str) -> tuple[int, ...]:
    sizes = per_axis(value, rank, name)
    if not all(size % 2 for size in sizes):
        raise ValueError(f"{name}: a cross needs odd sizes, but got {value!r}.")
    return sizes


def row_count(tensor: tf.Tensor) -> tf.Tensor:
    if tensor.dtype == tf.int32:  # on a GPU, Shape would fetch all its values to the host
        tensor = tf.bitcast(tensor, tf.float32)
    return tf.shape(tensor, out_type=tf.int64)[0]


def holds_rows(inputs: list[Any]) -> bool:
    """Whether any of these arrays or specs may have a row for each voxel or point."""
    return any(len(each.shape) <= 2 for each in inputs)


def wide_type(dtype: tf.DType) -> tf.DType:
    """The type of sums, kernels, scales and statistics for features of `dtype`."""
    return tf.float64 if dtype == tf.float64 else tf.float32


def as_wide(value: TensorLike | None, name: str, features: tf.Tensor) -> tf.Tensor:
    """`value` in the features' wide type. None becomes the empty vector that ops take for it."""
    dtype = wide_type(features.dtype)
    if value is None:
        return _empty_vector(dtype) if tf.executing_eagerly() else tf.constant([], dtype)
    return tf.cast(as_floats(value, name, dtype), dtype)


@functools.cache
def _empty_vector(dtype: tf.DType) -> tf.Tensor:
    with tf.device("CPU:0"):
        return tf.constant([], dtype)


def as_parameter(value: TensorLike | None, name: str, features: tf.Tensor) -> Any:
    """`as_wide` for an op that runs next. Eagerly, an op reads a variable faster than Python."""
    if isinstance(value, keras.Variable) and tf.executing_eagerly():
        value = value.value
        if isinstance(value, tf.Variable) and value.dtype == wide_type(features.dtype):
            return value
    return as_wide(value, name, features)


def as_offsets(value: TensorLike, rank: int | None = None, name: str = "offsets") -> np.ndarray:
    is_tensor = not isinstance(value, np.ndarray) and tf.is_tensor(value)  # which is slow to say no
    offsets = tf.get_static_value(value) if is_tensor else np.asarray(value)
    if offsets is None:
        raise TypeError(f"{name}: must be known while tracing. Pass a NumPy array.")
    if offsets.dtype.kind not in "iu":
        raise TypeError(f"{name}: expected integers, but got {offsets.dtype}.")
    if offsets.ndim != 2 or 0 in offsets.shape or (rank and offsets.shape[1] != rank):
        raise ValueError(f"{name}: expected shape [K, {rank or 'D'}], but got {offsets.shape}.")
    if len(offsets) > _native.MAX_KERNEL_VOLUME:
        raise ValueError(f"{name}: {len(offsets)} exceed the limit of {_native.MAX_KERNEL_VOLUME}.")
    if offsets.dtype != np.int32 and max(int(offsets.max()), -int(offsets.min())) > INT32_MAX:
        raise ValueError(f"{name}: a value is outside int32.")
    return offsets.astype(np.int64)
