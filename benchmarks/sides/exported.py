"""The exported network that BENCHMARK_MODEL names. BENCHMARK_LIBRARY is loaded first, if it is set.

As a program, this gives one result for the cloud in its argument, and prints its peak memory.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .. import centerpoint_weights as waymo
from ..inputs import Inputs
from ..worker import resident_mb

_MODEL, _LIBRARY = Path(os.environ["BENCHMARK_MODEL"]), os.environ.get("BENCHMARK_LIBRARY")
VERSION = _MODEL.name


def _load() -> Callable[[dict[str, np.ndarray]], Any]:
    if _MODEL.suffix == ".onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = os.cpu_count()  # as for the others; by default, one a core
        if _LIBRARY:
            options.register_custom_ops_library(_LIBRARY)
        session = onnxruntime.InferenceSession(_MODEL, options)
        return lambda batch: session.run(None, batch)
    import tensorflow as tf

    if _LIBRARY:
        tf.load_op_library(_LIBRARY)
    loaded = tf.saved_model.load(_MODEL)
    return lambda batch: [loaded.serve(batch).numpy()]


def setup(name: str, inputs: Inputs) -> Callable[[], list[Any]]:
    run = _load()
    if name == "CenterPoint":
        cloud = waymo.cloud(inputs)
        return lambda: waymo.compared(*run(cloud)[::2])  # the labels lie between
    parameters = np.load(_MODEL.with_name("parameters.npy"))
    batch = {"features": inputs.normal("x", inputs.rows, 4), "coordinates": inputs.coordinates}
    return lambda: [*run(batch), parameters]


if __name__ == "__main__":
    setup("", Inputs(Path(sys.argv[1])))()
    print(resident_mb("VmHWM"))
