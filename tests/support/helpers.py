"""Random inputs, comparisons and fresh processes, for all tests."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from oracle import TOLERANCE
from tensorflow.python.eager import context

import tf_sparseconv as sc
from tf_sparseconv._library import BUILD

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("TFSC_DATA", ROOT.parent / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real scans are not present")

EMULATED = BUILD["cuda"] == "emulated"
too_large_to_emulate = pytest.mark.skipif(EMULATED, reason="too large for the emulated GPU")
WITHOUT_GPUS = {"CUDA_VISIBLE_DEVICES": ""}  # for the environment of a fresh process
WITH_TF32 = {"NVIDIA_TF32_OVERRIDE": "1"}  # as users have it; conftest.py turns it off

BAD_INPUT = (ValueError, TypeError, tf.errors.InvalidArgumentError)


def random_voxels(rng, count=60, rank=3, side=6, items=2, stride=1):
    """Distinct and unsorted, on both sides of zero."""
    cells = rng.integers(-side // 2, side - side // 2, (count, rank)) * stride
    rows = np.unique(np.column_stack([rng.integers(0, items, count), cells]), axis=0)
    return rng.permutation(rows).astype(np.int32)


def random_tensor(rng, channels=3, dtype="float64", tensor_stride=1, **options):
    voxels = random_voxels(rng, stride=np.asarray(tensor_stride), **options)
    features = tf.cast(rng.normal(size=(len(voxels), channels)), dtype)
    return sc.SparseTensor(features, voxels, tensor_stride=tensor_stride)


def as_float64(value):
    return np.asarray(tf.convert_to_tensor(value)).astype(np.float64)


def assert_close(actual, expected, tolerance=TOLERANCE["float64"]):
    actual, expected = as_float64(actual), as_float64(expected)
    assert actual.shape == expected.shape
    assert np.isfinite(expected).all()
    scale = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def check_gradients(function, arguments, rng, order=2):
    """Compares each argument's gradient, and its gradient's, with central differences."""
    arguments = [tf.constant(each, tf.float64) for each in arguments]
    weights = rng.normal(size=sc.features(function(*arguments)).shape)

    def total(*values):  # not linear in the output, so that second derivatives are not trivial
        return tf.reduce_sum(tf.sin(sc.features(function(*values))) * weights)

    for _ in range(order):
        directions = [rng.normal(size=each.shape) for each in arguments]
        slopes = _slopes(total, directions)
        for i, slope in enumerate(slopes(*arguments)):
            ahead, behind = (
                total(*arguments[:i], arguments[i] + step * directions[i], *arguments[i + 1 :])
                for step in (1e-6, -1e-6)
            )
            assert abs(slope) > 0, f"argument {i} has no effect"
            np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=2e-6, atol=1e-6)

        def total(*values, slopes=slopes):
            return tf.add_n(slopes(*values))


def _slopes(total, directions):
    def slopes(*values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            result = total(*values)
        gradients = map(tf.convert_to_tensor, tape.gradient(result, values))
        return [tf.reduce_sum(g * d) for g, d in zip(gradients, directions, strict=True)]

    return slopes


def child_environment(**changes):
    """For a process that can import the test modules, and has the same devices as this one."""
    # In this order, the emulated GPU's `sitecustomize` comes before that of tests/support.
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests/support")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **changes}


def executed_nodes(function, *arguments):
    """The results, and the nodes of the graph that really ran."""
    with context.collect_graphs(optimized=True):
        results = function(*arguments)
        graphs = context.export_run_metadata().function_graphs
    return results, [
        node for each in graphs for part in each.partition_graphs for node in part.node
    ]


def run_python(code, *arguments, cwd=None, **environment):
    """Runs code in a fresh process, and gives what it printed."""
    environment = child_environment(**environment)
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout
