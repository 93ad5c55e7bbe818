"""This library, through `tf.function`."""

import os
import re
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_sparseconv as sc

from .. import boxes
from ..inputs import CLASSES, NEAREST, RADIUS, SAMPLES, Inputs
from ..ptv3_weights import state_dict
from ..worker import resident_mb
from ._our_centerpoint import detection, export_detector  # noqa: F401 (the worker calls it)
from ._tensorflow import Run, differentiated, list_case, point_case, traced

VERSION = f"{sc.__version__} ({sc._native.instruction_set()})"
CUBE, CELL = sc.offsets.cube(3, 3), sc.offsets.cube(2, 3)


def _convolve(x: sc.SparseTensor, kernel: tf.Tensor, groups: int = 1) -> tf.Tensor:
    return sc.nn.conv(x, kernel, CUBE, groups=groups).features


def _convolution(kind: str, inputs: Inputs, width: int) -> Run:
    x, kernel, gradient = inputs.convolution(width)
    if kind == "fresh":
        return traced(
            lambda f, c, w: _convolve(sc.SparseTensor(f, c), w), x, inputs.coordinates, kernel
        )
    return differentiated(_convolve, kind, gradient, sc.SparseTensor(x, inputs.coordinates), kernel)


def _layer(kind: str, inputs: Inputs, width: int) -> Run | None:
    x = sc.SparseTensor(inputs.normal("x", inputs.rows, width), inputs.coordinates)
    if kind in ("max-pool", "mean-pool"):
        return traced(lambda x: sc.nn.pool(x, CUBE, reduce=kind.partition("-")[0]).features, x)
    if kind == "strided-max-pool":
        return traced(lambda x: sc.nn.pool(x, CELL, 2).features, x)
    if kind == "depthwise":
        return traced(_convolve, x, inputs.kernel("kernel", 27, 1, width), width)
    if kind == "union":
        other = sc.SparseTensor(inputs.normal("other", inputs.rows, width), inputs.shifted())
        # The maps are reused for as long as one result lives, so one is passed along.
        return traced(lambda a, b, _: (a + b).features, x, other, x + other)
    points = sc.PointTensor(inputs.normal("points", len(inputs.positions), width), inputs.positions)
    if kind == "voxelize":
        return traced(lambda p: p.voxelize().features, points)
    if kind.startswith("devoxelize"):
        return traced(lambda p, x: p.devoxelize(x, kind.partition("-")[2]).features, points, x)
    return None


def _kernels(model: keras.Model) -> dict[str, Any]:
    """By the names that seed them."""
    kernels = {"head": model.get_layer("head").kernel}
    for layer in model.layers:
        if isinstance(layer, sc.models.ConvBlock):
            kernels[layer.name] = layer.conv.kernel
        if isinstance(layer, sc.models.ResidualBlock):
            for block in filter(None, [*layer.branch, layer.shortcut]):
                kernels[f"{layer.name}_{block.name}"] = block.conv.kernel
    return kernels


def _unet(inputs: Inputs) -> keras.Model:
    model = sc.models.MinkUNet(4, CLASSES)
    for name, kernel in _kernels(model).items():
        kernel.assign(inputs.kernel(name, *kernel.shape))
    return model


def _parameters(model: keras.Model) -> int:
    return sum(np.prod(weight.shape) for weight in model.trainable_weights)


def export_network(inputs: Inputs, folder: str) -> dict[str, dict[str, str]]:
    """For each form, the environment in which the side `exported` runs it."""
    model, (usual, portable, file) = _unet(inputs), (f"{folder}/{x}" for x in ("m", "p", "m.onnx"))
    np.save(f"{folder}/parameters.npy", _parameters(model))
    model.export(usual, verbose=False)
    sc.serving.export_portable(model, portable)
    sc.serving.export_onnx(model, file)
    forms = {
        "SavedModel": (usual, sc.serving.op_library()),
        "portable SavedModel": (portable, ""),
        "ONNX": (file, ""),
        "ONNX with our library": (file, sc.serving.onnx_library()),
    }
    names = "BENCHMARK_MODEL", "BENCHMARK_LIBRARY"
    return {form: dict(zip(names, map(str, forms[form]), strict=True)) for form in forms}


