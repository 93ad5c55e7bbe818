"""Exports a model in both portable forms, and runs them in the three ways."""

import atexit
import functools
import json
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import onnx.inliner
import tensorflow as tf
from helpers import ROOT, WITHOUT_GPUS, assert_close, child_environment

import tf_sparseconv as sc

WAYS = ("saved_model", "onnx", "onnx_with_library")


def export_both(model, folder, **options):
    sc.serving.export_portable(model, folder / "portable", **options)
    sc.serving.export_onnx(model, folder / "model.onnx", **options)
    check_onnx(folder / "model.onnx")


def check_onnx(path):
    """Providers need each value's rank, whether or not they put our functions inline."""
    model = onnx.load(path)
    onnx.checker.check_model(model)
    for each in (model, onnx.inliner.inline_local_functions(model)):
        inferred = onnx.shape_inference.infer_shapes(each, check_type=True, strict_mode=True)
        assert not list(_without_rank(inferred.graph))


def _without_rank(graph):
    types = {x.name: x.type for x in (*graph.value_info, *graph.output)}
    for node in graph.node:
        for kind in (types.get(name, onnx.TypeProto()) for name in node.output if name):
            if not (kind.tensor_type.HasField("shape") or kind.HasField("sequence_type")):
                yield f"{node.op_type} {node.name}"
        for attribute in node.attribute:
            yield from _without_rank(attribute.g) if attribute.HasField("g") else ()


@functools.cache
def _runner():
    """One process serves all tests, since importing TensorFlow takes longer than most of them."""
    command = [sys.executable, ROOT / "tests/support/run_exported.py"]
    log, environment = tempfile.TemporaryFile("w+"), child_environment(**WITHOUT_GPUS)  # noqa: SIM115
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
    process = subprocess.Popen(command, env=environment, text=True, **pipes)
    atexit.register(lambda: (process.kill(), process.__exit__(None, None, None), log.close()))
    return process, log


def _run(jobs):
    process, log = _runner()
    try:
        print(json.dumps(jobs), file=process.stdin, flush=True)
        assert process.stdout.readline() == "done\n", (log.seek(0), log.read()[-3000:])[1]
    except BaseException:  # or the next test could get this one's answer
        _runner.cache_clear()
        raise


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
    _run(jobs)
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
