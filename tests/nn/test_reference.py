"""Every case recorded from other libraries: outputs, and gradients where they were recorded."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import assert_close
from recorded import NAMES, Case, check

import tf_sparseconv as sc

# Where this library chooses otherwise. Each has a test of its own, at the end.
DIFFERENT = {
    "minkowski/binary_mul": "a product needs the same voxels, not an asymmetric union",
    "minkowski/conv_expand_k2_s1": "the peer expands even kernels to the side they do not read",
}


def convolution(case, **where):
    op, x, kernel, groups = case.params["op"], case.tensor(), case["weight"], 1
    if op == "channelwise_conv":
        kernel, groups = kernel[:, None], kernel.shape[1]
    function = sc.nn.conv_transpose if "transpose" in op else sc.nn.conv
    where = where or case.window("transpose" in op)
    y = function(x, kernel, case.offsets(), case.params["stride"], groups=groups, **where)
    return y + case["bias"] if "bias" in case else y


def pooling(case):
    x, strides = case.tensor(), case.params["stride"]
    if case.params["op"] == "pool":
        return sc.nn.pool(x, case.offsets(), strides, reduce=case.mode)
    return sc.nn.unpool(x, case.offsets(), strides, **case.window(True))


def broadcast(case):
    per_item = tf.gather(case["global_feats"], np.argsort(case["global_coords"][:, 0]))
    mode = {"add": "add", "mul": "multiply", "concat": "concatenate"}[case.mode]
    return sc.layers.Broadcast(mode, dtype="float64")([case.tensor(), per_item])


def with_weights(layer, call, **weights):
    """Runs a layer with the case's tensors for its weights, so that gradients reach those."""
    with keras.StatelessScope([(getattr(layer, key), value) for key, value in weights.items()]):
        return call()


def normalization(case):
    p, x = case.params, case.tensor()
    weights, options = {"gamma": case["weight"], "beta": case["bias"]}, {}
    if p["op"] == "instance_norm":
        layer = sc.layers.InstanceNormalization(epsilon=p["eps"], dtype="float64")
    else:
        layer = sc.layers.BatchNormalization(epsilon=p["eps"], dtype="float64")
        weights |= {"moving_mean": case["running_mean"], "moving_variance": case["running_var"]}
        options = {"training": p["training"]}
    layer.build(x.shape)
    return with_weights(layer, lambda: layer(x, **options), **weights)


def dense(case):
    p = case.params
    stride = p["in_tensor_stride"] if p["contract_stride"] else 1
    x = sc.SparseTensor(case["in_feats"], case["in_coords"], tensor_stride=stride)
    case["out_feats"] = case["out_dense"]
    return tf.transpose(x.to_dense(origin=p["min_coordinate"]), [0, 4, 1, 2, 3])


def voxelize(case):
    points, stride = case.points(), case.params["tensor_stride"]
    if case.params["op"] == "point_to_voxel":
        return points.voxelize(target=case.target(stride))
    x = points.voxelize(case.mode, stride)
    return points.devoxelize(x) if case.params["op"] == "field_sparse_slice" else x


def devoxelize(case):
    key = "query_coords" if "query_coords" in case else "point_coords"
    points = case.points(key, np.zeros((len(case[key]), 1)))
    return points.devoxelize(case.tensor(), "linear", normalize=case.peer == "torchsparse")