def _network(training: bool, inputs: Inputs) -> Run:
    keras.config.set_dtype_policy(os.environ.get("BENCHMARK_POLICY", "float32"))
    model = _unet(inputs)
    order = np.arange(inputs.rows)
    if os.environ.get("BENCHMARK_SHUFFLE"):
        np.random.default_rng(0).shuffle(order)
    features = inputs.normal("x", inputs.rows, 4)
    batch = {"features": features[order], "coordinates": inputs.coordinates[order]}
    parameters = _parameters(model)
    if os.environ.get("BENCHMARK_INT8"):
        model.quantize("int8")
    if not training:
        back = np.argsort(order)
        return lambda: [np.float32(model.predict_on_batch(batch)[back]), parameters]
    return _training(model, batch, inputs.labels()[order])


def _transformer(training: bool, inputs: Inputs, rows: int | None = None) -> Run:
    """Nothing is random, so that its results can be compared."""
    model = sc.models.PointTransformerV3(4, CLASSES, drop_path=0, shuffle_orders=False)
    sc.convert.load(model, state_dict(inputs), source="pointcept")
    voxels = inputs.coordinates if rows is None else _side_by_side(inputs, rows)
    batch = {"features": inputs.normal("x", len(voxels), 4), "coordinates": voxels}
    if training:
        return _training(model, batch, inputs.labels())
    return lambda: [model.predict_on_batch(batch)]


def _training(model: keras.Model, batch: Any, labels: np.ndarray) -> Run:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(1e-3), loss)
    # TensorFlow's tuning thread can miss the end of an epoch, and `fit` then waits for it to wake.
    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = tf.data.Dataset.from_tensors((batch, labels)).with_options(options)
    return lambda: model.fit(dataset, shuffle=False, verbose=0).history["loss"]


