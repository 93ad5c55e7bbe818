"""A served model gives each point the scores of its own voxel, wherever the model puts them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import assert_close

import tf_sparseconv as sc

L = sc.layers
POSITIONS = np.array([[4.5, 0, 0], [0.5, 0, 0], [np.nan, 0, 0], [4.2, 0, 0], [9, 0, 0]])
FEATURES = np.float32([[3, 0], [0, 1], [1, 1], [1, 0], [-1, -2]])
MEANS = np.float32([[2, 0], [0, 1], [0, 0], [2, 0], [-1, -2]])  # of each point's voxel


def copying(**options):
    return L.Conv3D(2, 1, kernel_initializer=keras.initializers.Constant(np.eye(2)), **options)


def functional(*layers):
    x = inputs = sc.Input(2)
    for layer in (L.ToSparse(), *layers):
        x = layer(x)
    return sc.Model(inputs, x)


class Subclassed(sc.Model):
    def __init__(self, shift=0, restores=False):
        super().__init__()
        self.shift, self.restores, self.conv = shift, restores, copying(expand=True)

    def call(self, batch):
        x = sc.SparseTensor(batch["features"], batch["coordinates"] + [0, self.shift, 0, 0])
        y = self.conv(x)
        return tf.gather(y.F, y.manager.find(x.C, 1)) if self.restores else y.F * 1


def served(model, path, **options):
    model({"features": FEATURES[:1], "coordinates": np.zeros((1, 4), np.int32)})
    sc.serving.export(model, path, voxel_size=1, probabilities=True, **options)
    loaded = tf.saved_model.load(path)
    return loaded.signatures["serving_default"](positions=POSITIONS, features=FEATURES)


@pytest.mark.parametrize(
    "make",
    [
        lambda: functional(copying(expand=True)),
        lambda: functional(copying(expand=True), L.ToFeatures(), keras.layers.Softmax()),
        lambda: functional(L.MaxPooling3D(), copying(activation="softmax")),
        lambda: functional(L.WithTensorStride(1), copying()),
        Subclassed,
        lambda: Subclassed(shift=-4),
        lambda: Subclassed(restores=True),
    ],
)
def test_scores_are_matched_by_voxel(make, tmp_path):
    result, expected = served(make(), tmp_path), np.exp(MEANS) / np.exp(MEANS).sum(1, keepdims=True)
    expected[2] = 0
    assert result["classes"].numpy().tolist() == [0, 1, -1, 0, 0]
    assert_close(result["probabilities"], expected, 1e-6)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def ending_in(function):
    return functional(copying(), L.ToFeatures(), keras.layers.Lambda(function, output_shape=(2,)))


ENDINGS = {
    "two softmaxes": (
        lambda x: keras.ops.average([tf.nn.softmax(x), tf.nn.softmax(3 * x)], axis=0),
        (softmax(MEANS) + softmax(3 * MEANS)) / 2,
    ),
    "a softmax by hand": (lambda x: tf.exp(tf.nn.log_softmax(x)), softmax(MEANS)),
    "two sigmoids": (
        lambda x: 0.25 * tf.sigmoid(x) + 0.75 * tf.sigmoid(3 * x),
        0.25 * sigmoid(MEANS) + 0.75 * sigmoid(3 * MEANS),
    ),
    "gated logits": (lambda x: x * tf.sigmoid(x) / 4, softmax(MEANS * sigmoid(MEANS) / 4)),
    "logarithms": (lambda x: tf.math.log(tf.nn.softmax(x)), softmax(MEANS)),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_only_logits_get_a_softmax(name, tmp_path):
    function, expected = ENDINGS[name]
    found = served(ending_in(function), tmp_path)["probabilities"]
    assert_close(found, expected * np.isfinite(POSITIONS[:, :1]), 1e-6)


def test_scaled_probabilities_are_refused(tmp_path):
    with pytest.raises(ValueError, match="End the model with logits, or with probabilities"):
        served(ending_in(lambda x: 100 * tf.nn.softmax(x)), tmp_path)


def test_a_point_whose_voxel_was_pruned_has_no_class(tmp_path):
    prune = keras.layers.Lambda(lambda x: sc.nn.prune(x, sc.features(x)[:, 0] >= 0))
    result = served(functional(prune), tmp_path, codes=[7, 8])
    assert result["classes"].numpy().tolist() == [7, 8, -1, 7, -1]
    assert not result["probabilities"].numpy()[4].any()


def test_models_without_scores_for_each_point_are_refused(tmp_path):
    with pytest.raises(ValueError, match="classifies whole clouds with its own `export`"):
        served(sc.models.ResNet(2, 3, "14", width=1 / 32), tmp_path / "1")
    inputs = sc.PointInput(2)
    with pytest.raises(ValueError, match="End it with Devoxelize"):
        sc.serving.export(sc.Model(inputs, L.Voxelize()(L.ToPoints()(inputs))), tmp_path / "1")
    assert not any(tmp_path.iterdir())
