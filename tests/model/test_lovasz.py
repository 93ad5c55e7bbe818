"""The Lovász loss, against Pointcept's results and its own definition."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import BAD_INPUT, ROOT, assert_close, random_tensor

import tf_sparseconv as sc

CASES = "absent_classes", "ignore_class_0", "ignored", "one_class", "one_row"


def with_gradient(loss, labels, logits):
    logits = tf.constant(logits)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        value = loss(labels, logits)
    return value, tape.gradient(value, logits)


@pytest.mark.parametrize("name", CASES)
def test_it_equals_pointcepts(name):
    case = np.load(ROOT / f"tests/reference/lovasz/{name}.npz")
    params = json.loads(str(case["params"]))
    loss = sc.losses.Lovasz(ignore_class=params["ignore_index"])
    value, gradient = with_gradient(loss, case["labels"], case["logits"])
    assert_close(value, case["loss"], params["accuracy"])
    assert_close(gradient, case["grad_logits"], params["accuracy"])


def test_certain_answers_cost_one_minus_the_mean_iou(rng):
    labels, answers = rng.integers(0, 3, 99), rng.integers(0, 4, 99)
    ious = [
        sum((labels == c) & (answers == c)) / sum((labels == c) | (answers == c)) for c in range(3)
    ]
    loss = sc.losses.Lovasz(from_logits=False, dtype="float64")
    assert_close(loss(labels, np.eye(4)[answers]), 1 - np.mean(ious))


def test_a_weight_counts_as_copies_of_its_row(rng):
    labels, logits, weights = (
        rng.integers(-1, 3, 40),
        rng.normal(size=(40, 3)),
        rng.integers(0, 3, 40),
    )
    loss = sc.losses.Lovasz(dtype="float64")
    copied = loss(np.repeat(labels, weights), np.repeat(logits, weights, axis=0))
    assert_close(loss(labels, logits, weights), copied)


@pytest.mark.parametrize("rows", [0, 3])
def test_without_labels_it_is_zero(rows):
    value, gradient = with_gradient(sc.losses.Lovasz(), np.full(rows, -1), np.ones((rows, 2)))
    assert value == 0 and not gradient.numpy().any()


def test_bad_labels():
    for labels, message in (([0, 2], "neither -1 nor below"), (np.eye(2), "y_true: has 4 rows")):
        with pytest.raises(BAD_INPUT, match=message):
            sc.losses.Lovasz()(labels, np.ones((2, 2)))


def test_a_model_trains_and_is_saved_with_it(rng, tmp_path):
    x, inputs = random_tensor(rng, dtype="float32"), sc.Input(3)
    batch, labels = {"features": x.F, "coordinates": x.C}, rng.integers(-1, 3, len(x.F))
    model = sc.Model(inputs, sc.layers.Conv3D(3, 3)(sc.layers.ToSparse()(inputs)))
    loss = sc.losses.Lovasz(ignore_class=2)
    before = loss(labels, model(batch).F)
    reordered = sc.SparseTensor(np.float32(labels[::-1, None]), x.C[::-1])
    assert_close(loss(reordered, model(batch)), before, 1e-6)
    model.compile(keras.optimizers.SGD(0.1), loss)
    first, second = model.fit(batch, labels, epochs=2, verbose=0).history["loss"]
    assert first == pytest.approx(float(before), 1e-5) and second < first
    model.save(tmp_path / "a.keras")
    assert keras.saving.load_model(tmp_path / "a.keras").loss.get_config() == loss.get_config()
