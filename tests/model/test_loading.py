"""A saved model loads exactly, or raises."""

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf
import zoo
from helpers import assert_close, random_tensor

import tf_sparseconv as sc

register = keras.saving.register_keras_serializable("loading")


def reloaded(model, tmp_path):
    model.set_weights([each + 0.1 for each in model.get_weights()])
    model.save(tmp_path / "model.keras")
    return keras.saving.load_model(tmp_path / "model.keras")


@register
class Natural(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.conv, self.head = sc.layers.Conv3D(3, 3), keras.layers.Dense(2)

    def call(self, batch):
        return self.head(self.conv(sc.SparseTensor(batch["features"], batch["coordinates"]))).F


@register
class WithHead(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.body, self.head = sc.models.ResNet(4, 5, "14", width=1 / 32), keras.layers.Dense(2)

    def call(self, batch):
        return self.head(self.body(batch))


@pytest.mark.parametrize("kind", [Natural, WithHead])
def test_a_plain_subclass_on_a_dict_reloads(rng, tmp_path, kind):
    model, batch = kind(), zoo.voxel_batch(rng)
    model(batch)
    assert_close(reloaded(model, tmp_path)(batch), model(batch), 0)


def test_a_plain_subclass_exports_with_the_signature_that_its_error_asks_for(rng, tmp_path):
    model, batch = Natural(), zoo.voxel_batch(rng)
    model(batch)
    with pytest.raises(TypeError, match="give `export` an input_signature"):
        model.export(tmp_path, verbose=False)
    specs = {key: tf.TensorSpec([None, 4], value.dtype) for key, value in batch.items()}
    model.export(tmp_path, verbose=False, input_signature=[specs])
    served = tf.saved_model.load(tmp_path)
    assert_close(served.serve(batch), model(batch), 1e-6)


class SetUpLater:
    """No config holds `filters`, so on loading `build` fails before it makes a layer."""

    def build(self, shapes):
        self.conv = sc.layers.Conv3D(self.filters, 3)

    def call(self, batch):
        return self.conv(sc.SparseTensor(batch["features"], batch["coordinates"])).F


@register
class PlainSetUpLater(SetUpLater, keras.Model):
    pass


@register
class OwnSetUpLater(SetUpLater, sc.Model):
    pass


@pytest.mark.filterwarnings("ignore:Model .* had a build config")
@pytest.mark.parametrize(
    ("kind", "error", "words"),
    [(PlainSetUpLater, ValueError, "load_weights"), (OwnSetUpLater, AttributeError, "filters")],
)
def test_a_build_that_fails_on_loading_is_refused(rng, tmp_path, kind, error, words):
    models, batch = [kind(), kind()], zoo.voxel_batch(rng)
    for model in models:
        model.filters = 3
        model(batch)
    with pytest.raises(error, match=words):
        reloaded(models[0], tmp_path)
    models[1].load_weights(tmp_path / "model.keras")
    assert_close(models[1](batch), models[0](batch), 0)


class Lazy(keras.layers.Layer):
    def build(self, shape):
        self.dense = keras.layers.Dense(2)

    def call(self, rows):
        return self.dense(rows)


class ReadsAttributes:
    """Has no layer of ours, so none of our code runs when Keras rebuilds it."""

    def __init__(self, lazy=False, **kwargs):
        super().__init__(**kwargs)
        self.lazy, self.head = lazy, Lazy() if lazy else keras.layers.Dense(2)

    def call(self, x):
        return self.head(tf.concat([x.F, tf.cast(x.C, x.dtype)], axis=1))

    def get_config(self):
        return {"lazy": self.lazy}


@register
class PlainReader(ReadsAttributes, keras.Model):
    pass


@register
class Reader(ReadsAttributes, sc.Model):
    pass


@pytest.mark.parametrize("lazy", [False, True])
def test_a_model_that_reads_attributes(rng, tmp_path, lazy):
    x = random_tensor(rng, dtype="float32", rank=2, tensor_stride=2)
    model, plain = Reader(lazy), PlainReader(lazy)
    model(x), plain(x)
    assert_close(reloaded(model, tmp_path)(x), model(x), 0)
    with pytest.raises(ValueError, match="a SavedModel takes only plain tensors"):
        model.export(tmp_path / "served")
    for load in (copy.deepcopy, lambda plain: reloaded(plain, tmp_path)):
        with pytest.raises(ValueError, match="Derive the model's class from sc.Model"):
            load(plain)
    for rescued in (PlainReader(lazy), Reader(lazy)):
        rescued(x)
        rescued.load_weights(tmp_path / "model.keras")
        assert_close(rescued(x), plain(x), 0)


def test_weights_are_not_dropped_by_a_model_that_only_seems_built(rng, tmp_path):
    model, other, batch = Natural(), Natural(), zoo.voxel_batch(rng)
    model(batch)
    model.save_weights(tmp_path / "model.weights.h5")
    other.build({key: value.shape for key, value in batch.items()})
    with pytest.raises(ValueError, match="Keras has not built that layer"):
        other.load_weights(tmp_path / "model.weights.h5")
    other(batch)
    other.load_weights(tmp_path / "model.weights.h5")
    assert_close(other(batch), model(batch), 0)


@register
class Awkward(sc.Model):
    """Has a layer for training only, one that is never used, and arguments of every kind."""

    def __init__(self, factor=1.0, eager=False, **kwargs):
        super().__init__(**kwargs)
        self.factor, self.eager = factor, eager
        self.head, self.auxiliary, self.unused = (keras.layers.Dense(2) for _ in range(3))

    def call(self, points, extras, manager=None, training=False):
        ragged, sparse = extras
        widths = ragged.values.shape[1] + sparse.shape[1] + manager.rank
        rows = tf.tile(points.positions.numpy() if self.eager else points.positions, [1, widths])
        return (self.auxiliary if training else self.head)(rows) * self.factor


@pytest.mark.parametrize("eager", [False, True])
def test_arguments_of_every_kind(rng, tmp_path, eager):
    points = sc.PointTensor(np.ones((5, 1)), rng.random((5, 2)))
    extras = [tf.RaggedTensor.from_row_lengths(tf.ones((3, 2)), [1, 2]), tf.sparse.eye(3)]
    model, manager = Awkward(3.0, eager), sc.CoordinateManager([[0, 1]])
    for training in (False, True):
        model(points, extras, manager=manager, training=training)
    loaded = copy.deepcopy(reloaded(model, tmp_path))
    for training in (False, True):
        actual, expected = (
            each(points, extras, manager=manager, training=training) for each in (loaded, model)
        )
        assert_close(actual, expected, 0)


@register
class Graph(sc.Model):
    def __init__(self, filters, **kwargs):
        inputs = sc.Input(4)
        x = sc.layers.Conv3D(filters, 3)(sc.layers.ToSparse()(inputs))
        super().__init__(inputs, sc.layers.ToFeatures()(x), **kwargs)


def test_a_subclass_that_is_functional_leaves_the_others_alone(rng, tmp_path):
    model, batch = Graph(3), zoo.voxel_batch(rng, count=90)
    model.compile("adam", "mse")
    model.fit(batch, batch["features"][:, :3], verbose=0)
    loaded = reloaded(model, tmp_path)
    assert_close(loaded.predict(batch, verbose=0), model(batch), 1e-6)
    for ours, wanted in zip(loaded.optimizer.variables, model.optimizer.variables, strict=True):
        assert_close(ours, wanted, 0)
    assert sc.Model.__bases__ == (keras.Model,)


def test_a_subclass_that_first_saw_prebuilt_maps_exports(rng, tmp_path):
    class Entered(sc.Model):
        def __init__(self):
            super().__init__()
            self.entry, self.conv = sc.layers.ToSparse(), sc.layers.Conv3D(2, 3)

        def call(self, batch):
            return self.conv(self.entry(batch)).F

    model, batch = Entered(), zoo.voxel_batch(rng)
    expected = model.predict(sc.data.prebuild_maps(tf.data.Dataset.from_tensors(batch), model))
    model.export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    assert_close(served.serve(batch), expected, 1e-6)


def test_a_model_that_reads_attributes_of_a_keras_input_gets_the_cure():
    with pytest.raises(TypeError, match="sc.features and sc.coordinates"):
        Reader()(keras.Input((3,)))


def test_the_weights_of_the_included_model_hold_those_of_its_overview():
    """Fine-tuning copies a model in this way. This folder's tests also run on the oldest Keras."""
    model = sc.scans.load("aerial").model
    twin = type(model).from_config(model.get_config())
    twin.set_weights(model.get_weights())
    for old, new in zip(*(x.overview.get_weights() for x in (model, twin)), strict=True):
        np.testing.assert_array_equal(old, new)
