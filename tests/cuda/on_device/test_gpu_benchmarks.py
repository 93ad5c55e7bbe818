"""The benchmarks of `make gpu-check`, under emulation."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import DATA, EMULATED, ROOT, assert_close, needs_data, random_voxels

import tf_sparseconv as sc

if not EMULATED:
    pytest.skip("it needs the emulated GPU", allow_module_level=True)

import _kernels

from benchmarks.gpu import common, unet, waste


def test_the_timed_network_is_minkunet18():
    # In this cloud no ReLU's input is so near zero that rounding decides whether it has a gradient.
    rng = np.random.default_rng(2)
    inputs = common.seeded_inputs(random_voxels(rng, 300, side=64))
    batch = {"features": inputs.normal("x", inputs.rows, 4), "coordinates": inputs.coordinates}
    with tf.device("CPU"):
        model = sc.models.MinkUNet(4, 20, width=0.25)
        filters = {
            w.path.removesuffix("/kernel").removesuffix("/conv").replace("/", "_"): w
            for w in model.weights
            if w.name == "kernel"
        }
        for name, weight in filters.items():
            weight.assign(inputs.kernel(name, *weight.shape))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.SGD(unet.LEARNING_RATE), loss)
        before = {name: weight.numpy() for name, weight in filters.items()}
        model.train_on_batch(batch, inputs.labels())
        logits = model.predict_on_batch(batch)

    net = unet.UNet(_kernels.Backend.cuda(False), inputs, "float32", width=0.25)
    net.train()
    assert_close(net.fetch(net.infer()), logits, 1e-5)
    steps = [
        np.concatenate([(after(name) - before[name]).ravel() for name in filters])
        for after in (net.weights.read, lambda name: filters[name].numpy())
    ]
    assert_close(*steps, 1e-3)


@needs_data
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_tiles_execute_at_most_1_75_times_the_useful_work(dtype):
    points = np.fromfile(DATA / "scans" / common.SCAN, np.float32).reshape(-1, 4)[:, :3]
    executed, useful = sum(waste.count(common.rotated_batch(points, 1), dtype).values())
    assert useful < executed <= 1.75 * useful


def test_gpu_check_rehearses_without_its_inputs(tmp_path):
    command = [sys.executable, ROOT / "tests/cuda/gpu_check.py", "--rehearse", "--inputs", tmp_path]
    steps = ["--steps", "waste", "network", "layer", "memcheck"]
    done = subprocess.run(
        [*command, *steps, "--report", tmp_path / "report.md"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "report.md").read_text()
    assert report.count("ours agrees with the CPU") == 2
    for part in (
        "a generated cloud",
        "the stem",
        "ConvolveTiles 32",
        "forward + backward, 16",
    ):
        assert part in report
