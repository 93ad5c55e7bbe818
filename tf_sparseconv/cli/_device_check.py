"""`info --check`: whether the CPU, and each GPU, computes correctly."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import tensorflow as tf

from .. import SparseTensor, nn, offsets, ops
from .._toolkit import BUILD

_TOLERANCE = 1e-5
# With TF32 on, float32 keeps as many digits as float16.
_TENSOR_CORES = {
    "float16": (tf.float16, 5e-3),
    "bfloat16": (tf.bfloat16, 4e-2),
    "TF32": (tf.float32, 5e-3),
}
_CUBE = offsets.cube(3, rank=3)

# Gives some results for features of one type.
_Case = Callable[[tf.DType], list[tf.Tensor]]


def _error(ours: np.ndarray, expected: np.ndarray) -> float:
    if ours.shape != expected.shape:
        return np.inf
    return float(np.abs(ours - expected).max() / np.abs(expected).max())


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def _grid(side: int, channels: int) -> np.ndarray:
    return _normal(2, side, side, side, channels) * (_normal(2, side, side, side, 1) > 0.5)


def _error_against_dense() -> float:
    dense, kernel = _grid(12, 13), _normal(27, 13, 33)
    with tf.device("CPU"):
        x = SparseTensor.from_dense(dense)
        ours = nn.conv(x, kernel, _CUBE).numpy()
        expected = tf.nn.conv3d(dense, kernel.reshape(3, 3, 3, 13, 33), [1] * 5, "SAME")
        return _error(ours, tf.gather_nd(expected, x.coordinates).numpy())


def _convolution(side: int, channels: int, filters: int, dtype: tf.DType) -> list[tf.Tensor]:
    """Coordinates, features and gradients of a convolution with pooling."""
    given = [tf.constant(_grid(side, channels)), tf.constant(_normal(27, channels, filters) / 30)]
    with tf.GradientTape() as tape:
        tape.watch(given)
        x = SparseTensor.from_dense(given[0])
        y = nn.conv(x.with_features(tf.cast(x.features, dtype)), given[1], _CUBE)
        y = nn.pool(y, offsets.cube(2, rank=3), strides=2, reduce="mean")
    return [y.coordinates, y.features, *tape.gradient(y.features, given, y.features)]


def _attention(width: int, dtype: tf.DType) -> list[tf.Tensor]:
    given = [tf.cast(part, dtype) for part in _normal(3, 100, 2, width)]
    with tf.GradientTape() as tape:
        tape.watch(given)
        y = ops.segment_attention(given[0], given[1], given[2], [0, 70, 100])
    return [y, *tape.gradient(y, given, given[2])]


def _error_against_cpu(gpu: str, cases: Iterable[_Case], dtype: tf.DType) -> float:
    def results(device: str, case: _Case, dtype: tf.DType) -> list[np.ndarray]:
        with tf.device(device):
            return [result.numpy().astype(np.float64) for result in case(dtype)]

    errors = [
        [*map(_error, results(gpu, case, dtype), results("CPU", case, tf.float32))]
        for case in cases
    ]
    return float(np.max(errors))


def _usable_gpus() -> list[str]:
    return [gpu.name for gpu in tf.config.list_logical_devices("GPU")] if BUILD["cuda"] else []


def _report(subject: str, standard: str, error: float, tolerance: float = _TOLERANCE) -> None:
    if not error < tolerance:
        raise ValueError(f"check failed: {subject} is off from {standard} by {error:.1e}.")
    print(f"{'check':<16} {subject} agrees with {standard} to {error:.1e}")


def _check_gpu(gpu: str) -> None:
    tf.config.experimental.enable_tensor_float_32_execution(False)
    plain: list[_Case] = [partial(_convolution, 12, 13, 33), partial(_attention, 16)]
    _report(gpu, "the CPU", _error_against_cpu(gpu, plain, tf.float32))
    tf.config.experimental.enable_tensor_float_32_execution(True)
    # Each of these widths has tensor-core kernels of its own.
    families = {
        "convolution": [partial(_convolution, 4, width, width) for width in (32, 64, 96, 128)],
        "attention": [partial(_attention, width) for width in (16, 32, 64, 128)],
    }
    for family, cases in families.items():
        for name, (dtype, tolerance) in _TENSOR_CORES.items():
            error = _error_against_cpu(gpu, cases, dtype)
            _report(f"{family} in {name} on {gpu}", "the CPU", error, tolerance)


def check_devices() -> None:
    _report("the CPU", "dense convolution", _error_against_dense())
    allowed = tf.config.experimental.tensor_float_32_execution_enabled()
    try:
        for gpu in _usable_gpus():
            _check_gpu(gpu)
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(allowed)
