"""A saved `sc.Model` keeps the settings of layers that their owners' constructors make."""

import keras
import numpy as np
import pytest
import zoo
from helpers import assert_close

import tf_sparseconv as sc
from tf_sparseconv._keras.private import sublayers

L = sc.layers
register = keras.saving.register_keras_serializable("inner_settings")


@register
class Block(keras.layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.parts = [L.Conv3D(16, 1), L.Conv3D(16, 3), keras.layers.Dense(16)]

    def build(self, shape):
        self.norm = L.BatchNormalization()

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return self.norm(x)


@register
class Subclassed(sc.Model):
    def __init__(self):
        super().__init__()
        self.entry, self.block = L.ToSparse(), Block()

    def call(self, batch):
        return self.block(self.entry(batch))

    def get_config(self):
        return {}


@register
class Graph(sc.Model):
    def __init__(self, channels, **kwargs):
        inputs = sc.Input(channels)
        super().__init__(inputs, Block()(L.ToSparse()(inputs)), **kwargs)


@register
class GraphWithOwnConfig(Graph):
    def get_config(self):
        return {"size": 4}

    @classmethod
    def from_config(cls, config):
        (size,) = config.values()
        return cls(size)


@register
class BuiltAtOnce(sc.Model):
    def __init__(self, channels, **kwargs):
        super().__init__(**kwargs)
        self.entry, self.block = L.ToSparse(), Block()
        self({"features": np.ones((1, channels), "f4"), "coordinates": np.zeros((1, 4), "i4")})

    def call(self, batch):
        return self.block(self.entry(batch))


def functional():
    inputs = sc.Input(4)
    return sc.Model(inputs, Block()(L.ToSparse()(inputs)))


MODELS = {
    "subclassed": Subclassed,
    "graph": lambda: Graph(4),
    "graph with its own config": lambda: GraphWithOwnConfig(4),
    "built by its constructor": lambda: BuiltAtOnce(4),
    "functional": functional,
    "sequential": lambda: sc.Sequential([L.ToSparse(), Block()]),
    "network": lambda: sc.models.ResNet(4, 3, "14", width=1 / 32),
}


def described(model):
    layers = [each for each in sublayers(model, recursive=True) if each.weights]
    return [(x.trainable, x.dtype_policy.name, getattr(x, "epsilon", None)) for x in layers]


def assert_reloads(model, batch, tmp_path):
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert described(loaded) == described(model)
    assert len(loaded.trainable_weights) == len(model.trainable_weights)
    assert_close(sc.features(loaded(batch)), sc.features(model(batch)), 0)
    return loaded


def made(name, policy, batch):
    keras.config.set_dtype_policy(policy)
    model = MODELS[name]()
    model(batch)
    keras.config.set_dtype_policy("float32")
    return model


@pytest.mark.parametrize("name", MODELS)
def test_frozen_layers_epsilons_and_policies(rng, tmp_path, name):
    batch = zoo.voxel_batch(rng)
    model = made(name, "mixed_bfloat16", batch)
    layers = sublayers(model, recursive=True)
    next(each for each in layers if sublayers(each)).trainable = False
    for norm in (each for each in layers if isinstance(each, L.BatchNormalization)):
        norm.epsilon, norm.trainable = 0.25, True
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_weights)
    loaded = assert_reloads(model, batch, tmp_path)
    assert len(loaded.optimizer.variables) == len(model.optimizer.variables)


def test_float64_weights(rng, tmp_path):
    batch = zoo.voxel_batch(rng)
    loaded = assert_reloads(made("subclassed", "float64", batch), batch, tmp_path)
    assert {each.dtype for each in loaded.weights} == {"float64"}


@pytest.mark.filterwarnings("ignore:.*(quantiz|stays in float)")
@pytest.mark.parametrize("name", ["subclassed", "functional", "network"])
def test_int8_after_mixed_float16(rng, tmp_path, name):
    batch = zoo.voxel_batch(rng)
    model = made(name, "mixed_float16", batch)
    before = np.float32(model.predict(batch, verbose=0))
    model.quantize("int8")
    assert "int8" in {each.dtype for each in model.weights}
    assert abs(model.predict(batch, verbose=0) - before).max() < 0.05 * abs(before).max()
    assert_reloads(model, batch, tmp_path)


def test_a_network_from_a_config_that_lists_its_frozen_layers():
    """The files of release 0.2 have that form."""
    config = {**MODELS["network"]().get_config(), "frozen": ["stem/norm"]}
    stem = sc.models.ResNet.from_config(config).get_layer("stem")
    assert (stem.conv.trainable, stem.norm.trainable) == (True, False)
