"""What Point Transformer V3 and Sonata computed: tests/reference/ptv3."""

import json
import zlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, assert_close, too_large_to_emulate

import tf_sparseconv as sc
from tf_sparseconv.models._ptv3_layers import Transitions

FOLDER = ROOT / "tests/reference/ptv3"
L, M = sc.layers, sc.models


def named(*starts):
    names = sorted(path.stem for path in FOLDER.glob("*.npz") if path.stem.startswith(starts))
    assert names
    return pytest.mark.parametrize(
        "name", [n for n in names if "rpe" not in n and "default" not in n]
    )


def read(name):
    case = dict(np.load(FOLDER / f"{name}.npz"))
    return case, json.loads(str(case["params"]))


def group(case, start):
    return {key.removeprefix(start): case[key] for key in case if key.startswith(start)}


def in_their_order(y, voxels):
    cells = (y.coordinates.numpy() // [1, *y.tensor_stride]).tolist()
    rows = {tuple(cell): row for row, cell in enumerate(cells)}
    return tf.gather(y.features, [rows[tuple(voxel)] for voxel in voxels.tolist()])


def compare(ours, theirs, params):
    """The recordings' own rule: the tolerance times the largest value, or 1."""
    limit = params.get("accuracy", 2e-5) * max(1, np.abs(theirs).max())
    np.testing.assert_allclose(tf.convert_to_tensor(ours), theirs, rtol=0, atol=limit)


def check(model, case, params, run, inputs=("in_feats",)):
    """Compares the outputs, every gradient, and the moving statistics."""

    def as_weights(changes):
        """Another library's arrays in our layout, by way of the loader."""
        sc.convert.load(model, {**state, **changes}, source="pointcept", epsilon=epsilon)
        return {id(weight): weight.numpy() for weight in model.weights}

    state, epsilon = group(case, "state."), 1e-3
    gradients = as_weights(group(case, "grad_state."))
    assert len(group(case, "grad_state.")) in (0, len(model.trainable_weights))
    statistics = as_weights(group(case, "new_state."))
    as_weights({})
    sources = [tf.constant(case[key]) for key in inputs]
    weights = model.trainable_weights if group(case, "grad_state.") else []
    with tf.GradientTape() as tape:
        tape.watch(sources)
        y = run(*sources)
        assert len(y.features) == len(case["out_coords"])
        result = in_their_order(y, case["out_coords"])
    compare(result, case["out_feats"], params)
    found = tape.gradient(result, [*sources, *weights], tf.constant(case["grad_out"]))
    wanted = [*(case[f"grad_{key}"] for key in inputs), *(gradients[id(w)] for w in weights)]
    for ours, theirs in zip(found, wanted, strict=True):
        compare(ours, theirs, params)
    for weight in model.weights:
        compare(weight, statistics[id(weight)], params)


@named("serialize")
def test_codes(name):
    case, params = read(name)
    depth = params["depth"] if params["depth_given"] else None
    for order, codes in zip(params["orders"], case["codes"], strict=True):
        np.testing.assert_array_equal(sc.ops.serialize(case["in_coords"], order, depth), codes)


@named("padding")
def test_patches(name):
    """With equal scores and a value of its own for each row, an output shows which keys it read."""
    case, params = read(name)
    counts, rows = case["counts"], case["counts"].sum()
    voxels = np.c_[np.repeat(np.arange(len(counts)), counts), np.arange(rows)]
    qkv = sc.SparseTensor(np.c_[np.zeros((rows, 2 * rows)), np.eye(rows)], voxels)
    plain = not params["enable_flash"]
    y = sc.nn.serialized_attention(qkv, 1, params["patch_size"], shrink_patches=plain)
    expected = np.zeros((rows, rows))
    for rank, slot in enumerate(case["unpad"]):
        patch = np.searchsorted(case["cu_seqlens"], slot, "right")
        keys = case["pad"][slice(*case["cu_seqlens"][patch - 1 : patch + 1])]
        expected[rank, keys] = 1 / len(keys)
    assert_close(y, expected)


@named("attention", "block")
def test_attention_and_blocks(name):
    case, params = read(name)
    config = params["config"]
    options = {key: config[key] for key in ("qkv_bias", "pre_norm", "mlp_ratio") if key in config}
    options |= {"scale": config.get("qk_scale"), "shrink_patches": not config["enable_flash"]}
    options["depth"] = None  # one for the batch, as in the original
    kind = M.TransformerBlock if params["op"] == "block" else L.SerializedAttention
    layer = kind(config["num_heads"], config["patch_size"], params["order"], **options)
    layer.build((None, config["channels"]))
    check(layer, case, params, lambda x: layer(sc.SparseTensor(x, case["in_coords"])))


class MinPooling(L.MaxPooling):
    def call(self, inputs):
        return -super().call(-inputs)


@named("pool")
def test_pooling(name):
    case, params = read(name)
    config = params["config"]
    pooling = {"max": L.MaxPooling, "mean": L.AveragePooling, "min": MinPooling}[config["reduce"]]
    x = keras.Input((config["in_channels"],))
    y = Transitions(False).down(x, config["out_channels"], config["stride"], "", pooling)
    model = sc.Model(x, y)

    def run(features):
        return model(sc.SparseTensor(features, case["in_coords"]), training=params["training"])

    check(model, case, params, run)
    for order, codes in zip(params["orders"], case["out_codes"], strict=True):
        np.testing.assert_array_equal(sc.ops.serialize(case["out_coords"], order), codes)


@named("unpool")
def test_unpooling(name):
    case, params = read(name)
    config, stride = params["config"], params["stride"]
    x, skip = (keras.Input((config[key],)) for key in ("in_channels", "skip_channels"))
    y, _ = Transitions(False).up(x, skip, config["out_channels"], stride, "")
    model = sc.Model([x, skip], y)

    def run(features, skip_features):
        coarse = case["in_coords"] * [1, stride, stride, stride]
        x = sc.SparseTensor(features, coarse, tensor_stride=stride)
        skip = sc.SparseTensor(skip_features, case["out_coords"])
        return model([x, skip], training=params["training"])

    check(model, case, params, run, ("in_feats", "skip_feats"))


@named("model", "sonata")
def test_networks(name):
    case, params = read(name)
    variant = "sonata" if params["op"] == "sonata" else "v3"
    model = M.PointTransformerV3(variant=variant, depth=None, **params["config"])

    def run(features):
        batch = {"features": features, "coordinates": tf.constant(case["in_coords"], tf.int32)}
        return model(batch, training=params["training"])

    check(model, case, params, run)


def by_the_recipe(name, shape):
    u = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if len(shape) >= 2:
        return np.float32(u * np.sqrt(3 / np.prod(shape[1:])))
    return np.float32(1 + u / 2 if name.endswith(("weight", "running_var")) else u / 4)


@too_large_to_emulate
def test_the_default_network():
    case, params = read("model_default")
    model = M.PointTransformerV3(6)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == params["parameters"]
    shapes = params["state_shapes"]
    state = {f"module.backbone.{key}": by_the_recipe(key, shapes[key]) for key in shapes}
    sc.convert.load(model, {"state_dict": state, "epoch": 100}, source="pointcept")
    y = model(sc.SparseTensor(case["in_feats"], case["in_coords"]))
    compare(in_their_order(y, case["out_coords"]), case["out_feats"], params)


def test_relative_position_tables_are_refused():
    with pytest.raises(ValueError, match="enable_rpe: is not supported"):
        M.PointTransformerV3(**read("model_rpe")[1]["config"])
    case, _ = read("attention_rpe")
    layer = L.SerializedAttention(2, 16)
    layer.build((None, 8))
    with pytest.raises(ValueError, match="extra: rpe.rpe_table"):
        sc.convert.load(layer, group(case, "state."), source="pointcept")
