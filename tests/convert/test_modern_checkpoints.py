"""Checkpoints with more than convolutions and batch normalisation, and without a table."""

import types

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from helpers import ROOT, assert_close

import tf_sparseconv as sc
from benchmarks import centerpoint_weights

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
    model = keras.Sequential([keras.layers.SeparableConv1D(3, 3, name="conv")])
    model.build((None, 5, 3))
    state = {"conv.kernel": np.ones((3, 3, 3)), "conv.bias": np.ones(3)}
    with pytest.raises(ValueError, match="cannot load a SeparableConv1D"):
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
    backbone = M.PointTransformerV3(4, None, name="backbone", **config)
    nested = keras.Sequential([backbone, keras.layers.Dense(5, name="seg_head")])
    nested(sc.SparseTensor(np.ones((1, 4), np.float32), [[0, 0, 0, 0]]))
    sc.convert.load(nested, state, source="pointcept")
    x = sc.SparseTensor(np.float32(rng.normal(size=(2, 4))), [[0, 0, 0, 0], [0, 0, 0, 1]])
    assert_close(sc.features(nested(x)), model(x), 1e-5)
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


class Detector(sc.Model):
    def __init__(self, second):
        super().__init__()
        self.sparse, self.norm = second, keras.layers.BatchNormalization(epsilon=1e-3)
        self.head = keras.layers.Conv2D(32, (1, 2))

    def call(self, x):
        return self.head(self.norm(self.sparse(x)))


@pytest.mark.parametrize(
    "axes", [(0, 1, 2, 3, 4), (0, 1, 2, 4, 3), (4, 0, 1, 2, 3)], ids=["1", "2.0", "2.2"]
)
def test_openpcdet_s_second_from_each_spconv(rng, axes):
    """With 3 input channels, spconv 1's first filter has a shape that spconv 2 could have."""
    widths = {"conv_input": 2, "conv1.0": 2}
    widths |= {f"conv{level}.{i}": min(2**level, 8) for level in (2, 3, 4) for i in range(3)}
    state, channels = {}, 3
    for name, filters in {**widths, "conv_out": 16}.items():
        size = (3, 1, 1) if name == "conv_out" else (3, 3, 3)
        state[f"{name}.0.weight"] = np.float32(rng.normal(0, 0.4, (*size, channels, filters)))
        for part in ("weight", "bias", "running_mean", "running_var"):
            state[f"{name}.1.{part}"] = np.float32(rng.uniform(0.1, 1, filters))
        channels = filters
    grid = np.float32(rng.normal(size=(1, 40, 16, 8, 3)) * (rng.random((1, 40, 16, 8, 1)) < 0.1))
    expected = openpcdet_on_a_dense_grid(state, grid)
    assert expected.any()
    state = {key: x.transpose(axes) if x.ndim == 5 else x for key, x in state.items()}
    state = {f"backbone_3d.{key}": value for key, value in state.items()}
    model = M.SECOND(3, (8, 16, 40), width=1 / 8)
    state["global_step"] = np.ones(1)
    sc.convert.load(model, {"model_state": state}, source="openpcdet")
    x = sc.SparseTensor.from_dense(grid.transpose(0, 3, 2, 1, 4))
    assert_close(model(x), expected, 2e-5)
    if axes[0] != 4:
        return

    state["head.weight"], state["head.bias"] = rng.normal(size=(32, 32, 2, 1)), np.zeros(32)
    state |= {"norm.weight": np.ones(32), "norm.running_var": np.full(32, 3e-3)}
    state |= {"norm.bias": np.zeros(32), "norm.running_mean": np.zeros(32)}
    expected = np.einsum("bxyc,ocy->bxo", expected, state["head.weight"][..., 0]) / np.sqrt(4e-3)
    detector = Detector(M.SECOND(3, (8, 16, 40), width=1 / 8))
    detector(x)
    by_hand = {"backbone_3d": detector.sparse, "norm": detector.norm, "head": detector.head}
    for names in (None, by_hand | {"global_step": None}):
        detector.set_weights([np.zeros_like(each) for each in detector.get_weights()])
        sc.convert.load(detector, state, names, source="openpcdet")
        assert_close(detector(x)[:, :, 0], expected, 2e-5)


