"""`info`: what a model holds, or what is installed and whether it computes correctly."""

import platform
from importlib.metadata import version
from pathlib import Path

import keras
import tensorflow as tf

from .. import scans
from .._toolkit import BUILD, instruction_set, instruction_sets
from ._device_check import check_devices


def _installation() -> dict[str, str]:
    available = instruction_sets()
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
        "instruction set": f"{instruction_set()} (available: {', '.join(available)})",
        "CUDA": targets if BUILD["cuda"] else "not built",
        "GPUs": ", ".join(gpus) or "none that TensorFlow sees",
    }


def info(model: Path | None, check: bool) -> None:
    """Describe a model, or show versions, the instruction set and CUDA support."""
    facts = scans.load(model).describe() if model else _installation()
    for name, value in facts.items():
        print(f"{name:<16} {value}")
    if check:
        check_devices()
