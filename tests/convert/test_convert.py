"""Other libraries' raw weights, against what those libraries computed with them."""

import keras
import minkowski
import numpy as np
import oracle
import pytest
import tensorflow as tf
from helpers import TOLERANCE, assert_close, random_tensor
from recorded import NAMES, Case, check

import tf_sparseconv as sc
from tf_sparseconv.convert._checkpoint import read_state

L, M = sc.layers, sc.models
KINDS = ("conv_", "channelwise_", "generative_", "transpose_", "inverse_", "subm_", "layer_")
CONVOLUTIONS = [name for name in NAMES if name.partition("/")[2].startswith(KINDS)]


def recorded(name):
    """The case without its offsets and gradients, and with its weights as the peer holds them."""
    case = Case(name)
    case.sources = {}
    weights = np.asarray(case["kernel" if case.peer == "open3d" else "weight"])
    del case["kernel_offsets"]
    return case, weights[0] if name == "minkowski/conv_k1_s1" else weights


def on_open3d_voxels(case, kernel, offsets):
    """Its layers take cell centres at any spacing, so they are of stride 1 onto a target."""
    p, sides = case.params, []
    for key in ("inp_positions", "out_positions"):
        cells = np.floor(case[key] / p["voxel_size"]).astype(int)
        sides.append(np.pad(cells, [(0, 0), (1, 0)]))
    x, target = sc.SparseTensor(case["inp_features"], sides[0]), sides[1]
    options = {"target": sc.SparseTensor(case["out_feats"], target), "normalize": p["normalize"]}
    importance = case.get("inp_importance", case.get("out_importance"))
    importance = importance if importance.size else None
    if "Transpose" in p["op"]:
        y = sc.nn.conv_transpose(x, kernel, offsets, **options).features
        return y if importance is None else y * importance[:, None]
    return sc.nn.conv(x, kernel, offsets, importance=importance, **options).features


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_recorded_convolutions(name):
    case, weights = recorded(name)
    p, op = case.params, case.params["op"].lower()
    kernel, offsets = sc.convert.kernel(
        weights,
        case.peer,
        p["kernel_size"],
        strides=p.get("stride", 1),
        dilation=p.get("dilation", 1),
        padding=None if "subm" in op else p.get("padding"),
        region=p.get("region", "cube"),
    )
    bias = case.get("bias", 0)
    if case.peer == "open3d":
        return check(case, lambda _: on_open3d_voxels(case, kernel, offsets) + bias)
    transposed = "transpose" in op or "inverse" in op
    if case.peer == "spconv":  # it divides coordinates by the stride
        coarse = "in_coords" if transposed else "out_coords"
        case[coarse] = case[coarse] * np.array([1, *p["stride"]])
        p["in_tensor_stride"], p["out_tensor_stride"] = [1, p["stride"]][:: -1 if transposed else 1]
    function = sc.nn.conv_transpose if transposed else sc.nn.conv
    groups = kernel.shape[2] if "channelwise" in op else 1
    options = {"groups": groups, "target": case.target(p["out_tensor_stride"])}
    check(case, lambda _: function(case.tensor(), kernel, offsets, p["stride"], **options) + bias)


def test_every_peer_has_cases():
    peers = [name.partition("/")[0] for name in CONVOLUTIONS]
    counts = {peer: peers.count(peer) for peer in peers}
    assert counts == {"minkowski": 37, "open3d": 8, "spconv": 11, "torchsparse": 6}


def test_an_uneven_open3d_kernel_equals_its_layer(rng):
    x, layer = random_tensor(rng, dtype="float32", items=1), L.SparseConv(2, [3, 1, 2])
    positions = np.float32(x.coordinates[:, 1:]) + 0.5
    expected = layer(x.features, positions, positions, 1.0)
    assert_close(
        sc.nn.conv(x, *sc.convert.kernel(layer.kernel, "open3d", [3, 1, 2])), expected, 2e-5
    )


def test_the_peers_oddities_are_kept():
    weights = np.arange(6.0).reshape(3, 1, 1, 1, 2)
    assert sc.convert.kernel(weights, "spconv", 1)[0].tolist() == [[[0, 1, 2], [3, 4, 5]]]
    strided = sc.convert.kernel(weights, "spconv", 1, strides=2, padding=0)[0]
    assert strided.tolist() == [[[0, 2, 4], [1, 3, 5]]]
    with pytest.warns(UserWarning, match="dilation: is ignored"):
        offsets = sc.convert.kernel(np.ones((3, 1, 1)), "torchsparse", 3, dilation=2, rank=1)[1]
    assert offsets.tolist() == [[-1], [0], [1]]


