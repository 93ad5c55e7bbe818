"""Replicas of unequal size against Keras's own `fit`, on one device and the joined batch."""

import json
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import replicas
import tensorflow as tf
from helpers import WITHOUT_GPUS, assert_close, run_python

import tf_sparseconv as sc


@pytest.fixture(autouse=True)
def _default_floatx():
    yield
    keras.config.set_floatx("float32")


def in_fresh_process(function, path, **environment):
    code = f"""
        import faulthandler, pathlib, pickle, sys, replicas
        faulthandler.dump_traceback_later(300, exit=True)  # replicas out of step wait for ever
        pathlib.Path(sys.argv[1]).write_bytes(pickle.dumps(replicas.{function}()))
    """
    run_python(code, path, **environment, **WITHOUT_GPUS)  # these replicas are CPUs
    return pickle.loads(path.read_bytes())


def assert_all_close(actual, expected):
    for ours, wanted in zip(actual, expected, strict=True):
        assert_close(np.array(ours), np.array(wanted))


@pytest.fixture(scope="module")
def mirrored(tmp_path_factory):
    return in_fresh_process("run_on_logical_devices", tmp_path_factory.mktemp("run") / "results")


@pytest.mark.parametrize("reduction", replicas.REDUCTIONS)
def test_mirrored_training_equals_the_joined_batch(mirrored, reduction):
    assert_all_close(mirrored[reduction], replicas.on_one_device(2, reduction=reduction))


def test_two_workers_equal_the_joined_batch(tmp_path):
    with socket.socket() as first, socket.socket() as second:
        for each in (first, second):
            each.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}

    def worker(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        path = tmp_path / str(index)
        return in_fresh_process("run_as_worker", path, TF_CONFIG=config, no_grpc_proxy="127.0.0.1")

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(worker, range(2)))
    expected = replicas.on_one_device(2)
    for result in results:
        assert_all_close(result, expected)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-4), ("mixed_float16", 4e-3)]
)
def test_synchronized_normalization_and_two_derivatives(mirrored, dtype, tolerance):
    """In float32, a mean of 1000 is itself rounded by 3e-5."""
    rows = tf.constant(np.concatenate(replicas.normalization_cases()[dtype]), tf.float64)
    stock = keras.layers.BatchNormalization(epsilon=replicas.EPSILON, dtype="float64")
    wanted = replicas.normalized_with_two_derivatives(stock, rows)
    for actual, expected in zip(mirrored[dtype], wanted, strict=True):
        assert_close(actual, expected, tolerance)


def test_without_synchronizing_each_replica_has_its_own_statistics(mirrored):
    parts = replicas.normalization_cases()["float64"]
    expected = [(part - part.mean(0)) / np.sqrt(part.var(0) + replicas.EPSILON) for part in parts]
    assert_close(mirrored["apart"][0], np.concatenate(expected))


def test_without_a_strategy_it_is_plain_fit():
    batches = replicas.as_dataset(replicas.make_batches([30, 50]))
    ours = replicas.outcome(
        replicas.make_model(), sc.distribute.fit, sc.distribute.evaluate, lambda _: batches
    )
    plain = keras.Model.fit, keras.Model.evaluate
    assert_all_close(ours, replicas.outcome(replicas.make_model(), *plain, batches, shuffle=False))


def test_what_cannot_be_dealt_is_refused():
    model, batches = replicas.make_model(), replicas.make_batches([30])
    with pytest.raises(TypeError, match="batches: expected a tf.data.Dataset"):
        sc.distribute.fit(model, batches)
    with pytest.raises(ValueError, match="class_weight: does not apply"):
        sc.distribute.fit(model, replicas.as_dataset(batches), class_weight={0: 2})
    with pytest.raises(ValueError, match="compile it first"):
        sc.distribute.evaluate(keras.Model(model.input, model.output), replicas.as_dataset(batches))
