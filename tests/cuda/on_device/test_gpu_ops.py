"""Every op and gradient through TensorFlow's GPU device, against the CPU."""

import signal
import subprocess
import sys

import pytest
import raw_ops
import tensorflow as tf
from helpers import EMULATED, assert_close, random_tensor, run_python
from oracle import TOLERANCE

import tf_sparseconv as sc

only_emulated = pytest.mark.skipif(not EMULATED, reason="it is about the emulated GPU")


@pytest.mark.parametrize("maker", ["CPU", "GPU"])
def test_every_op_agrees_with_the_cpu(rng, maker):
    """The calls are those of a forward and a backward pass, with handles from either device."""
    with tf.device(maker):
        calls = raw_ops.valid_calls(rng)
    for name, inputs, *rest in [(op, *call) for op in calls for call in calls[op]]:
        # Fresh values, as some recorded gradients sum to zero and leave only rounding to compare.
        low, high = (0.05, 1) if name == "TfscBoxNms" else (0.5, 2)  # its threshold is an IoU
        inputs = [
            tf.constant(rng.uniform(low, high, x.shape), x.dtype) if x.dtype.is_floating else x
            for x in inputs
        ]
        results = {}
        for device in ("CPU", "GPU"):
            with tf.device(device):
                results[device] = raw_ops.run_eagerly(name, inputs, *rest)
        if "Quantized" in name:  # the GPU leaves the features in float
            assert_close(results["GPU"][0], results["CPU"][0], 0.01)
            continue
        for ours, wanted in zip(results["GPU"], results["CPU"], strict=True):
            assert "GPU" in ours.device, name
            if ours.dtype != tf.variant:
                assert_close(ours, wanted, TOLERANCE.get(ours.dtype.name, 0))


def test_a_map_too_large_to_guess_its_pairs_has_them_counted(rng):
    x = random_tensor(rng, 1, "float32", count=36_000, side=64, items=1)
    offsets, gradients = sc.offsets.cube(8, 3), []
    assert len(x.features) * len(offsets) > 2**24
    for device in ("CPU", "GPU"):
        with tf.device(device), tf.GradientTape() as tape:
            tape.watch(kernel := tf.ones([len(offsets), 1, 1]))
            gradients.append(tape.gradient(sc.nn.conv(x, kernel, offsets).features, kernel))
    assert_close(*gradients, TOLERANCE["float32"])


@only_emulated
def test_running_out_of_memory_is_an_error_and_spoils_nothing():
    code = """
        import numpy as np, pytest, tensorflow as tf, tf_sparseconv as sc
        x = sc.SparseTensor(np.ones((900, 1)), np.pad(np.arange(900)[:, None], [(0, 0), (1, 0)]))
        with pytest.raises(tf.errors.ResourceExhaustedError):
            sc.nn.conv(x, np.ones((1, 1, 900_000)), [[1]])
        print(sc.nn.conv(x, np.ones((1, 1, 1)), [[1]]).numpy().sum())
    """
    assert run_python(code, TFSC_EMULATED_MEGABYTES="2048").split() == ["899.0"]


@only_emulated
def test_the_host_cannot_touch_device_memory():
    code = """if True:
        import ctypes, sys, _kernels
        backend = _kernels.Backend.cuda(False) if sys.argv[1:] else _kernels.Backend.cpu(1)
        block = _kernels.Bytes(backend, 8)
        address = ctypes.pythonapi.PyCapsule_GetPointer
        address.restype, address.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        ctypes.string_at(address(block.at(0), None), 8)
    """
    statuses = [subprocess.call([sys.executable, "-c", code, *more]) for more in ([], ["cuda"])]
    assert statuses == [0, -signal.SIGSEGV]