@pytest.mark.parametrize(
    ("shape", "source", "size", "options", "message"),
    [
        ((27, 2, 2), "pytorch", 3, {}, "source: "),
        ((8, 2, 2), "minkowski", 3, {}, r"expected shape \[27, in, out\], but got \[8, 2, 2\]"),
        ((3, 3, 3, 4, 5), "spconv", 3, {}, r"expected shape \[out, 3, 3, 3, in\]"),
        ((5, 2, 2, 2, 4), "spconv", 2, {"strides": 2}, "padding: is needed"),
        ((3, 3, 4, 5), "open3d", 3, {}, r"expected shape \[3, 3, 3, in, out\]"),
        ((7, 2, 2), "torchsparse", 3, {"region": "cross"}, "region: "),
    ],
)
def test_bad_kernels(shape, source, size, options, message):
    with pytest.raises(ValueError, match=message):
        sc.convert.kernel(np.ones(shape), source, size, **options)


def test_the_recorded_unet_through_names(tmp_path):
    keras.config.set_dtype_policy("float64")
    case, names = Case("minkowski/unet"), {}
    planes = case.params["planes"]

    def named(name, layer):
        names[name] = layer
        return layer

    def unit(x, name, norm_name, *arguments, **options):
        block = M.ConvBlock(*arguments, **options, epsilon=1e-3)  # loading must set epsilon
        names.update({name: block.conv, norm_name: f"{block.name}/norm"})
        return block(x)

    inputs = sc.Input(case["in_feats"].shape[1], dtype="float64")
    x = unit(L.ToSparse()(inputs), "stem", "stem_bn", planes[0])
    x, skips = named("enc0", M.ResidualBlock(planes[0]))(x), []
    for i in (0, 1):
        skips.append(x)
        x = unit(x, f"down.{i}", f"down_bn.{i}", planes[i], 2, 2)
        x = named(f"enc.{i}", M.ResidualBlock(planes[i + 1]))(x)
    for i in (1, 0):
        x = unit(x, f"up.{i}", f"up_bn.{i}", planes[i], 2, 2, transposed=True)
        x = named(f"dec.{i}", M.ResidualBlock(planes[i]))(keras.layers.concatenate([x, skips[i]]))
    model = keras.Model(inputs, named("head", L.Conv3D(case["out_feats"].shape[1], 1))(x))

    np.savez(tmp_path / "unet.npz", **case)
    sc.convert.load(model, tmp_path / "unet.npz", names, prefix="state.")
    batch, case.sources = (
        {"features": np.array(case["in_feats"]), "coordinates": case["in_coords"]},
        {},
    )
    assert "0.001" not in str(model.get_config())
    check(case, lambda _: model(batch, training=True))
    moved = names["enc0"].branch[0].norm.moving_mean
    assert_close(moved, case["new_state.enc0.norm1.bn.running_mean"])


@pytest.mark.parametrize(
    ("variant", "planes", "blocks"),
    [
        ("34B", (2, 4, 8, 16, 16, 8, 4, 2), (2, 3, 4, 6, 2, 2, 2, 2)),
        ("50", (2, 4, 8, 16, 16, 8, 6, 6), (2, 3, 4, 6, 2, 2, 2, 2)),
    ],
)
def test_a_minkunet_checkpoint(rng, variant, planes, blocks):
    x, peer = (
        random_tensor(rng, side=8),
        minkowski.MinkUNet(rng, planes, blocks, variant == "50", 2),
    )
    expected = peer(oracle.Cloud.of(x), classes=5)
    model = M.MinkUNet(3, 5, variant, width=1 / 16, dtype="float64")
    sc.convert.load(model, {"state_dict": {f"module.{k}": v for k, v in peer.state.items()}})
    assert_close(model({"features": x.features, "coordinates": x.coordinates}), expected)


@pytest.fixture
def small(rng):
    peer = minkowski.MinkUNet(rng, (2, 4, 8, 16, 8, 8, 6, 6), [1] * 8, False, 2)
    peer(oracle.Cloud.of(random_tensor(rng, count=3)), classes=5)
    return M.MinkUNet(3, 4, "14A", width=1 / 16), peer.state


def test_all_faults_are_listed_and_nothing_changes(small):
    model, state = small
    before = model.get_weights()
    del state["bn2.bn.running_var"]
    state |= {
        "bn9.bn.bias": np.ones(2),
        "conv0p1s1.kernel": np.ones((27, 3, 2)),
        "bn1.bn.bias": "x",
    }
    with pytest.raises(ValueError, match="does not fit") as error:
        sc.convert.load(model, state)
    assert {line.split(",")[0].strip() for line in str(error.value).splitlines()[1:]} == {
        "extra: bn9.bn.bias",
        "missing: bn2.bn.running_var",
        "misshapen: bn1.bn.bias",
        "misshapen: conv0p1s1.kernel",
        "misshapen: final.bias",
        "misshapen: final.kernel",
    }
    for old, new in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


