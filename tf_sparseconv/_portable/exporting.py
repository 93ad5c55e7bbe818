"""Writing either form, whole or not at all."""

import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from .._atomic import replacing
from .._extras import require
from .._tensors import Rows
from . import saved_model
from .frozen import Frozen

PathLike = str | os.PathLike[str]


def check_destination(path: Path, is_onnx: bool, name: str) -> None:
    """Before the work, which can take a while."""
    if is_onnx:
        for module in ("onnx", "onnxruntime", "tf2onnx"):
            require(module, "Exporting to ONNX", extra="onnx")
        if path.is_dir():
            raise IsADirectoryError(f"{name}: {path} is a folder, but an ONNX model is one file.")
    elif path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise FileExistsError(f"{name}: {path} exists. Export each version to a new folder.")


def write(
    model: keras.Model,
    function: Callable[..., Any],
    signature: Sequence[Any],
    path: Path,
    is_onnx: bool,
    extend: saved_model.Extend | None = None,
) -> None:
    """`extend` applies only to a SavedModel."""
    frozen = Frozen(model, function, signature)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        if is_onnx:
            importlib.import_module(".onnx_file", __package__).write(frozen, signature, draft)
        else:
            saved_model.write(frozen, signature, draft, extend)


def export_model(model: keras.Model, path: PathLike, signature: Any, is_onnx: bool) -> None:
    """`signature` has a structure of specs for each positional argument, or is one dict of them."""
    check_destination(Path(path), is_onnx, "path" if is_onnx else "folder")
    if not model.built:
        raise ValueError("model: has no weights yet. Train it, or call it on a batch.")
    if signature is None:
        raise ValueError(
            "input_signature: is needed, unless the model is Functional, or is an sc.Model that "
            "has been called on plain tensors."
        )

    def infer(*arguments: Any) -> Any:
        outputs = model(*arguments, training=False)
        return keras.tree.map_structure(lambda y: y.features if isinstance(y, Rows) else y, outputs)

    arguments = list(signature) if isinstance(signature, list | tuple) else [signature]
    write(model, infer, [_specs(each) for each in arguments], Path(path), is_onnx)


def _specs(given: Any, key: str | None = None) -> Any:
    """From Keras's inputs or specs, or TensorFlow's. A server finds each by its key."""
    if isinstance(given, Mapping):
        return {k: _specs(v, f"{key}_{k}" if key else k) for k, v in given.items()}
    if isinstance(given, list | tuple):
        parts = [_specs(each, key and f"{key}_{i}") for i, each in enumerate(given)]
        return parts if isinstance(given, list) else tuple(parts)
    if not isinstance(given, tf.TensorSpec | keras.InputSpec | keras.KerasTensor) or (
        getattr(given, "ragged", False) or getattr(given, "sparse", False)
    ):
        raise TypeError(
            f"input_signature: a portable model takes plain tensors, but got {given!r}."
        )
    return tf.TensorSpec(given.shape, given.dtype or keras.config.floatx(), key or given.name)
