"""What the package says and does about GPUs."""

import warnings

import numpy as np
import pytest
import tensorflow as tf

import tf_sparseconv as sc
from tf_sparseconv import _library, cli
from tf_sparseconv.cli import _device_check


@pytest.mark.parametrize(
    ("cuda", "gpus", "count"), [("", ["GPU:0"], 1), ("", [], 0), ("12.9", ["GPU:0"], 0)]
)
def test_a_gpu_that_the_build_cannot_use_is_mentioned_once(monkeypatch, cuda, gpus, count):
    monkeypatch.setitem(_library.BUILD, "cuda", cuda)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    _library.warn_once_if_gpu_is_unused.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            sc.SparseTensor(features=[[1.0]], coordinates=[[0, 0]])
    assert sum("TFSC_CUDA=ON" in str(each.message) for each in caught) == count


def test_info_compares_each_gpu_with_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr(_device_check, "_usable_gpus", lambda: ["CPU:0"])
    assert cli.main(["info", "--check"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("CPU:0 agrees with the CPU") == 7
    assert "attention in bfloat16 on CPU:0" in printed

    honest = _device_check._attention

    def with_a_wrong_gradient(width, dtype):
        *others, last = honest(width, dtype)
        return [*others, last * (np.nan if (width, dtype) == (128, tf.bfloat16) else 1)]

    monkeypatch.setattr(_device_check, "_attention", with_a_wrong_gradient)
    assert cli.main(["info", "--check"]) == 1
    assert "attention in bfloat16 on CPU:0 is off from the CPU" in capsys.readouterr().err


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="TensorFlow sees no GPU")
@pytest.mark.parametrize(("maker", "user"), [("CPU", "GPU"), ("GPU", "CPU")])
def test_a_manager_made_on_one_device_works_on_another(rng, maker, user):
    dense = rng.normal(size=(2, 9, 9, 3)) * (rng.random((2, 9, 9, 1)) < 0.4)
    kernel, offsets = rng.normal(size=(9, 3, 5)), sc.offsets.cube(3, rank=2)
    with tf.device(maker):
        x = sc.SparseTensor.from_dense(dense)
        wanted = sc.nn.conv(x, kernel, offsets, strides=2)
    with tf.device(user):
        moved = sc.nn.conv(x, kernel, offsets, strides=2)
    assert user in moved.features.device
    np.testing.assert_array_equal(moved.coordinates, wanted.coordinates)
    np.testing.assert_allclose(moved.features, wanted.features, atol=1e-12)
