"""`sc.Model` on two replicas, against one device and the joined batches."""

import keras
import numpy as np
import pytest
import replicas
from helpers import WITHOUT_GPUS, assert_close, run_python

import tf_sparseconv as sc


class Net(sc.Model):
    def __init__(self):
        super().__init__()
        self.conv = sc.layers.Conv3D(4, 3, use_bias=False)
        self.norm, self.head = sc.layers.BatchNormalization(), keras.layers.Dense(3)

    def call(self, batch):
        return self.head(self.norm(self.conv(sc.SparseTensor(**batch))))


def trained(batches):
    keras.utils.set_random_seed(0)
    model = Net()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.AdamW(0.01, 0.5, epsilon=0.01), loss, metrics=["accuracy"])
    return model, lambda: model.fit(batches, validation_data=batches, verbose=0).history


def compare():
    strategy, batches = replicas.split_the_cpu(2), replicas.make_batches([90, 15, 0, 60, 40])
    joined = replicas.joined(batches, 2)
    with strategy.scope():
        model, fit = trained(batches)
    single, fit_single = trained(joined)
    logs, expected = fit(), fit_single()
    for name in expected:
        assert_close(logs[name], expected[name], 1e-5)
    for ours, wanted in zip(model.weights, single.weights, strict=True):
        for copy in strategy.experimental_local_results(ours.value):
            assert_close(copy, wanted, 1e-4)

    single.set_weights(model.get_weights())
    assert_close(model.evaluate(batches, verbose=0), single.evaluate(joined, verbose=0), 1e-5)
    outputs = [single(x) for x, _, _ in batches]
    assert_close(model.predict(iter(batches), verbose=0), np.concatenate(outputs), 1e-5)
    assert_close(model.predict(batches[0][0], verbose=0), outputs[0], 1e-5)
    assert_close(model.predict_on_batch(batches[0][0]), outputs[0], 1e-5)
    dataset = replicas.as_dataset(batches)
    assert_close(
        sc.distribute.evaluate(model, dataset, verbose=0), model.evaluate(dataset, verbose=0), 0
    )

    class Plain(keras.Model):
        def call(self, batch):
            return sc.SparseTensor(**batch).features

    with strategy.scope():
        plain = Plain()
    with pytest.raises(ValueError, match="a strategy splits each batch by rows"):
        plain.predict(dataset, verbose=0)


def test_each_replica_gets_whole_batches():
    run_python(f"import runpy; runpy.run_path({__file__!r})['compare']()", **WITHOUT_GPUS)
