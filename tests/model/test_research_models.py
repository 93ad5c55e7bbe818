"""Layers that read coordinates, backbones, and generative models."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import zoo
from helpers import BAD_INPUT, assert_close, random_tensor

import tf_sparseconv as sc

L, M = sc.layers, sc.models


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.keras")
    return keras.saving.load_model(tmp_path / "model.keras")


@keras.saving.register_keras_serializable("research")
class PlaceEmbedding(keras.layers.Layer):
    def __init__(self, on_points, **kwargs):
        super().__init__(**kwargs)
        self.on_points, self.dense = on_points, keras.layers.Dense(4)

    def call(self, x):
        places = sc.positions(x, rank=2) % 1 if self.on_points else sc.coordinates(x, rank=2)[:, 1:]
        return sc.with_features(x, sc.features(x) + self.dense(tf.cast(places, x.dtype)))


@keras.saving.register_keras_serializable("research")
class WithOutputShape(PlaceEmbedding):
    """Keras never calls this one while it loads a model."""

    def compute_output_shape(self, shape):
        return shape


@pytest.mark.parametrize("kind", [PlaceEmbedding, WithOutputShape])
@pytest.mark.parametrize("base", [sc.Model, keras.Model])
@pytest.mark.parametrize("on_points", [False, True])
def test_a_layer_that_reads_places_builds_saves_and_loads(rng, tmp_path, base, on_points, kind):
    inputs, layer = (sc.PointInput if on_points else sc.Input)(4, rank=2), kind(on_points)
    model = base(inputs, layer((L.ToPoints if on_points else L.ToSparse)()(inputs)))
    batch = (zoo.point_batch if on_points else zoo.voxel_batch)(rng, rank=2)
    places = batch["positions"] % 1 if on_points else batch["coordinates"][:, 1:]
    model.compile("adam", "mse", jit_compile=False)
    model.train_on_batch(batch, batch["features"] + 1)
    loaded = reloaded(model, tmp_path)
    assert_close(loaded.optimizer.variables[-1], model.optimizer.variables[-1], 0)
    result = loaded(batch)
    assert isinstance(result, sc.PointTensor if on_points else sc.SparseTensor)
    assert_close(result, batch["features"] + layer.dense(np.float32(places)), 1e-6)


def test_with_tensor_stride(rng):
    x = sc.SparseTensor([[1.0], [2.0]], [[1, -4, 6], [0, 8, 0]], tensor_stride=(4, 2), batch_size=3)
    y = x.with_tensor_stride((1, 8))
    assert (y.C.numpy().tolist(), y.tensor_stride) == ([[1, -1, 24], [0, 2, 0]], (1, 8))
    assert y.F is x.F and y.batch_size == 3
    for stride, message in ((2**30, "must be an int32"), (0, "tensor_stride: ")):
        with pytest.raises(BAD_INPUT, match=message):
            x.with_tensor_stride(stride)


def test_a_generative_model_subdivides_and_gives_its_voxels(rng, tmp_path):
    inputs = sc.Input(4, rank=2)
    x = L.WithTensorStride(2)(L.ToSparse()(inputs))
    x = L.Conv2DTranspose(1, 2, 2, expand=True)(x)
    model = sc.Model(inputs, {"cells": L.ToCoordinates(2)(x), "scores": L.ToFeatures()(x)})
    assert (model.output["cells"].shape, model.output["cells"].dtype) == ((None, 3), "int32")
    batch = zoo.voxel_batch(rng, rank=2)
    expected = [
        (item, 2 * i + a, 2 * j + b)
        for item, i, j in batch["coordinates"].tolist()
        for a, b in np.ndindex(2, 2)
    ]
    model.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    for result in (reloaded(model, tmp_path).predict(batch, verbose=0), served.serve(batch)):
        assert sorted(map(tuple, np.array(result["cells"]).tolist())) == sorted(expected)
    twice = model.predict([batch, batch], verbose=0)["cells"]
    assert (twice[len(expected) :] - twice[: len(expected)] == [2, 0, 0]).all()
    with pytest.raises(ValueError, match="rank: is 3, but the input has 2"):
        L.ToCoordinates()(random_tensor(rng, rank=2))


NETWORKS = {
    "MinkUNet": lambda classes=None: M.MinkUNet(4, classes, "14", width=1 / 16),
    "ResNet": lambda classes=None: M.ResNet(4, classes, "14", width=1 / 32),
    "SPVCNN": lambda classes=None: M.SPVCNN(4, classes, 0.25, width=1 / 16),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_backbone_is_its_network_without_the_head(rng, tmp_path, name):
    whole, backbone, on_points = NETWORKS[name](3), NETWORKS[name](), name == "SPVCNN"
    *shared, matrix, offset = whole.get_weights()
    backbone.set_weights(shared)
    inputs = (sc.PointInput if on_points else sc.Input)(4)
    x = backbone((L.ToPoints(9.0) if on_points else L.ToSparse())(inputs))
    model = sc.Model(inputs, L.GlobalAveragePooling()(x) if name == "ResNet" else x)
    batch = (zoo.point_batch if on_points else zoo.voxel_batch)(rng)
    last = sc.features(reloaded(model, tmp_path)(batch))
    assert_close(last @ matrix.reshape(-1, 3) + offset, whole(batch), 1e-5)
    assert isinstance(backbone(batch), sc.PointTensor if on_points else sc.SparseTensor)
    with pytest.raises(TypeError, match="inputs: expected a (Sparse|Point)Tensor"):
        backbone(batch["features"])


def test_networks_take_a_sparse_tensor(rng):
    batch = zoo.voxel_batch(rng)
    batch["coordinates"][:, 1:] += 2
    x = sc.SparseTensor(**batch)
    backbone = NETWORKS["MinkUNet"]()
    assert backbone(x).manager is x.manager
    with pytest.raises(ValueError, match=r"features: expected shape \(None, 4\)"):
        backbone(x[:, :3])
    lengths = np.bincount(batch["coordinates"][:, 0])
    second = M.SECOND(4, (8, 8, 24), width=1 / 8, row_lengths=True)
    assert_close(second.predict(x, verbose=0), second({**batch, "row_lengths": lengths}), 1e-5)


def test_pooling_the_logits_names_the_cure(rng):
    inputs = sc.Input(4)
    model = sc.Model(inputs, L.GlobalMaxPooling()(NETWORKS["MinkUNet"](3)(inputs)))
    with pytest.raises(TypeError, match="num_classes=None"):
        model(zoo.voxel_batch(rng))


@pytest.mark.parametrize("on_points", [False, True])
def test_predict_numbers_the_clouds_of_all_batches(rng, on_points):
    entry = L.ToSparse()

    class Indexed(sc.Model):
        def call(self, batch):
            x = sc.PointTensor(**batch) if on_points else entry(batch)
            return {"rows": x.batch_index if on_points else x.C, "other": tf.cast(x.F, tf.int32)}

    key, make = ("batch_index", zoo.point_batch) if on_points else ("coordinates", zoo.voxel_batch)
    batches = [make(rng, count=count) for count in (30, 9, 20)]
    clouds = 2 if on_points else 3
    for batch in [] if on_points else batches:  # each ends in an empty cloud
        batch["row_lengths"] = np.bincount(batch[key][:, 0], minlength=clouds)
    step = clouds if on_points else np.array([clouds, 0, 0, 0])
    model = Indexed()
    for _ in range(2):
        outputs = model.predict(batches, verbose=0)
        expected = np.concatenate([each[key] + step * i for i, each in enumerate(batches)])
        np.testing.assert_array_equal(outputs["rows"], expected)
    other = np.concatenate([np.int32(each["features"]) for each in batches])
    np.testing.assert_array_equal(outputs["other"], other)
    np.testing.assert_array_equal(model.predict_on_batch(batches[1])["rows"], batches[1][key])
