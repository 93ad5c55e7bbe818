"""What `sc.Model` saves on a GPU, in things that the emulated one can count."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from emulation import counting
from helpers import EMULATED, assert_close, executed_nodes, random_voxels

import tf_sparseconv as sc

pytestmark = pytest.mark.skipif(not EMULATED, reason="only the emulated GPU counts")

CLASSES = 20
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)


def labelled(rng):
    voxels = random_voxels(rng, 1500, side=16) + np.int32([0, 8, 8, 8])
    batch = {"features": rng.random((len(voxels), 4), np.float32), "coordinates": voxels}
    return batch, rng.integers(0, CLASSES, len(voxels))


def counts_of(run):
    run()  # traces, and brings constants to the device
    with counting(sc.serving.op_library()) as counts:
        run()
    return counts


def stack(base, depth):
    keras.utils.set_random_seed(0)
    inputs = sc.Input(4)
    x = sc.layers.ToSparse()(inputs)
    for _ in range(depth):
        x = sc.layers.Conv3D(CLASSES, 1)(x)
    return base(inputs, x)


def test_adam_takes_one_op_for_each_variable(rng):
    batch, ops, weights = labelled(rng), {}, {}
    for base in (keras.Model, sc.Model):
        for depth in (1, 6):
            model = stack(base, depth)
            model.compile("adam", LOSS)
            ops[base, depth] = counts_of(lambda m=model: m.train_on_batch(*batch)).stock_ops
        weights[base] = np.concatenate([each.ravel() for each in model.get_weights()])
    ours, kerass = ((ops[base, 6] - ops[base, 1]) / 10 for base in (sc.Model, keras.Model))
    assert ours <= 3 < 15 < kerass  # the variable is also read, and its gradient reshaped
    assert_close(weights[sc.Model], weights[keras.Model], 1e-5)


def test_adam_needs_no_kernel_that_tensorflow_compiles_at_run_time(rng):
    model = stack(sc.Model, 1)
    model.compile("adam", LOSS)
    step, batch = tf.function(model.train_step), labelled(rng)
    step(batch)  # makes the variables
    _, nodes = executed_nodes(step, batch)
    devices = {node.op: node.device[-5:] for node in nodes}
    assert [devices[op] for op in ("Pow", "Sqrt", "ResourceApplyAdam")] == [
        "CPU:0",
        "CPU:0",
        "GPU:0",
    ]


@pytest.mark.parametrize(
    "make", [lambda: "accuracy", lambda: keras.metrics.MeanIoU(CLASSES, sparse_y_pred=False)]
)
def test_metrics_leave_the_logits_on_the_device(rng, make):
    (batch, labels), copied, logs = labelled(rng), [], []
    for base in (keras.Model, sc.Model):
        model = stack(base, 1)
        model.compile(loss=LOSS, metrics=[make()])
        copied.append(counts_of(lambda m=model: m.test_on_batch(batch, labels)).bytes_to_host)
        logs.append(model.test_on_batch(batch, labels))
    assert copied[1] < 4 * len(labels) < 4 * CLASSES * len(labels) <= copied[0]
    assert_close(*logs, 1e-6)


def test_our_layers_leave_the_coordinates_on_the_device(rng):
    batch, _ = labelled(rng)
    batch["row_lengths"] = np.int32(np.bincount(batch["coordinates"][:, 0]))
    inputs = sc.Input(4, row_lengths=True)
    x = sc.layers.WithTensorStride(2)(sc.layers.ToSparse()(inputs))
    second = sc.models.SECOND(4, (32, 32, 32), width=1 / 8)
    model = sc.Model(inputs, second(sc.layers.WithTensorStride(1)(x)))
    for run in (model, tf.function(model)):
        assert counts_of(lambda run=run: run(batch)).bytes_to_host < len(batch["features"])


def test_layers_made_in_build_train_without_xla(rng):
    class Late:
        def build(self, shapes):
            self.entry, self.conv = sc.layers.ToSparse(), sc.layers.Conv3D(CLASSES, 1)

        def call(self, batch):
            return self.conv(self.entry(batch))

    ours, plain = (type("Late", (Late, base), {})() for base in (sc.Model, keras.Model))
    for model in (ours, plain):
        model.compile("sgd", LOSS)
    batch = labelled(rng)
    assert ours.train_on_batch(*batch) > ours.test_on_batch(*batch)
    with pytest.raises(ValueError, match="jit_compile=False"):
        plain.train_on_batch(*batch)