def test_the_residual_second_reads_what_centerpoint_reads(rng):
    """tests/models/test_centerpoint_recorded.py holds that one to OpenPCDet's results."""
    random = types.SimpleNamespace(normal=lambda _, *shape: rng.random(shape, np.float32))
    state = centerpoint_weights.state_dict(random)
    whole, second = (
        M.CenterPoint(2, ["a", "b", "c"], (0, 0, 0, 16, 16, 40), 1),
        M.SECOND(5, (16, 16, 40), residual=True),
    )
    sc.convert.load(whole, state, source="openpcdet")
    from_spconv_1 = {k: np.moveaxis(x, 0, -1) if x.ndim == 5 else x for k, x in state.items()}
    sc.convert.load(second, from_spconv_1, source="openpcdet")
    for ours, wanted in zip(second.weights, whole.backbone_3d.weights, strict=True):
        np.testing.assert_array_equal(ours, wanted)


@pytest.mark.parametrize("layout", ["out,kernel,in", "kernel,in,out", "kernel,out,in"])
def test_a_layout_that_the_shapes_leave_open_is_asked_for(rng, layout):
    kernel = rng.normal(size=(3, 3, 3, 3, 3))
    letters = layout.replace("kernel", "xyz").replace("in", "i").replace("out", "o")
    state = {"0.weight": np.einsum(f"xyzio->{letters.replace(',', '')}", kernel)}
    model = keras.Sequential([L.Conv3D(3, 3, use_bias=False)])
    model.build((None, 3))
    for names in (None, {"0.weight": model.layers[0].kernel}):
        with pytest.raises(ValueError, match="layout: is needed.* spconv 1 writes 'kernel,in,out'"):
            sc.convert.load(model, state, names, source="spconv")
        model.set_weights([np.zeros((27, 3, 3))])
        sc.convert.load(model, state, names, source="spconv", layout=layout)
        assert_close(model.layers[0].kernel, kernel.reshape(27, 3, 3), 1e-7)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: keras.layers.Conv2D(3, 3),
        lambda: keras.layers.Conv2DTranspose(3, 3, strides=2),
        lambda: keras.layers.DepthwiseConv2D(3, depth_multiplier=2),
    ],
    ids=["conv", "transposed", "depthwise"],
)
def test_dense_convolutions_give_what_pytorch_gave(layer, request):
    recorded, name = np.load(ROOT / "tests/reference/pytorch/dense.npz"), request.node.callspec.id
    state = {f"0.{part}": recorded[f"{name}.{part}"] for part in ("weight", "bias")}
    images, expected = (recorded[key].transpose(0, 2, 3, 1) for key in ("images", name))
    for by_weight in (False, True):
        model = keras.Sequential([keras.Input(images.shape[1:]), layer()])
        names = dict(zip(state, model.weights, strict=True)) if by_weight else None
        sc.convert.load(model, state, names)
        assert_close(model(images), expected, 1e-5)


@pytest.mark.parametrize("start", ["module.backbone.", "module._orig_mod.backbone.", "backbone."])
def test_a_prefix_need_not_name_what_wraps_the_model(start):
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False)])
    state = {f"{start}0.weight": np.full((1, 1), 7), "module.head.weight": np.ones(2)}
    sc.convert.load(model, {"state_dict": state}, prefix="backbone.")
    assert model.get_weights() == [7]


def test_a_pointcept_config_with_its_type():
    config = {"in_channels": 6, "stride": [], "enc_depths": [1], "enc_channels": [4]}
    config |= {"enc_num_head": [1], "enc_mode": True, "pdnorm_conditions": ("ScanNet", "S3DIS")}
    for kind, variant in (("PT-v3m1", "v3"), ("PT-v3m2", "sonata")):
        assert M.PointTransformerV3(type=kind, **config).get_config()["variant"] == variant
    with pytest.raises(ValueError, match="type: .*PT-v3m1"):
        M.PointTransformerV3(type="PT-v2m2", **config)
    with pytest.raises(ValueError, match="variant: is 'sonata'"):
        M.PointTransformerV3(type="PT-v3m1", variant="sonata", **config)