def unet(case):
    def conv(x, name, size, strides=1, function=sc.nn.conv):
        kernel = case[f"state.{name}.kernel"]
        if size == 1:
            return function(x, kernel[None], [[0, 0, 0]])
        return function(x, kernel, case[f"kernel_offsets_k{size}"], strides)

    def norm(x, name, activation="relu"):
        layer = sc.layers.BatchNormalization(activation, epsilon=1e-5, dtype="float64")
        layer.build(x.shape)
        weights = {"gamma": case[f"state.{name}.bn.weight"], "beta": case[f"state.{name}.bn.bias"]}
        return with_weights(layer, lambda: layer(x, training=True), **weights)

    def block(x, name):
        y = norm(conv(x, f"{name}.conv1", 3), f"{name}.norm1")
        y = norm(conv(y, f"{name}.conv2", 3), f"{name}.norm2", None)
        if x.shape[1] != y.shape[1]:
            x = norm(conv(x, f"{name}.downsample.0", 1), f"{name}.downsample.1", None)
        return tf.nn.relu(x + y)

    x, skips = block(norm(conv(case.tensor(), "stem", 3), "stem_bn"), "enc0"), []
    for i in range(2):
        skips.append(x)
        x = block(norm(conv(x, f"down.{i}", 2, 2), f"down_bn.{i}"), f"enc.{i}")
    for i in (1, 0):
        x = norm(conv(x, f"up.{i}", 2, 2, sc.nn.conv_transpose), f"up_bn.{i}")
        x = block(tf.concat([x, skips[i]], 1), f"dec.{i}")
    return conv(x, "head", 1) + case["state.head.bias"]


def spconv(case):
    """spconv divides coordinates by the stride, so the coarse side's are multiplied back."""
    p, op = case.params, case.params["op"]
    transposed, scale = "Transpose" in op or "Inverse" in op, np.array([1, *p["stride"]])
    coarse = "in_coords" if transposed else "out_coords"
    case[coarse] = case[coarse] * scale
    p["in_tensor_stride"] = p["stride"] if transposed else 1
    offsets = sc.offsets.cube(p["kernel_size"], 3, dilation=p["dilation"], padding=p["padding"])
    np.testing.assert_array_equal(offsets, case["kernel_offsets"])
    where = {"expand": True, "out_shape": p["out_spatial_shape"]}
    where = {"SubMConv3d": {}, "SparseInverseConv3d": {"target": case.target(1)}}.get(op, where)
    if "Pool" in op:
        return sc.nn.pool(case.tensor(), offsets, p["stride"], **where)
    weight = case["weight"]
    kernel = tf.transpose(tf.reshape(weight, [len(weight), len(offsets), -1]), [1, 2, 0])
    function = sc.nn.conv_transpose if transposed else sc.nn.conv
    y = function(case.tensor(), kernel, offsets, p["stride"], **where)
    return y + case["bias"] if "bias" in case else y


def open3d_op(case):
    arguments = {k: v for k, v in case.items() if not k.startswith(("grad_", "out_feats"))}
    return getattr(sc.ops, case.params["op"])(**arguments, normalize=case.params["normalize"])


def open3d_layer(case):
    p = case.params
    layer = getattr(sc.layers, p["op"])(
        case["bias"].shape[0], p["kernel_size"], normalize=p["normalize"]
    )
    layer.build(case["inp_features"].shape)
    arguments = [
        case["inp_features"],
        case["inp_positions"],
        case["out_positions"],
        p["voxel_size"],
    ]
    importance = case.get("inp_importance", case.get("out_importance"))
    return with_weights(
        layer, lambda: layer(*arguments, importance), kernel=case["kernel"], bias=case["bias"]
    )


RUNNERS = {
    **dict.fromkeys(
        ["conv", "conv_transpose", "generative_conv_transpose", "channelwise_conv"], convolution
    ),
    **dict.fromkeys(["pool", "pool_transpose"], pooling),
    **dict.fromkeys(["batch_norm", "instance_norm"], normalization),
    **dict.fromkeys(["field_sparse", "field_sparse_slice", "point_to_voxel"], voxelize),
    **dict.fromkeys(["interpolate", "voxel_to_point"], devoxelize),
    **dict.fromkeys(["sparse_conv", "sparse_conv_transpose"], open3d_op),
    **dict.fromkeys(["SparseConv", "SparseConvTranspose"], open3d_layer),
    "binary": lambda c: {"add": tf.add, "sub": tf.subtract}[c.mode](c.tensor("_0"), c.tensor("_1")),
    "broadcast": broadcast,
    "dense": dense,
    "global_pool": lambda c: tf.gather(
        sc.nn.global_pool(c.tensor(), c.mode), c["out_coords"][:, 0]
    ),
    "prune": lambda case: sc.nn.prune(case.tensor(), case["mask"]),
    "splat": lambda case: case.points().splat(),
    "unet": unet,
    "union": lambda case: sc.nn.union([case.tensor(f"_{i}") for i in range(3)]),
}


