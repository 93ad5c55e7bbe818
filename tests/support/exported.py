"""Exports a model in both portable forms, and runs them in the three ways."""

import json
import subprocess
import sys

import numpy as np
import onnx
import tensorflow as tf
from helpers import ROOT, WITHOUT_GPUS, assert_close, child_environment

import tf_sparseconv as sc

WAYS = ("saved_model", "onnx", "onnx_with_library")


def export_both(model, folder, **options):
    sc.serving.export_portable(model, folder / "portable", **options)
    sc.serving.export_onnx(model, folder / "model.onnx", **options)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)


def run_exported(folder, batches, ways=WAYS, onnx_file=None):
    """By way, a dict of outputs for each batch."""
    file, library = onnx_file or folder / "model.onnx", str(sc.serving.onnx_library())
    models = dict(
        zip(WAYS, [(folder / "portable", None), (file, None), (file, library)], strict=True)
    )
    jobs = []
    for i, batch in enumerate(batches):
        np.savez(inputs := folder / f"{i}.npz", **batch)
        for way in ways:
            jobs.append(
                [str(models[way][0]), str(inputs), models[way][1], f"{folder}/{way}{i}.npz"]
            )
    command = [sys.executable, ROOT / "tests/support/run_exported.py", json.dumps(jobs)]
    environment = child_environment(**WITHOUT_GPUS)
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return {w: [dict(np.load(folder / f"{w}{i}.npz")) for i in range(len(batches))] for w in ways}


def assert_alike(found, expected, tolerance=1e-4):
    """`expected` has a dict of outputs, or a single one, for each batch."""
    faults = []
    for way, results in found.items():
        for i, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
            if "error" in actual:
                faults.append(f"{way}, batch {i}: {actual['error']}")
                continue
            wanted = wanted if isinstance(wanted, dict) else dict.fromkeys(actual, wanted)
            assert actual.keys() == wanted.keys()
            for key, values in wanted.items():
                try:
                    assert_close(actual[key], sc.features(values), tolerance)
                except AssertionError as error:
                    faults.append(f"{way}, batch {i}, {key}: {str(error)[:200]}")
    assert not faults, "\n".join(faults)


def check_exports(model, batches, folder, tolerance=1e-4, **options):
    expected = [model(tf.nest.map_structure(tf.constant, batch)) for batch in batches]
    export_both(model, folder, **options)
    assert_alike(run_exported(folder, batches), expected, tolerance)


def shaken(model, rng, batch):
    """With weights that a wrong export could not match, as it might zeros and ones."""
    model(tf.nest.map_structure(tf.constant, batch))
    for weight in model.weights:
        if "float" in weight.dtype:
            weight.assign(weight + rng.uniform(0.02, 0.1, weight.shape))
    return model


def with_edge_cases(batch):
    """The batch, one row of it, and no rows."""
    return [{key: value[:rows] for key, value in batch.items()} for rows in (None, 1, 0)]