def test_a_head_for_other_classes_is_kept(small):
    model, state = small
    head = model.get_layer("head").kernel.numpy()
    sc.convert.load(model, state, keep=["head"], epsilon=1e-3)
    assert type(model).from_config(model.get_config()).get_layer("stem").norm.epsilon == 1e-3
    sc.convert.load(model, state, keep=["head"])
    assert_close(model.get_layer("head").kernel, head, 0)
    assert_close(model.get_layer("up0").norm.beta, state["bntr7.bn.bias"], TOLERANCE["float32"])


def plain_model(*layers):
    model = keras.Sequential(layers)
    model.build((None, 3))
    return model


@pytest.mark.parametrize("name", ["spconv/subm_k3_bias", "torchsparse/conv_k4_s1"])
def test_other_sources_and_stock_layers(rng, name):
    keras.config.set_dtype_policy("float64")
    case, weights = recorded(name)
    conv = L.Conv3D(5, case.params["kernel_size"], use_bias="bias" in case)
    model = plain_model(conv, keras.layers.BatchNormalization(), keras.layers.Dense(2))
    gamma, beta, mean, variance, *dense = rng.random((6, 5))
    state = {
        "0.weight" if case.peer == "spconv" else "0.kernel": weights,
        **({"0.bias": case["bias"]} if "bias" in case else {}),
        **{"1.weight": gamma, "1.bias": beta, "1.running_mean": mean, "1.running_var": variance},
        **{"2.weight": np.array(dense), "2.bias": np.ones(2), "unused.weight": np.ones(1)},
    }
    dataset = tf.data.Dataset.from_tensors(case.tensor())
    model.predict(dataset, verbose=0)  # a trace with the old epsilon
    names = {**dict(zip("012", model.layers, strict=True)), "unused": None}
    sc.convert.load(model, state, names, source=case.peer, epsilon=0.25)
    normalized = (case["out_feats"] - mean) / np.sqrt(variance + 0.25) * gamma + beta
    case["out_feats"] = normalized @ np.transpose(dense) + 1
    check(case, lambda _: case.tensor().with_features(model.predict(dataset, verbose=0)))


def test_another_centring_is_refused_with_the_cure():
    keras.config.set_dtype_policy("float64")
    case, weights = recorded("minkowski/conv_k4_s1")
    state = {"c.kernel": weights, "c.bias": case["bias"][None]}
    with pytest.raises(ValueError, match=r"padding=\(0, 0, 0\)"):
        sc.convert.load(plain_model(L.Conv3D(5, 4, name="c")), state, {"c": "c"})
    for options in ({"padding": 0}, {"region": sc.offsets.cube(4, 3, padding=0)[np.r_[5:64, :5]]}):
        model = plain_model(L.Conv3D(5, 4, name="c", **options))
        sc.convert.load(model, state, {"c": "c"})
        check(case, lambda _, model=model: model(case.tensor()))


def test_bad_names_and_files(tmp_path):
    model = plain_model(M.ConvBlock(2, 1, name="block"))
    state = {"a.kernel": np.ones((3, 2)), "b.kernel": np.ones((3, 2))}
    (tmp_path / "cut.npz").write_bytes(b"PK\x03\x04")
    for checkpoint, names, message in [
        (state, None, "names: are needed"),
        (state, {"a": "conv"}, "no layer 'conv'. It has: block, block/conv, block/norm"),
        (state, {"a": "block"}, "missing: a.conv.kernel"),
        (state, {"a": "block/conv", "b": None}, "missing: a name for .*norm/gamma"),
        (state, {"a": "block/conv", "b": "block/conv"}, "named twice: .*a.kernel and b.kernel"),
        (tmp_path / "cut.npz", {}, "is no archive of arrays"),
    ]:
        with pytest.raises(ValueError, match=message):
            sc.convert.load(model, checkpoint, names)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_a_value_error_wherever_the_damage_is(tmp_path, save):
    path, kernel = tmp_path / "a.npz", np.arange(6.0)
    save(path, kernel=kernel)
    whole, refused = path.read_bytes(), 0
    for place in range(len(whole)):
        for flip in (1, 255):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ flip]) + whole[place + 1 :])
            try:
                state = read_state(path, "")
            except ValueError as error:
                assert str(error).startswith("checkpoint: ")
                refused += str(path) in str(error)
            else:  # a byte that means nothing, such as the date
                assert state["kernel"].tolist() == kernel.tolist()
    assert refused > len(whole)
    with path.open("wb") as file:
        np.save(file, kernel)
    with pytest.raises(ValueError, match="a.npz is no archive of arrays"):
        read_state(path, "")
