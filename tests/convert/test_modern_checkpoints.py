"""Checkpoints with more than convolutions and batch normalisation, and without a table."""

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from helpers import ROOT, assert_close

import tf_sparseconv as sc

L, M = sc.layers, sc.models


class Tokens(keras.Layer):
    def build(self, shape):
        self.cls_token = self.add_weight((1, 4))
        self.offset = self.add_weight((4,), name="shift")

    def call(self, x):
        return x + self.cls_token + self.offset


class Ported(keras.Model):
    """Written as its PyTorch original was, with no layer given a name."""

    def __init__(self):
        super().__init__()
        self.embed, self.tokens = keras.layers.Embedding(9, 4), Tokens()
        self.norms = [
            keras.layers.LayerNormalization(epsilon=1e-5),
            L.LayerNormalization(epsilon=1e-5),
        ]
        self.groups = keras.layers.GroupNormalization(2, epsilon=1e-5)
        self.mlp = keras.Sequential(
            [keras.layers.Dense(6), keras.layers.ReLU(), keras.layers.Dense(2)]
        )

    def call(self, ids):
        x = self.tokens(self.embed(ids))
        return self.mlp(self.groups(self.norms[1](self.norms[0](x))))


SHAPES = {
    "embed.weight": (9, 4),
    "tokens.cls_token": (1, 4),
    "tokens.shift": (4,),
    **{
        f"{norm}.{name}": (4,)
        for norm in ("norms.0", "norms.1", "groups")
        for name in ("weight", "bias")
    },
    **{"mlp.0.weight": (6, 4), "mlp.0.bias": (6,), "mlp.2.weight": (2, 6), "mlp.2.bias": (2,)},
}


def as_pytorch_would(state, ids):
    x = state["embed.weight"][ids] + state["tokens.cls_token"] + state["tokens.shift"]
    for name, groups in (("norms.0", 1), ("norms.1", 1), ("groups", 2)):
        parts = x.reshape(len(x), groups, -1)
        parts = (parts - parts.mean(2, keepdims=True)) / np.sqrt(parts.var(2, keepdims=True) + 1e-5)
        x = parts.reshape(x.shape) * state[f"{name}.weight"] + state[f"{name}.bias"]
    x = np.maximum(x @ state["mlp.0.weight"].T + state["mlp.0.bias"], 0)
    return x @ state["mlp.2.weight"].T + state["mlp.2.bias"]


@pytest.mark.parametrize("dtype", [np.float32, tf.bfloat16.as_numpy_dtype])
def test_matching_names_from_a_safetensors_file(rng, tmp_path, dtype):
    state = {key: rng.normal(size=shape).astype(dtype) for key, shape in SHAPES.items()}
    safetensors.numpy.save_file(state, tmp_path / "model.safetensors")
    model, ids = Ported(), np.arange(9)
    model(ids)
    sc.convert.load(model, tmp_path / "model.safetensors")
    state = {key: value.astype(np.float64) for key, value in state.items()}
    assert_close(model(ids), as_pytorch_would(state, ids), 2e-5)

    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "model.safetensors").read_bytes()[:-3])
    with pytest.raises(ValueError, match="cut.safetensors is no safetensors file"):
        sc.convert.load(model, tmp_path / "cut.safetensors")


def test_bare_parameters_by_a_table_and_the_epsilon_of_layer_normalisation(rng):
    model = sc.Sequential([Tokens(name="tokens"), L.LayerNormalization(name="norm")])
    model(tf.zeros([1, 4]))
    state = {"a": rng.normal(size=(1, 4)), "b": rng.normal(size=4), "c": np.ones(3)}
    state |= {"ln.weight": np.ones(4), "ln.bias": np.ones(4)}
    tokens, norm = model.layers
    sc.convert.load(
        model, state, {"a": tokens.cls_token, "b": "tokens/shift", "c": None, "ln": norm}
    )
    assert_close(tokens.cls_token, state["a"], 1e-7)
    assert_close(tokens.offset, state["b"], 1e-7)
    assert norm.epsilon == 1e-5


def test_a_stock_layer_of_unknown_layout_is_refused():
    model = keras.Sequential([keras.layers.Conv1D(3, 3, name="conv")])
    model.build((None, 5, 3))
    state = {"conv.kernel": np.ones((3, 3, 3)), "conv.bias": np.ones(3)}
    with pytest.raises(ValueError, match="cannot load a Conv1D"):
        sc.convert.load(model, state)


