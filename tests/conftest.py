import gc
import os

import keras
import numpy as np
import pytest
import tensorflow as tf

# Tracing makes millions of small objects, and by default Python often looks for cycles among them.
gc.set_threshold(200_000, 20, 50)
gc.freeze()

# On a GPU: strict float32, and memory left over, here and in the processes that tests start.
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"

# These go to `make test-native`. They compile the C++ or CUDA code again, or take it apart.
NATIVE = ("tests/native/", "tests/cuda/test_")

# `make test` must end within ten minutes on two cores, so these go to `make test-slow`. Each is the
# start of a test's id. A single test can also be marked with `@pytest.mark.slow`.
SLOW = (
    # It compiles the C++ code again.
    "tests/project/test_packaging.py::test_the_sdist",
    # It links a C program to TensorFlow, which takes half a minute.
    "tests/serving/test_serving.py::test_a_c_program",
    # They start TensorFlow processes of their own.
    "tests/cli/test_cli.py::test_as_a_program",
    "tests/cli/test_cli.py::test_demo_needs_no_extra",
    "tests/cli/test_cli_training.py::test_two_gpus",
    "tests/cli/test_cli_training.py::test_a_killed_run",
    "tests/distribute/",
    "tests/layers/test_layers.py::test_saved_models_open_in_a_fresh_process",
    "tests/model/test_keras.py::test_a_strategy_does_not_split_clouds",
    "tests/model/test_replicas.py",
    "tests/models/test_model_threads.py",
    "tests/nn/test_instruction_sets.py",
    "tests/nn/test_user_faults.py::test_the_same_bits_on_every_run",
    "tests/primitives/test_hardening.py",
    "tests/primitives/test_switches.py",
    "tests/scans/test_scan_surveys.py::test_two_workers",
    "tests/serving/test_portable.py",
    # They train or export whole models.
    "tests/cli/test_cli.py::test_export_gives_the_codes",
    "tests/layers/test_int8.py::test_it_exports",
    "tests/project/test_docs.py::test_page",
    "tests/project/test_examples.py::test_an_example_learns",
    "tests/scans/test_scan_training.py::test_fine_tuning_on_new_classes",
    # They build, save and export dozens of models.
    "tests/model/test_sweep_",
)


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses by the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(NATIVE):
            item.add_marker(pytest.mark.native)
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
