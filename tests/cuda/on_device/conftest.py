"""These tests need TensorFlow to see a GPU, real or emulated. `make test-emulated` runs them."""

import sys
from pathlib import Path

import pytest
import tensorflow as tf

sys.path.append(str(Path(__file__).parents[1]))


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    if not tf.config.list_physical_devices("GPU"):
        pytest.skip("TensorFlow sees no GPU; `make test-emulated` runs this on an emulated one")
