"""Runs exported models in a Python that cannot import this package: `run_exported.py JOBS`.

JOBS is a JSON list of `[model, inputs.npz, library or null, outputs.npz]`. A run that fails stores
its message under the key `error`. TensorFlow is imported only if there is a SavedModel.
"""

import functools
import json
import sys

import numpy as np

sys.modules["tf_sparseconv"] = None


@functools.cache
def load(path, library):
    if path.endswith(".onnx"):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if library:
            options.register_custom_ops_library(library)
        session = onnxruntime.InferenceSession(path, options)
        names = [each.name for each in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return lambda inputs: loaded.signatures["serving_default"](**inputs)


for model, inputs, library, outputs in json.loads(sys.argv[1]):
    run = load(model, library)
    try:
        results = run(dict(np.load(inputs)))
    except Exception as error:
        results = {"error": str(error)}
    np.savez(outputs, **results)
