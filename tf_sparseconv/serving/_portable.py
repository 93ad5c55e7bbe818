"""Exporting a model as it is, in forms that run without this package."""

import os
from pathlib import Path
from typing import Any

import keras

from .. import _library
from .._portable.exporting import export_model
from .._trainer.model import declared_signature


def export_portable(
    model: keras.Model, folder: str | os.PathLike[str], input_signature: Any = None
) -> None:
    """Writes a SavedModel of stock TensorFlow ops, which loads without this package.

    As with `model.export`, you call the loaded model's `serve`. An output that is a sparse or a
    point tensor becomes its features. Half-precision layers compute in float32. A layer that has no
    portable form, such as one that searches for neighbours, raises a `ValueError` that names it.

    Args:
        model: A model that takes plain tensors, such as `sc.Input`'s dict.
        folder: A folder that does not exist yet, or is empty.
        input_signature: A list with the `tf.TensorSpec`s of each of the model's arguments. Only a
            subclassed `keras.Model` needs it.
    """
    export_model(model, folder, input_signature or declared_signature(model), is_onnx=False)


def export_onnx(
    model: keras.Model, path: str | os.PathLike[str], input_signature: Any = None
) -> None:
    """Writes one ONNX file, which stock ONNX Runtime runs. It needs the extra `onnx`.

    The file's inputs and outputs are named after the keys of the model's dicts. A single output is
    named `output`. With `onnx_library` registered, the same file runs on our own kernels. All else
    is as for `export_portable`.
    """
    export_model(model, path, input_signature or declared_signature(model), is_onnx=True)


def onnx_library() -> Path:
    """The library to register with ONNX Runtime, for speed. It needs no TensorFlow or Python."""
    return _library.PATH.with_name("libtfsc_onnx.so")
