"""Rows with the label -1 change no loss or metric. The reference is Keras's, without those rows."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import zoo
from helpers import BAD_INPUT, assert_close

import tf_sparseconv as sc

LOSSES, METRICS = keras.losses, keras.metrics
CLASSES = np.array([[1], [-1], [0], [1], [-1], [0]])
SCORES = np.float32([[0.9], [0.8], [0.2], [0.4], [0.1], [0.3]])
KNOWN = CLASSES[:, 0] >= 0


class Passing(sc.Model):
    def call(self, scores):
        return scores


def logs_of(batches, **objectives):
    model = Passing()
    model.compile(**objectives)
    return model.evaluate(batches, verbose=0, return_dict=True)


def mean_gap(y_true, y_pred):
    return tf.reduce_mean(tf.abs(tf.cast(y_true, y_pred.dtype) - y_pred))


class OwnPrecision(METRICS.Precision):
    pass


@pytest.mark.parametrize(
    ("loss", "metric", "dtype"),
    [
        (LOSSES.Dice(), lambda: METRICS.F1Score(threshold=0.5), np.int32),
        (LOSSES.Tversky(0.3), lambda: METRICS.FBetaScore(beta=2.0, threshold=0.5), np.float32),
        (LOSSES.MeanSquaredError(), METRICS.RootMeanSquaredError, np.int64),
        (LOSSES.KLDivergence(), OwnPrecision, np.int8),
        (mean_gap, lambda: METRICS.MeanMetricWrapper(mean_gap, "gap"), np.int32),
    ],
)
def test_any_loss_and_metric(loss, metric, dtype):
    kept = np.float32(CLASSES[KNOWN]), SCORES[KNOWN]
    expected = [loss(*map(tf.constant, kept)), metric()(*map(tf.constant, kept))]
    batches = [(SCORES, dtype(CLASSES)), (SCORES[~KNOWN], dtype(CLASSES[~KNOWN]))]
    logs = logs_of(batches, loss=loss, metrics=[metric()])
    logs = [logs.pop("loss"), *logs.values()]
    assert_close(np.hstack(logs), np.hstack(expected), 1e-6)


@pytest.mark.parametrize(
    "objectives", [{"loss": "hinge"}, {"loss": "mse", "metrics": [METRICS.SquaredHinge()]}]
)
def test_a_hinge_refuses_the_integer(objectives):
    with pytest.raises(BAD_INPUT, match="a hinge loss takes -1 for a class. Give .* as floats"):
        logs_of([(SCORES, CLASSES)], **objectives)


def test_a_hinge_takes_the_float_for_a_class():
    signs = np.where(CLASSES > 0, 1.0, -1.0)
    expected = np.mean(np.maximum(1 - signs * SCORES, 0))
    assert_close(logs_of([(SCORES, signs)], loss="hinge")["loss"], expected, 1e-6)


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "mean_with_sample_weight"])
def test_the_log_is_the_mean_over_labels(rng, reduction):
    scores, weights = np.float32(rng.normal(size=(14, 3))), np.float32(rng.random(14))
    labels = np.array([0, 1, *[-1] * 9, 2, 2, 0])
    loss = LOSSES.SparseCategoricalCrossentropy(True, ignore_class=2, reduction=reduction)
    batches = [(scores[a:b], labels[a:b], weights[a:b]) for a, b in ((0, 1), (1, 11), (11, 14))]
    kept = [0, 1, 13]
    expected = loss(labels[kept], scores[kept], weights[kept])
    assert_close(logs_of(batches, loss=loss)["loss"], expected, 1e-6)


def test_each_output_has_its_own_mean():
    others = CLASSES[::-1]
    parts = slice(0, 2), slice(2, 6)
    batches = [({"a": SCORES[p], "b": SCORES[p]}, {"a": CLASSES[p], "b": others[p]}) for p in parts]
    logs = logs_of(batches, loss={"a": "mae", "b": "mae"}, metrics={"a": "acc"})
    for name, labels in (("a_loss", CLASSES), ("b_loss", others)):
        assert_close(logs[name], np.mean(abs(labels - SCORES)[labels >= 0]), 1e-6)
    assert logs["a_acc"] == 0.75


def test_the_cells_of_a_dense_grid(rng):
    scores, labels = np.float32(rng.normal(size=(2, 4, 5, 3))), rng.integers(-1, 3, (2, 4, 5))
    loss, known = LOSSES.SparseCategoricalCrossentropy(from_logits=True), labels >= 0
    logs = logs_of([(scores, labels)], loss=loss, metrics=["accuracy"])
    assert_close(logs["loss"], loss(labels[known], scores[known]), 1e-6)
    assert_close(logs["accuracy"], np.mean(scores.argmax(-1)[known] == labels[known]), 1e-6)

    across = {
        "loss": LOSSES.CategoricalCrossentropy(from_logits=True, axis=1),
        "metrics": [METRICS.CategoricalCrossentropy(from_logits=True, axis=1)],
    }
    one_hot = np.where(known[..., np.newaxis], np.eye(3)[labels], -1)
    moved = logs_of([(np.moveaxis(scores, -1, 1), np.moveaxis(one_hot, -1, 1))], **across)
    assert_close(list(moved.values()), [logs["loss"]] * 2, 1e-6)

    classes, shares = np.minimum(labels, 1)[..., np.newaxis], abs(scores[..., :1])
    each = [LOSSES.Dice()(y[k], x[k]) for y, x, k in zip(classes, shares, known, strict=True)]
    logs = logs_of([(shares, classes)], loss=LOSSES.Dice(axis=(1, 2, 3)))
    assert_close(logs["loss"], np.mean(each), 1e-6)


@pytest.mark.parametrize("on_points", [False, True])
def test_a_loss_of_ones_own_still_gets_the_places(rng, on_points):
    batch = (zoo.point_batch if on_points else zoo.voxel_batch)(rng)
    x = (sc.PointTensor if on_points else sc.SparseTensor)(**batch)
    labels = rng.integers(-1, 2, len(batch["features"]))

    def places(x):
        return tf.cast(x.positions if on_points else x.C, tf.float32)[:, -1]

    def loss(y_true, y_pred):
        return tf.reshape(y_true, [-1]) + places(y_pred) * y_pred.F[:, 0]

    expected = np.mean(np.array(loss(np.float32(labels), x))[labels >= 0])
    assert_close(logs_of([(x, labels)], loss=loss)["loss"], expected, 1e-5)


def test_labels_that_are_not_one_for_each_row():
    def count(y_true, y_pred):
        return tf.cast(10 * tf.size(y_true) + tf.size(y_pred), tf.float32)

    assert logs_of([(SCORES, CLASSES[:3])], loss=count)["loss"] == 36
    with pytest.raises(BAD_INPUT, match="labels: .* predictions"):
        logs_of([(SCORES, CLASSES[:3])], loss="binary_crossentropy")


def test_a_saved_model_holds_the_objectives_as_they_were_given():
    inputs = keras.Input((1,))
    given = {
        "loss": LOSSES.Dice(),
        "metrics": ["accuracy", METRICS.AUC(name="area"), METRICS.poisson],
    }
    logs, configs = [], []
    for base in (keras.Model, sc.Model):
        model = base(inputs, keras.layers.Identity()(inputs))
        model.compile(keras.optimizers.SGD(name="sgd"), jit_compile=False, **given)
        assert model.loss is given["loss"]
        configs.append(model.get_compile_config())
        loaded = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(model))
        rows = KNOWN if base is keras.Model else slice(None)
        logs.append(loaded.test_on_batch(SCORES[rows], CLASSES[rows], return_dict=True))
    assert configs[0] == configs[1]
    assert list(logs[1]) == list(logs[0])
    assert_close(*(list(each.values()) for each in logs), 1e-6)