def named(*parts):
    return [name for name in NAMES if any(part in name for part in parts)]


OWN_TESTS = [*DIFFERENT, *named("invert_neighbors", "reduce_subarrays", "sparse_quantize")]


def test_all_cases_are_present():
    assert len(NAMES) == 136
    assert {name for name in NAMES if "quirk" in Case(name).params} == set(DIFFERENT)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in OWN_TESTS])
def test_case(name):
    case = Case(name)
    check(case, spconv if case.peer == "spconv" else RUNNERS[case.params["op"]])


@pytest.mark.parametrize("name", named("open3d/sparse_conv"))
def test_backprop_filter(name):
    case = Case(name)
    skipped = ("grad_", "out_feats", "inp_neighbors_index")
    arguments = {key: value for key, value in case.items() if not key.startswith(skipped)}
    gradient = getattr(sc.ops, case.params["op"] + "_backprop_filter")(
        **arguments, out_features_gradient=case["grad_out"], normalize=case.params["normalize"]
    )
    # Open3D's is wrong for a repeated kernel index, so none was recorded. But the op is linear.
    product = np.vdot(case["out_feats"], case["grad_out"])
    np.testing.assert_allclose(np.vdot(gradient, case["filters"]), product, rtol=1e-4)
    if "grad_filters" in case:
        assert_close(gradient, case["grad_filters"], case.tolerance)


@pytest.mark.parametrize("name", named("invert_neighbors"))
def test_invert_neighbors_list(name):
    case = Case(name)
    keys = ["neighbors_index", "neighbors_row_splits", "neighbors_attributes"]
    ours = sc.ops.invert_neighbors_list(
        case.params["num_points"], *(case[f"inp_{k}"] for k in keys)
    )

    def entries(index, splits, attributes):
        rows = np.repeat(np.arange(len(splits) - 1), np.diff(splits))
        table = np.column_stack([rows, index, np.reshape(attributes, (len(rows), -1))])
        return sorted(table.tolist())

    assert entries(*ours) == entries(*(case[f"out_{key}"] for key in keys))


@pytest.mark.parametrize("name", named("reduce_subarrays"))
def test_reduce_subarrays_sum(name):
    case = Case(name)
    sums = sc.ops.reduce_subarrays_sum(case["values"], case["row_splits"])
    assert sums.dtype == case["sums"].dtype
    assert_close(sums, case["sums"], case.tolerance)


def test_quantize():
    case = Case("minkowski/sparse_quantize")
    voxels = sc.data.quantize(
        case["points"], 0.375, case["in_feats"], case["labels"], reduce="first", ignore_label=-100
    )
    # The peer often puts the ignore label on the wrong voxel, so a brute force's labels are used.
    keys = ["out_coords", "out_feats", "bruteforce_labels", "unique_index", "inverse_index"]
    for ours, key in zip(voxels[:5], keys, strict=True):
        np.testing.assert_array_equal(ours, case[key])


def test_moving_statistics_differ_only_in_the_biased_variance():
    """Keras averages the biased variance; PyTorch the unbiased one."""
    case = Case("minkowski/batch_norm_train")
    layer = sc.layers.BatchNormalization(momentum=0.9, epsilon=1e-5, dtype="float64")
    layer.build(case["in_feats"].shape)
    layer.set_weights([case[key] for key in ("weight", "bias", "running_mean", "running_var")])
    layer(case.tensor(), training=True)
    rows, kept = len(case["in_feats"]), 0.9 * case["running_var"]
    assert_close(layer.moving_mean, case["new_running_mean"])
    assert_close(layer.moving_variance, kept + (case["new_running_var"] - kept) * (rows - 1) / rows)


def test_product_of_different_voxels_is_refused():
    case = Case("minkowski/binary_mul")
    with pytest.raises(tf.errors.InvalidArgumentError, match="union or concat_union"):
        case.tensor("_0") * case.tensor("_1")


def test_even_expansion_agrees_on_the_peers_voxels():
    check(Case("minkowski/conv_expand_k2_s1"), lambda c: convolution(c, target=c.target(1)))
