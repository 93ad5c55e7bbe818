"""The exported network that BENCHMARK_MODEL names. BENCHMARK_LIBRARY is loaded first, if it is set.

As a program, this gives one result for the cloud in its argument, and prints its peak memory.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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


def one_request_on_each(inputs: Inputs, threads: int) -> list[float]:
    """The megabytes after one thread's requests, and after one more on each of the others."""
    run, used = setup("", inputs), []
    with contextlib.ExitStack() as stack:  # the threads live on, as a server's do
        for requests in (3, *[1] * (threads - 1)):
            thread = stack.enter_context(ThreadPoolExecutor(1))
            for _ in range(requests):
                thread.submit(run).result()
            used.append(resident_mb("VmRSS"))
    return [used[0], used[-1]]


if __name__ == "__main__":
    setup("", Inputs(Path(sys.argv[1])))()
    print(resident_mb("VmHWM"))
