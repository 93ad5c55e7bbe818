"""A SavedModel of stock TensorFlow ops."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from .frozen import Frozen, widened
from .rewriting import Rewriter
from .rules import RULES
from .tensorflow_arrays import TensorFlowArrays


def write(frozen: Frozen, signature: Sequence[Any], folder: Path) -> None:
    xp = TensorFlowArrays()

    @tf.autograph.experimental.do_not_convert
    def serve(*arguments: Any) -> Any:
        inputs = [tf.cast(each, widened(each.dtype)) for each in tf.nest.flatten(arguments)]
        return Rewriter(frozen, xp, RULES).run(inputs)

    archive = keras.export.ExportArchive()
    archive.add_endpoint("serve", serve, signature)
    archive.write_out(os.fspath(folder), verbose=False)
