import os

import keras
import numpy as np
import pytest
import tensorflow as tf

# On a GPU: strict float32, and memory left over, here and in the processes that tests start.
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"

# `make test` must end within ten minutes on two cores, so these go to `make test-slow`. Each is the
# start of a test's id. A single test can also be marked with `@pytest.mark.slow`.
SLOW = (
    # They compile the C++ or CUDA code again, or take it apart.
    "tests/native/",
    "tests/cuda/test_",
    "tests/project/test_packaging.py::test_the_sdist",
    # They link a C program to TensorFlow, which takes half a minute.
    "tests/project/test_docs.py::test_page[deployment]",
    "tests/serving/test_serving.py::test_a_c_program",
    # They start several TensorFlow processes each.
    "tests/nn/test_instruction_sets.py",
    "tests/cli/test_cli_training.py::test_two_gpus",
    "tests/cli/test_cli_training.py::test_a_killed_run",
    "tests/distribute/",
    "tests/scans/test_scan_surveys.py::test_two_workers",
    "tests/serving/test_portable.py",
    # They train a classifier several times.
    "tests/project/test_docs.py::test_page[command]",
    "tests/project/test_docs.py::test_page[tutorial]",
    # They build, save and export dozens of models.
    "tests/model/test_sweep_",
)


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses by the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def on_cpu():
    """For tests that look at addresses: reading a GPU's tensor copies it."""
    with tf.device("CPU"):
        yield


@pytest.fixture(autouse=True)
def _default_keras_state():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")
