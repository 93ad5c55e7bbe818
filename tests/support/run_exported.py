"""Runs exported models in a Python that cannot import this package.

Each line of input is a JSON list of `[model, inputs.npz, library or null, outputs.npz]`, and is
answered with a line once it is done. A run that fails stores its message under the key `error`.
"""

import functools
import gc
import json
import sys

import numpy as np

sys.modules["tf_sparseconv"] = None
gc.set_threshold(200_000, 20, 50)  # as in conftest.py


@functools.cache
def load(path, library):
    if path.endswith(".onnx"):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if library:
            options.register_custom_ops_library(library)
        session = onnxruntime.InferenceSession(path, options)
        names = [each.name for each in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return lambda inputs: loaded.signatures["serving_default"](**inputs)


for line in sys.stdin:
    for model, inputs, library, outputs in json.loads(line):
        run = load(model, library)
        try:
            results = run(dict(np.load(inputs)))
        except Exception as error:
            results = {"error": str(error)}
        np.savez(outputs, **results)
    load.cache_clear()
    print("done", flush=True)