def test_pointcept_s_head_is_loaded_kept_or_left_out(rng):
    recorded = np.load(ROOT / "tests/reference/ptv3/model_training.npz")
    config = {"stride": (2, 2), "enc_depths": (2, 1, 1), "enc_channels": (4, 6, 8)}
    config |= {
        "enc_num_head": (1, 2, 2),
        "dec_depths": (1, 2),
        "dec_channels": (4, 6),
        "dec_num_head": (2, 3),
    }
    state = {f"module.backbone.{k[6:]}": v for k, v in recorded.items() if k.startswith("state.")}
    state |= {"module.seg_head.weight": rng.normal(size=(5, 4)), "module.seg_head.bias": np.ones(5)}
    model = M.PointTransformerV3(4, 5, **config)
    sc.convert.load(model, state, source="pointcept")
    assert_close(model.get_layer("head").kernel, state["module.seg_head.weight"].T, 1e-7)
    sc.convert.load(M.PointTransformerV3(4, None, **config), state, source="pointcept")
    other = M.PointTransformerV3(4, 2, **config)
    with pytest.raises(ValueError, match="misshapen: head.weight"):
        sc.convert.load(other, state, source="pointcept")
    sc.convert.load(other, state, source="pointcept", keep=["head"])


def openpcdet_on_a_dense_grid(state, grid):
    """VoxelBackBone8x and HeightCompression, on [1, z, y, x, channels], with dense convolutions."""
    x = np.pad(grid, [(0, 0), (0, 1), (0, 0), (0, 0), (0, 0)])
    occupied = np.float32(x.any(axis=4, keepdims=True))
    steps = {
        "conv2.0": (2, 1),
        "conv3.0": (2, 1),
        "conv4.0": (2, (0, 1, 1)),
        "conv_out": ((2, 1, 1), 0),
    }
    for name in [key.removesuffix(".0.weight") for key in state if state[key].ndim == 5]:
        strides, padding = (np.broadcast_to(each, 3) for each in steps.get(name, (1, 1)))
        weight = state[f"{name}.0.weight"]

        def convolve(values, filters, strides=strides, padding=padding):
            padded = np.pad(values, [(0, 0), *np.c_[padding, padding], (0, 0)])
            return tf.nn.conv3d(padded, filters, [1, *strides, 1], "VALID").numpy()

        if name in steps:
            occupied = np.float32(convolve(occupied, np.ones_like(weight[..., :1, :1])) > 0)
        gamma, beta, mean, variance = (
            state[f"{name}.1.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        x = (convolve(x, weight) - mean) / np.sqrt(variance + np.float32(1e-3)) * gamma + beta
        x = np.maximum(x, 0) * occupied
    return x.transpose(0, 3, 2, 4, 1).reshape(1, x.shape[3], x.shape[2], -1)


@pytest.mark.parametrize("spconv_version", [1, 2])
def test_openpcdet_s_second(rng, spconv_version):
    widths = {"conv_input": 2, "conv1.0": 2}
    widths |= {f"conv{level}.{i}": min(2**level, 8) for level in (2, 3, 4) for i in range(3)}
    state, channels = {}, 4
    for name, filters in {**widths, "conv_out": 16}.items():
        size = (3, 1, 1) if name == "conv_out" else (3, 3, 3)
        state[f"{name}.0.weight"] = np.float32(rng.normal(0, 0.4, (*size, channels, filters)))
        for part in ("weight", "bias", "running_mean", "running_var"):
            state[f"{name}.1.{part}"] = np.float32(rng.uniform(0.1, 1, filters))
        channels = filters
    grid = np.float32(rng.normal(size=(1, 40, 16, 8, 4)) * (rng.random((1, 40, 16, 8, 1)) < 0.1))
    expected = openpcdet_on_a_dense_grid(state, grid)
    assert expected.any()
    if spconv_version == 2:
        state = {key: np.moveaxis(value, -1, 0) for key, value in state.items()}
    state = {f"backbone_3d.{key}": value for key, value in state.items()}
    model = M.SECOND(4, (8, 16, 40), width=1 / 8)
    sc.convert.load(model, {"model_state": state | {"global_step": np.ones(1)}}, source="openpcdet")
    assert_close(model(sc.SparseTensor.from_dense(grid.transpose(0, 3, 2, 1, 4))), expected, 2e-5)
