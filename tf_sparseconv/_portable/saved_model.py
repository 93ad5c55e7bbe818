"""A SavedModel of stock TensorFlow ops."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from .frozen import Frozen, widened
from .rewriting import Rewriter
from .rules import RULES
from .tensorflow_arrays import TensorFlowArrays

Extend = Callable[[keras.export.ExportArchive, Callable[..., Any]], None]


def write(
    frozen: Frozen, signature: Sequence[Any], folder: Path, extend: Extend | None = None
) -> None:
    """`extend` may add endpoints that call the first one."""
    xp = TensorFlowArrays()

    def rewritten(*inputs: tf.Tensor) -> Any:
        return Rewriter(frozen, xp, RULES).run([tf.cast(x, widened(x.dtype)) for x in inputs])

    # Saving traces an endpoint several times, but never a concrete function that it calls.
    specs = [tf.TensorSpec(each.shape, each.dtype) for each in tf.nest.flatten(signature)]
    traced = tf.function(rewritten, autograph=False).get_concrete_function(*specs)

    @tf.autograph.experimental.do_not_convert
    def serve(*arguments: Any) -> Any:
        return traced(*tf.nest.flatten(arguments))

    archive = keras.export.ExportArchive()
    endpoint = archive.add_endpoint("serve", serve, signature)
    if extend:
        extend(archive, endpoint)
    archive.write_out(os.fspath(folder), verbose=False)
