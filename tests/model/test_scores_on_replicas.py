"""`BoxAP` and the Lovász loss do not follow from each replica's own, but equal one device's."""

import os

import keras
import numpy as np
import pytest
import replicas
import tensorflow as tf
from helpers import WITHOUT_GPUS, assert_close, run_python
from test_box_ap import CLASSES, IOUS, as_dicts, scene

import tf_sparseconv as sc


def compare_box_ap(strategy):
    rng = np.random.default_rng(0)
    batches = [tf.nest.map_structure(tf.constant, as_dicts([scene(rng, n)])) for n in (20, 9)]
    alone = sc.metrics.BoxAP(CLASSES, IOUS)
    for batch in batches:
        alone.update_state(*batch)
    with strategy.scope():
        shared = sc.metrics.BoxAP(CLASSES, IOUS)
    dealt = strategy.experimental_distribute_values_from_function(
        lambda context: batches[context.replica_id_in_sync_group]
    )
    tf.function(lambda: strategy.run(shared.update_state, dealt))()
    assert shared.result()["box_ap"] == alone.result()["box_ap"] > 0


def compare_lovasz(strategy):
    def outcome(batches):
        keras.utils.set_random_seed(0)
        inputs = sc.Input(4, row_lengths=True)
        model = sc.Model(inputs, sc.layers.Conv3D(3, 3)(sc.layers.ToSparse()(inputs)))
        model.compile(keras.optimizers.SGD(1.0), sc.losses.Lovasz())
        return model.fit(batches, verbose=0).history["loss"], model.get_weights()[0]

    rng = np.random.default_rng(0)
    clouds = [(np.argwhere(np.ones((4, 4, 4)))[:n], n) for n in (50, 12)]
    clouds = [(x, rng.random((n, 4), np.float32), rng.integers(-1, 3, n)) for x, n in clouds]
    expected = outcome([sc.data.collate(*zip(*clouds, strict=True), row_lengths=True)])
    with strategy.scope():
        actual = outcome([sc.data.collate([x], [f], [y], row_lengths=True) for x, f, y in clouds])
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, 1e-5)


def compare():
    strategy = replicas.split_the_cpu(2)
    compare_box_ap(strategy)
    compare_lovasz(strategy)


@pytest.mark.slow
def test_replicas_equal_one_device():
    code = "import test_scores_on_replicas as test; test.compare()"
    run_python(code, cwd=os.path.dirname(__file__), **WITHOUT_GPUS)
