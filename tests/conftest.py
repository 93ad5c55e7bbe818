import os

import keras
import numpy as np
import pytest
import tensorflow as tf

# On a GPU: strict float32, and memory left over, here and in the processes that tests start.
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"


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
