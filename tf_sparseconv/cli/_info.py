"""`info`: what a model holds, or what is installed and whether it computes correctly."""

import platform
from importlib.metadata import version
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from .. import _native, nn, offsets, scans
from .._library import BUILD
from .._tensors import SparseTensor

_TOLERANCE = 1e-5


def _error(ours: np.ndarray, expected: np.ndarray) -> float:
    if ours.shape != expected.shape:
        return np.inf
    return float(np.abs(ours - expected).max() / np.abs(expected).max())


def _sample() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(2, 12, 12, 12, 13)) * (rng.random((2, 12, 12, 12, 1)) < 0.3)
    return dense.astype(np.float32), rng.normal(size=(27, 13, 33)).astype(np.float32)


def _error_against_dense() -> float:
    dense, kernel = _sample()
    with tf.device("CPU"):
        x = SparseTensor.from_dense(dense)
        ours = nn.conv(x, kernel, offsets.cube(3, rank=3)).numpy()
        expected = tf.nn.conv3d(dense, kernel.reshape(3, 3, 3, 13, 33), [1] * 5, "SAME")
        return _error(ours, tf.gather_nd(expected, x.coordinates).numpy())


def _results_on(device: str) -> list[np.ndarray]:
    """Coordinates, features and gradients of a convolution with pooling."""
    with tf.device(device), tf.GradientTape() as tape:
        dense, kernel = map(tf.constant, _sample())
        tape.watch([dense, kernel])
        y = nn.conv(SparseTensor.from_dense(dense), kernel, offsets.cube(3, rank=3))
        y = nn.pool(y, offsets.cube(2, rank=3), strides=2, reduce="mean")
        results = [y.coordinates, y.features, *tape.gradient(y.features**2, [dense, kernel])]
    return [result.numpy() for result in results]


def _usable_gpus() -> list[str]:
    return [gpu.name for gpu in tf.config.list_logical_devices("GPU")] if BUILD["cuda"] else []


def _report(subject: str, standard: str, error: float) -> None:
    if not error < _TOLERANCE:
        raise ValueError(f"check failed: {subject} is off from {standard} by {error:.1e}.")
    print(f"{'check':<16} {subject} agrees with {standard} to {error:.1e}")


def _installation() -> dict[str, str]:
    available = _native.instruction_sets()
    gpus = [
        tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name)
        for gpu in tf.config.list_physical_devices("GPU")
    ]
    targets = f"{BUILD['cuda']}, built for {BUILD['architectures']}"
    return {
        "tf-sparseconv": version("tf-sparseconv"),
        "TensorFlow": f"{tf.__version__} (built against {', '.join(BUILD['tensorflow'])})",
        "Keras": keras.__version__,
        "Python": f"{platform.python_version()} on {platform.machine()}",
        "instruction set": f"{_native.instruction_set()} (available: {', '.join(available)})",
        "CUDA": targets if BUILD["cuda"] else "not built",
        "GPUs": ", ".join(gpus) or "none that TensorFlow sees",
    }


def info(model: Path | None, check: bool) -> None:
    """Describe a model, or show versions, the instruction set and CUDA support."""
    facts = scans.load(model).describe() if model else _installation()
    for name, value in facts.items():
        print(f"{name:<16} {value}")
    if not check:
        return
    _report("the CPU", "dense convolution", _error_against_dense())
    tf.config.experimental.enable_tensor_float_32_execution(False)
    for gpu in _usable_gpus():
        _report(gpu, "the CPU", np.max([*map(_error, _results_on(gpu), _results_on("CPU"))]))
