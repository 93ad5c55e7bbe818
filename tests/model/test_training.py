"""The losses, metrics and optimizers of `sc.Model`, against Keras's own on plain arrays."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
import zoo
from helpers import assert_close

import tf_sparseconv as sc
from tf_sparseconv._keras import hook

M, OPTIMIZERS = keras.metrics, keras.optimizers


def linear(outputs, activation=None, pooled=False):
    inputs = sc.Input(4)
    x = sc.layers.ToSparse()(inputs)
    x = sc.layers.GlobalSumPooling()(x) if pooled else x
    return sc.Model(inputs, keras.layers.Dense(outputs, activation)(x))


CLASSIFIERS = {
    "classes": (
        *(3, "softmax", keras.losses.SparseCategoricalCrossentropy),
        lambda: [
            M.SparseCategoricalAccuracy(),
            M.SparseTopKCategoricalAccuracy(2),
            M.SparseCategoricalCrossentropy(),
            M.MeanIoU(3, sparse_y_pred=False, dtype="float32"),
        ],
    ),
    "binary": (
        *(1, "sigmoid", keras.losses.BinaryCrossentropy),
        lambda: [
            M.BinaryAccuracy(),
            M.BinaryCrossentropy(),
            M.Precision(),
            M.AUC(),
            M.BinaryIoU(dtype="float32"),
        ],
    ),
}


@pytest.mark.parametrize("form", ["array", "weighted", "sparse"])
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_mixed_voxels_are_left_out_and_sparse_labels_matched(rng, kind, form):
    outputs, activation, loss, metrics = CLASSIFIERS[kind]
    model, batch = linear(outputs, activation), zoo.voxel_batch(rng, count=90)
    labels = rng.integers(-1, max(outputs, 2), len(batch["features"]))
    weights = np.ones(len(labels)) if form == "array" else rng.random(len(labels))
    known = labels >= 0
    plain = labels[known, np.newaxis], model(batch).numpy()[known], np.float32(weights[known])
    expected = [each(*plain) for each in (loss(), *metrics())]

    if form == "sparse":
        order = rng.permutation(len(labels))
        labels = sc.SparseTensor(np.float32(labels[order, np.newaxis]), batch["coordinates"][order])
        weights = weights[order]
    model.compile(loss=loss(), weighted_metrics=metrics())
    weights = None if form == "array" else weights
    assert_close(model.evaluate(batch, labels, sample_weight=weights, verbose=0), expected, 1e-5)


def test_the_float_minus_one_is_a_value_like_any_other_to_a_regression(rng):
    model, batch = linear(1), zoo.voxel_batch(rng)
    model.compile(loss="mse", metrics=["mae"])
    errors = model(batch).numpy() + 1
    logs = model.evaluate(batch, np.full(len(errors), -1.0), verbose=0)
    assert_close(logs, [np.mean(errors**2), np.mean(abs(errors))], 1e-5)


def test_one_hot_accuracy_and_a_loss_that_ignores_another_class(rng):
    model, batch = linear(3), zoo.voxel_batch(rng)
    labels, scores = rng.integers(0, 3, len(batch["features"])), model(batch).numpy()
    model.compile(loss="mse", metrics=["accuracy"])
    accuracy = model.evaluate(batch, np.eye(3)[labels], verbose=0)[1]
    assert_close(accuracy, np.mean(scores.argmax(1) == labels), 1e-6)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=2)
    model.compile(loss=loss, metrics=[])
    expected = loss(labels[labels == 1], scores[labels == 1])
    assert_close(model.evaluate(batch, np.where(labels, labels, -1), verbose=0), expected, 1e-5)


def test_class_weights_with_mixed_voxels(rng):
    model, batch = linear(3, "softmax"), zoo.voxel_batch(rng, count=90)
    labels, weights = (
        rng.integers(-1, 3, len(batch["features"])),
        rng.random(len(batch["features"])),
    )
    terms = -np.log(model(batch).numpy()[np.arange(len(labels)), labels]) * weights
    expected = np.mean((terms * np.array([5, 1, 0.5])[labels])[labels >= 0])
    model.compile("sgd", "sparse_categorical_crossentropy")
    logs = model.fit([(batch, labels, weights)], class_weight={0: 5, 2: 0.5}, verbose=0).history
    assert_close(logs["loss"][0], expected, 1e-5)


def test_with_a_label_for_each_cloud_the_log_is_the_mean_over_clouds(rng):
    model = linear(1, pooled=True)
    batches = [(zoo.voxel_batch(rng, count=count), rng.random((2, 1))) for count in (9, 200)]
    model.compile(loss="mse")
    expected = np.mean([(model(x) - y) ** 2 for x, y in batches])
    assert_close(model.evaluate(batches, verbose=0), expected, 1e-5)


def test_an_empty_batch_counts_for_nothing(rng):
    model, batch = linear(2, "softmax"), zoo.voxel_batch(rng)
    whole = batch, rng.integers(0, 2, len(batch["features"]))
    empty = tf.nest.map_structure(lambda each: each[:0], whole)
    model.compile(loss="sparse_categorical_crossentropy", metrics=["accuracy"])
    assert_close(model.evaluate([empty, whole], verbose=0), model.evaluate(*whole, verbose=0), 1e-6)


def test_a_loss_of_ones_own_gets_labels_on_other_voxels(rng):
    def missed(truth, scores):
        return tf.cast(truth.manager.find(scores.C, 1) < 0, scores.dtype) + 0 * scores.F[:, 0]

    model, batch = linear(1), zoo.voxel_batch(rng)
    truth = sc.SparseTensor(np.ones((5, 1), np.float32), batch["coordinates"][:5])
    model.compile(loss=lambda truth, scores: tf.reduce_mean(missed(truth, scores)))
    assert_close(model.evaluate(batch, truth, verbose=0), 1 - 5 / len(batch["features"]), 1e-6)


def with_exclusion():
    optimizer = OPTIMIZERS.AdamW(OPTIMIZERS.schedules.CosineDecay(0.05, 4), weight_decay=2.0)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


class Embedded(keras.layers.Layer):
    """Has a sparse gradient and a float64 weight, which the fused kernels leave to Keras."""

    def build(self, shape):
        self.table = self.add_weight(shape=(3, 2))
        self.scale = self.add_weight(shape=(2,), dtype="float64", autocast=False)

    def call(self, rows):
        return rows + tf.gather(self.table.value, [1]) * tf.cast(self.scale, rows.dtype)


@pytest.mark.parametrize(
    ("make", "fused_op"),
    [
        (lambda: OPTIMIZERS.Adam(0.05, 0.8, 0.9, 1e-3), "ResourceApplyAdam"),
        (lambda: OPTIMIZERS.Adam(0.05, keras.Variable(0.8, trainable=False)), "ResourceApplyAdam"),
        (with_exclusion, "ResourceApplyAdam"),
        (lambda: OPTIMIZERS.Adam(0.05, amsgrad=True, clipnorm=0.1), "ResourceApplyAdamWithAmsgrad"),
        (lambda: OPTIMIZERS.Adam(0.05, gradient_accumulation_steps=2), "ResourceApplyAdam"),
        (lambda: OPTIMIZERS.LossScaleOptimizer(OPTIMIZERS.Adam(0.05)), "ResourceApplyAdam"),
        (lambda: OPTIMIZERS.SGD(0.05, weight_decay=1.0), "ResourceApplyGradientDescent"),
        (lambda: OPTIMIZERS.SGD(0.05, 0.9, True, use_ema=True), "ResourceApplyKerasMomentum"),
        (lambda: OPTIMIZERS.RMSprop(0.05), None),
    ],
)
def test_the_fused_update_is_kerass(rng, make, fused_op):
    rows, targets, models = rng.random((9, 4), np.float32), rng.random((9, 2), np.float32), []
    for base in (keras.Model, sc.Model):
        keras.utils.set_random_seed(0)
        inputs = keras.Input((4,))
        models.append(base(inputs, Embedded()(keras.layers.Dense(2)(inputs))))
        models[-1].compile(make(), "mse", jit_compile=False)
        models[-1].fit(rows, targets, epochs=4, shuffle=False, verbose=0)
    for wanted, ours in zip(*(each.weights for each in models), strict=True):
        assert_close(ours, wanted, 2e-5)
    graph = tf.function(models[1].train_step).get_concrete_function((rows, targets)).graph
    graph = graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    assert {node.op for node in nodes if "ResourceApply" in node.op} == {fused_op} - {None}


def test_the_users_optimizer_stays_as_it_is_and_a_step_of_ones_own_is_fused(rng):
    class Stepped(sc.Model):
        def call(self, rows):
            return rows * self.factor

        def train_step(self, data):
            self.optimizer.apply([tf.ones([])], [self.factor])
            graph = tf.compat.v1.get_default_graph()
            assert "ResourceApplyAdam" in {op.type for op in graph.get_operations()}
            return {}

    model, optimizer = Stepped(), OPTIMIZERS.Adam(0.25)
    model.factor = model.add_weight(shape=(), initializer="ones")
    model.compile(optimizer, "mse")
    model.train_on_batch(np.ones((1, 1)))
    assert_close(model.factor, 0.75, 1e-5)
    assert model.optimizer is optimizer and type(optimizer) is OPTIMIZERS.Adam
    assert optimizer.iterations == 1 and not any(map(inspect.isroutine, vars(optimizer).values()))


class Counting(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.steps = []

    def on_epoch_begin(self, epoch, logs=None):
        self.steps.append(0)

    def on_train_batch_end(self, batch, logs=None):
        self.steps[-1] += 1
        if (len(self.steps), self.steps[-1]) == (4, 2):
            self.model.stop_training = True


@pytest.mark.parametrize("way", ["fit", "in a list", "two at a time", "sc.distribute.fit"])
def test_each_epoch_reads_its_data_to_the_end_until_a_callback_stops(rng, way):
    batch = zoo.voxel_batch(rng, count=9)
    lengths = iter([1, 5, 3, 2, 9])  # the callback stops in the last step of the fourth epoch
    epochs = tf.data.Dataset.from_generator(
        lambda: range(next(lengths)), output_signature=tf.TensorSpec([], tf.int32)
    )
    model, counting = linear(4), Counting()
    model = keras.Model(model.input, model.output) if way == "sc.distribute.fit" else model
    model.compile("sgd", "mse", steps_per_execution=1 + (way == "two at a time"), jit_compile=False)
    callbacks = [counting]
    if way == "in a list":
        callbacks = keras.callbacks.CallbackList(callbacks, add_history=True, model=model)
    fit = sc.distribute.fit if way == "sc.distribute.fit" else sc.Model.fit
    batches = epochs.map(lambda _: (batch, batch["features"]))
    count = 3 if way == "two at a time" else 5
    history = fit(model, batches, epochs=count, callbacks=callbacks, verbose=0).history
    assert counting.steps == ([1, 3, 2] if count == 3 else [1, 5, 3, 2])
    assert len(history["loss"]) == len(counting.steps)
    assert model.optimizer.iterations == (9 if count == 3 else 11)


@pytest.mark.filterwarnings("ignore:Your input ran out")
@pytest.mark.parametrize("eagerly", [False, True])
def test_a_plain_model_reads_each_epoch_to_the_end_too(rng, eagerly):
    batch, lengths = zoo.voxel_batch(rng, count=9), iter([1, 5, 3] * 2)
    epochs = tf.data.Dataset.from_generator(
        lambda: range(next(lengths)), output_signature=tf.TensorSpec([], tf.int32)
    )
    model = linear(4)
    model = keras.Model(model.input, model.output)
    model.compile("sgd", "mse", jit_compile=False, run_eagerly=eagerly)
    batches = epochs.map(lambda _: (batch, batch["features"]))
    model.train_on_batch(batch, batch["features"])  # builds it, so that `fit` reads no extra epoch
    steps = []
    counter = keras.callbacks.LambdaCallback(on_train_batch_end=lambda i, logs: steps.append(i))
    for _ in range(2):  # the second `fit` traces nothing
        model.fit(batches, epochs=3, shuffle=False, verbose=0, callbacks=[counter])
    assert steps == [*range(1), *range(5), *range(3)] * 2


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_it_needs_no_guard(rng, monkeypatch):
    monkeypatch.setattr(hook, "_guard", hook.Guard())
    model, batch = linear(16, "softmax"), zoo.voxel_batch(rng, count=90)
    labels, order = (f(len(batch["features"])) for f in (np.arange, rng.permutation))
    expected = keras.losses.SparseCategoricalCrossentropy()(labels % 16, model(batch).numpy())
    moved = sc.SparseTensor(np.float32(labels[order, None] % 16), batch["coordinates"][order])
    model.compile("sgd", "sparse_categorical_crossentropy")
    assert_close(model.fit(batch, moved, verbose=0).history["loss"][0], expected, 1e-5)
    model = sc.Model(model.input, sc.layers.Conv3D(16, 1)(model.output))
    model.quantize("int8")
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"conv3d\w*: a quantized convolution cannot be trained"):
        model.fit(batch, np.zeros((len(labels), 16)), verbose=0)


class Penalised(sc.Model):
    """Its loss is the batch's sum, so it needs no labels."""

    def call(self, inputs):
        return inputs["features"]

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return tf.reduce_sum(y_pred)


@pytest.mark.filterwarnings("ignore:The model has no trainable weights")
@pytest.mark.parametrize("count", [2, 3, 4])
def test_validation_reads_every_batch_of_a_list_without_labels(count):
    batches = [{"features": np.float32([[i]])} for i in range(count)]
    model = Penalised()
    model.compile("sgd", run_eagerly=True)
    logs = model.fit(batches, validation_data=batches, verbose=0).history
    assert logs["val_loss"] == [(count - 1) / 2]