def _attention(kind: str, inputs: Inputs) -> Run:
    arrays = inputs.attention()
    splits = np.arange(arrays.shape[1] + 1) * arrays.shape[2]

    def run(upstream: tf.Tensor, *qkv: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(qkv)
            y = sc.ops.segment_attention(*qkv, splits)
        gradients = () if kind == "forward" else tape.gradient(y, qkv, upstream)
        return [tf.reshape(each, arrays.shape[1:]) for each in (y, *gradients)]

    *qkv, upstream = arrays.reshape(4, -1, *arrays.shape[3:])
    return traced(run, upstream, *qkv)


def _points(kind: str, inputs: Inputs, count: int | None = None) -> Run:
    if kind == "farthest":  # in the order of their rows, as Open3D gives them
        return traced(
            lambda x: tf.gather(x, tf.sort(sc.ops.farthest_points(x, SAMPLES))), inputs.points
        )
    return point_case(
        kind,
        inputs,
        lambda points: sc.ops.fixed_radius_search(points, points, RADIUS),
        lambda points: sc.ops.knn_search(points, points, NEAREST, return_distances=True),
        sc.ops.continuous_conv,
        inputs.points if count is None else inputs.points_side_by_side(count),
    )


def network_gigaflop(inputs: Inputs) -> float:
    """Of the convolutions in one forward pass, products with zeros included."""
    manager = sc.SparseTensor(np.ones((inputs.rows, 1)), inputs.coordinates).manager
    total = 0
    for name, kernel in _kernels(sc.models.MinkUNet(4, CLASSES)).items():
        level = re.search(r"\d", name)
        stride = 2 ** (int(level[0]) + name.startswith("encoder")) if level else 1
        size = {125: 5, 27: 3}.get(kernel.shape[0], 1)  # with size 2, each finer voxel has one pair
        lists = manager.kernel_map(sc.offsets.cube(size, 3), stride, stride)
        total += 2 * len(lists.neighbors_index) * kernel.shape[1] * kernel.shape[2]
    return total / 1e9


def _side_by_side(inputs: Inputs, rows: int) -> np.ndarray:
    """So many voxels, of copies of the cloud."""
    shifts = np.arange(-(-rows // inputs.rows)) * (inputs.coordinates[:, 1].max() + 2)
    copies = [inputs.coordinates + np.int32([0, shift, 0, 0]) for shift in shifts]
    return np.concatenate(copies)[:rows]


def _large_cloud(inputs: Inputs, rows: int) -> Run:
    """Sets, maps and one convolution."""
    run = traced(
        lambda f, c, w: _convolve(sc.SparseTensor(f, c), w),
        tf.ones([rows, 32]),
        _side_by_side(inputs, rows),
        inputs.kernel("kernel", 27, 32, 32),
    )
    return lambda: [run()[0][0]]


def _boxes(kind: str, points: int = 0) -> Run:
    if kind == "nms":
        return traced(sc.ops.box_nms, *boxes.proposals(4096), boxes.THRESHOLD)
    if kind == "points":
        return traced(sc.ops.points_in_boxes, *boxes.scene(points))
    return traced(sc.ops.box_iou, *boxes.two_sets(), kind.removeprefix("iou-"))


def setup(name: str, inputs: Inputs) -> Run | None:
    kind, *rest = name.removeprefix("own ").split()
    if kind == "lists":
        return list_case(sc.ops.sparse_conv, rest[0], inputs, int(rest[1]))
    if kind.startswith(("forward", "fresh")):
        return _convolution(kind, inputs, int(rest[0]))
    if kind.startswith("MinkUNet18"):
        return _network(kind.endswith("training"), inputs)
    if kind == "attention":
        return _attention(rest[0], inputs)
    if kind == "CenterPoint":
        return detection(name, inputs)
    if kind.startswith("PTv3"):
        return _transformer(kind.endswith("training"), inputs, *map(int, rest))
    if kind == "points":
        return _points(rest[0], inputs, *map(int, rest[1:]))
    if kind == "boxes":
        return _boxes(rest[0], *map(int, rest[1:]))
    if kind == "voxels":
        return _large_cloud(inputs, int(rest[0]))
    return None if kind in ("map", "gemm") else _layer(kind, inputs, int(rest[0]))


def scratch(inputs: Inputs) -> dict[str, list[float]]:
    """The allocator's peak beyond operands, map and results."""
    rows = {}
    for kind in ("forward", "forward+backward"):
        for width in (32, 64, 128):
            run = _convolution(kind, inputs, width)
            run()
            tf.config.experimental.reset_memory_stats("CPU:0")
            results = run()
            used = tf.config.experimental.get_memory_info("CPU:0")
            sizes = used["peak"] - used["current"], results[0].numpy().nbytes, 27 * width**2 * 4
            rows[f"{kind} {width}"] = [size / 2**20 for size in sizes]
            del results  # or freeing them would count as the next case's scratch
    return rows


def resident_over_steps(inputs: Inputs) -> dict[str, int]:
    """1,000 training steps on fresh clouds, through every kind of map."""

    @tf.function(reduce_retracing=True)
    def step(positions: tf.Tensor, kernel: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(kernel)
            points = sc.PointTensor(tf.ones([tf.shape(positions)[0], 8]), positions)
            x = sc.nn.conv(points.voxelize(), kernel, CELL)
            grown = sc.nn.conv_transpose(sc.nn.pool(x, CELL, 2), kernel, CELL, 2, expand=True)
            y = sc.nn.prune(grown, grown[:, :1] > 0) + x
            total = sc.nn.global_pool(points.devoxelize(y, "linear"))
        return tape.gradient(total, kernel)

    rng, kernel, resident = np.random.default_rng(0), tf.constant(inputs.kernel("k", 8, 8, 8)), {}
    for count in range(1, 1001):
        first = rng.integers(len(inputs.positions) // 2)
        step(inputs.positions[first : first + rng.integers(5000, 20000)] + rng.random(3), kernel)
        if count in (100, 250, 500, 750, 1000):
            resident[str(count)] = round(resident_mb("VmRSS"))
    return resident
