"""A sweep of optimizers, penalties and precisions, on two unequal replicas against one device."""

import pickle

import keras
import numpy as np
import pytest
import replicas
import tensorflow as tf
from helpers import WITHOUT_GPUS, run_python

import tf_sparseconv as sc

OPTIMIZERS = keras.optimizers
SIZES = [10, 100, 60, 0, 30, 8, 20]


class OwnStep(sc.Model):
    def train_step(self, data):
        x, y, weights = data
        with tf.GradientTape() as tape:
            loss = self.compute_loss(x, y, self(x, training=True), weights)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"last_loss": loss * self.distribute_strategy.num_replicas_in_sync}


class WithAddedLoss(keras.layers.Layer):
    """Takes the place of the normalisation, at which the replicas would wait for each other."""

    def build(self, shape):
        self.factor = self.add_weight(shape=(), initializer="ones")

    def call(self, x):
        self.add_loss(self.factor**2)
        return x * self.factor


def accumulating():
    return OPTIMIZERS.Adam(0.05, epsilon=0.01, gradient_accumulation_steps=2, clipnorm=0.1)


CASES = {
    "global norm": {"optimizer": lambda: OPTIMIZERS.SGD(0.5, global_clipnorm=0.1)},
    "value, decay and average": {
        "optimizer": lambda: OPTIMIZERS.Nadam(
            0.05, clipvalue=0.02, weight_decay=0.5, use_ema=True, ema_overwrite_frequency=2
        )
    },
    "accumulation": {"optimizer": accumulating},
    "penalties": {"activity_regularizer": "l2", "kernel_regularizer": "l1"},
    "an added loss": {"first": WithAddedLoss},
    "dice": {"loss": keras.losses.Dice(), "filters": 1, "activation": "sigmoid"},
    "dice by class": {"loss": keras.losses.Dice(axis=0), "filters": 1, "activation": "sigmoid"},
    "float16": {
        "policy": "mixed_float16",
        "optimizer": lambda: OPTIMIZERS.LossScaleOptimizer(accumulating(), 128.0),
    },
    "bfloat16": {"policy": "mixed_bfloat16", "activity_regularizer": "l2"},
    "a plain model": {"base": keras.Model, "optimizer": accumulating, "activity_regularizer": "l2"},
    "a step of one's own": {"base": OwnStep, "optimizer": accumulating},
}
# A replica rounds its own rows' gradients, so half types differ by some of their epsilon.
TOLERANCES = {"float16": 1e-2, "bfloat16": 4e-2}


def compiled(
    base=sc.Model,
    optimizer=lambda: OPTIMIZERS.SGD(0.01),
    loss=None,
    policy="float32",
    first=sc.layers.BatchNormalization,
    **head,
):
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(policy)
    inputs = sc.Input(4)
    x = first()(sc.layers.ToSparse()(inputs))
    model = base(inputs, sc.layers.Conv3D(**{"filters": 3, "kernel_size": 3, **head})(x))
    model.compile(optimizer(), loss or replicas.CROSS_ENTROPY(from_logits=True, ignore_class=-1))
    return model


def changes(strategy, batches, case):
    """How far each replica's trainable weights have moved, and the loss that was logged."""
    with strategy.scope():
        model = compiled(**case)
    if "loss" in case:
        batches = [(x, np.minimum(labels, 1)) for x, labels, _ in batches]
    before = [each.numpy() for each in model.trainable_weights]
    dataset = replicas.as_dataset(batches)
    on_one = strategy.num_replicas_in_sync == 1
    if isinstance(model, sc.Model) or on_one:
        logs = model.fit(dataset, shuffle=False, verbose=0).history
    else:
        logs = sc.distribute.fit(model, dataset, verbose=0).history
    copies = [strategy.experimental_local_results(each.value) for each in model.trainable_weights]
    moved = [
        np.concatenate([np.ravel(new - old) for new, old in zip(each, before, strict=True)])
        for each in zip(*copies, strict=True)
    ]
    return moved, list(logs.values())


def sweep():
    two, one = replicas.split_the_cpu(2), tf.distribute.get_strategy()
    batches = replicas.make_batches(SIZES)
    joined = replicas.joined(batches, 2)
    return {
        name: (changes(two, batches, case), changes(one, joined, case))
        for name, case in CASES.items()
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "results"
    code = f"""
        import faulthandler, pathlib, pickle, runpy, sys
        faulthandler.dump_traceback_later(300, exit=True)  # replicas out of step wait for ever
        pathlib.Path(sys.argv[1]).write_bytes(pickle.dumps(runpy.run_path({__file__!r})["sweep"]()))
    """
    run_python(code, path, **WITHOUT_GPUS)
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("name", CASES)
def test_two_replicas_take_one_devices_steps(results, name):
    ((first, second), loss), ((expected,), expected_loss) = results[name]
    tolerance = TOLERANCES.get(name, 1e-4)
    np.testing.assert_array_equal(first, second)
    assert np.linalg.norm(first - expected) < tolerance * np.linalg.norm(expected)
    np.testing.assert_allclose(loss, expected_loss, rtol=tolerance)
