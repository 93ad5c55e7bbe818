"""Loads the op library that fits this TensorFlow."""

import functools
import importlib.util
import json
import os
import sys
import warnings
from pathlib import Path

import tensorflow as tf


def _native_folder() -> Path:
    module = importlib.util.find_spec(f"{__package__}._native")
    if module is None or module.origin is None:
        raise ImportError("tf_sparseconv has not been built. Run `pip install .` in its checkout.")
    return Path(module.origin).parent


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _check_keras() -> None:
    if os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True"):
        raise ImportError("tf_sparseconv needs Keras 3. Unset TF_USE_LEGACY_KERAS.")
    # The variable comes first, as Keras cannot be imported on a back end that is not installed.
    backend = os.environ.get("KERAS_BACKEND") if "keras" not in sys.modules else None
    backend = backend or importlib.import_module("keras").config.backend()
    if backend != "tensorflow":
        raise ImportError(
            f"tf_sparseconv needs Keras's TensorFlow back end, but Keras uses {backend!r}. Set "
            "KERAS_BACKEND=tensorflow before Keras is imported."
        )


def _library_name(built: list[str], running: str) -> str:
    minors = [*map(_minor, built)]
    if _minor(running) not in minors:
        raise ImportError(
            f"tf_sparseconv was built for TensorFlow {', '.join(minors)}, but {running} is "
            f'installed. Either run `pip install "tensorflow=={minors[-1]}.*"` or, for any version '
            "from 2.20 on, build from source, in a checkout: `pip install 'setuptools>=77' "
            "pybind11 cmake ninja && pip install --no-build-isolation .`"
        )
    return f"libtfsc_ops_tf{_minor(running)}.so"


@functools.cache
def warn_once_if_gpu_is_unused() -> None:
    """Not at import: listing GPUs starts CUDA, after which `CUDA_VISIBLE_DEVICES` is ignored."""
    if not BUILD["cuda"] and tf.config.get_visible_devices("GPU"):
        warnings.warn(
            "TensorFlow sees a GPU, but tf_sparseconv was built without CUDA, so its ops run on "
            "the CPU. Put nvcc on PATH and reinstall with TFSC_CUDA=ON.",
            stacklevel=2,
        )


_check_keras()
_FOLDER = _native_folder()
BUILD = json.loads((_FOLDER / "_build_info.json").read_text())
PATH = _FOLDER / _library_name(BUILD["tensorflow"], tf.__version__)
raw = tf.load_op_library(str(PATH))

for _name in (
    "TfscAlignment",
    "TfscBatchMap",
    "TfscBatchSize",
    "TfscBoxNms",
    "TfscCoordinates",
    "TfscExpand",
    "TfscFarthestPoints",
    "TfscFind",
    "TfscGatherMap",
    "TfscIdentityMap",
    "TfscKernelMap",
    "TfscListMap",
    "TfscManager",
    "TfscMapLists",
    "TfscParentRows",
    "TfscPatches",
    "TfscPointMap",
    "TfscPoints",
    "TfscPointsInBoxes",
    "TfscPrebuild",
    "TfscSegments",
    "TfscSerialize",
    "TfscUnion",
    "TfscVoxelCount",
    "TfscWindows",
):
    tf.no_gradient(_name)
