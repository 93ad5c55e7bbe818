"""Small saved models with their inputs and outputs: `stored.py write|check FOLDER`.

Names after the folder make `write` store only those models.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import zoo
from detectors import detector, scenes, varied
from helpers import assert_close

import tf_sparseconv as sc
from tf_sparseconv.scans._features.by_network import FEATURES
from tf_sparseconv.scans._networks import (
    ScanClassifier,
    ScanOverviewClassifier,
    ScanPointClassifier,
)

L, M = sc.layers, sc.models
ONE_LEVEL = 1 / 255  # another processor's last bit can move a feature to the next int8 level


def of_fixed_rank(x, rank):
    def layer(name, *arguments):
        return getattr(L, name.format(f"{rank}D"))(*arguments)

    x = layer("Conv{}Transpose", 2, 2, 2)(layer("Conv{}", 2, 2, 2)(x))
    x = layer("UpSampling{}")(layer("MaxPooling{}")(layer("DepthwiseConv{}", 2)(x)))
    return layer("SumPooling{}")(layer("AveragePooling{}")(x))


def every_layer(rng):
    inputs, batch, outputs = {}, {}, {}

    def entry(name, parts, values):
        inputs.update({f"{name}_{key}": part for key, part in parts.items()})
        batch.update({f"{name}_{key}": value for key, value in values.items()})
        return parts

    for rank in (1, 2, 4, 3):
        name = f"rank{rank}"
        x = L.ToSparse()(entry(name, sc.Input(4, rank, name=name), zoo.voxel_batch(rng, rank)))
        outputs[name] = of_fixed_rank(x, rank)
    outputs |= zoo.voxel_outputs(x, 3)
    blocks = M.ConvBlock(2), M.ResidualBlock(3), M.Recompute(M.BottleneckBlock(1))
    outputs["blocks"] = blocks[2](blocks[1](blocks[0](x)))
    points = entry("points", sc.PointInput(4, name="points"), zoo.point_batch(rng))
    outputs |= zoo.point_outputs(points, 3)
    widths = {"features": 4, "positions": 3}
    grid = {key: keras.Input((width,), name=f"grid_{key}") for key, width in widths.items()}
    outputs |= zoo.open3d_outputs(entry("grid", grid, zoo.open3d_batch(rng)))
    return zoo.finish(inputs, outputs), batch


@keras.saving.register_keras_serializable("stored")
class Subclassed(sc.Model):
    """Its file holds the types of its inputs, from which it is rebuilt."""

    def __init__(self, filters, **kwargs):
        super().__init__(**kwargs)
        self.conv, self.head = L.Conv3D(filters, 2), keras.layers.Dense(2)

    def call(self, batch):
        x = self.conv(sc.SparseTensor(batch["features"], batch["coordinates"]))
        return self.head(tf.concat([x.F, tf.cast(x.C, x.dtype)], axis=1))


def generative():
    inputs = sc.Input(4)
    x = M.ResNet(4, variant="14", width=1 / 64)(L.ToSparse()(inputs))
    x = sc.Sequential([L.WithTensorStride(2), L.Conv3DTranspose(2, 2, 2, expand=True)])(x)
    return sc.Model(inputs, {"voxels": L.ToCoordinates()(x), "scores": L.ToFeatures()(x)})


def of_attention_and_points():
    inputs = sc.PointInput(4)
    points = L.ContinuousConv(
        4, [1, 2, 3], window_function="poly6", use_dense_layer_for_center=True
    )(L.ToPoints(0.25)(inputs), extents=1.2)
    x = M.TransformerBlock(2, 8, "hilbert")(L.Voxelize()(points))
    outputs = {
        "points": points,
        "patches": L.SerializedAttention(2, 8, "z-trans")(x),
        "windows": L.WindowAttention(1, 2, shift=1)(L.LayerNormalization()(x)),
    }
    return zoo.finish(inputs, outputs)


@keras.saving.register_keras_serializable("stored")
class BoxesAround(keras.layers.Layer):
    """The ops that have no layer."""

    def call(self, features):
        centres = tf.gather(features, sc.ops.farthest_points(features[:, :3], 8))
        boxes = tf.concat([centres[:, :3], tf.abs(centres[:, :3]) + 2, centres[:, 3:]], 1)
        return {
            "iou": sc.ops.box_iou(boxes, boxes),
            "aligned": sc.ops.box_iou(boxes[1:], boxes[:-1], "3d", aligned=True),
            "kept": sc.ops.box_nms(boxes, centres[:, 3], 0.2),
            "holders": sc.ops.points_in_boxes(features[:, :3], boxes),
        }


def conditioned(voxels):
    inputs, words = sc.Input(4), keras.Input((None,), dtype="int32", name="words")
    x = L.ToSparse()(inputs)
    x = L.CrossAttention(2, scale=0.8)([x, keras.layers.Embedding(5, 3, mask_zero=True)(words)])
    x = L.CrossAttention(1, qkv_bias=False)([L.CollapseAxis(-1, "max")(x), x])
    outputs = {"from_above": L.ToFeatures()(x), **BoxesAround()(inputs["features"])}
    clouds = voxels["coordinates"][:, 0].max() + 1
    batch = {**voxels, "words": np.arange(3 * clouds, dtype=np.int32).reshape(-1, 3) % 5}
    return sc.Model({**inputs, "words": words}, outputs), batch


def scan_model(rng, network=ScanPointClassifier, **settings):
    """With every feature that there is. `test_stored_scan_models.py` runs it on raw points."""
    names = "intensity", "return_number", "number_of_returns", "red", "green", "depth"
    attributes = [{"name": name, "mean": 3.0, "deviation": 2.0} for name in names]
    features = [{"name": name} for name in FEATURES[network].names_for(names)]
    classes = [{"name": "ground", "codes": [2]}, {"name": "building", "codes": [6]}]
    batch = zoo.point_batch(rng)
    batch["features"] = rng.normal(size=(len(batch["positions"]), len(features))).astype("f4")
    settings |= {"features": features, "classes": classes, "attributes": attributes}
    return network(voxel_size=0.5, planes=(4, 8), **settings), batch


def quantized():
    inputs = sc.Input(4)
    x = M.ResidualBlock(16)(M.ConvBlock(16)(L.ToSparse()(inputs)))
    return sc.Model(inputs, L.Conv3DTranspose(16, 2, 2)(M.ConvBlock(16, 1)(L.MaxPooling3D()(x))))


def stored_detector():
    rng = np.random.default_rng(0)
    model = varied(detector(velocity=True, max_voxels=50, top_k=6), rng)
    return model, {key: x for key, x in scenes(rng).items() if key in ("positions", "features")}


def models(rng):
    voxels = zoo.voxel_batch(rng)
    voxels["coordinates"][:, 1:] += 2
    names = "log_height", "one", "log_count", "z_mean"
    features = [{"name": name, "mean": 0.0, "deviation": 1.0} for name in names]
    classes = [{"name": "ground", "codes": [2]}, {"name": "building", "codes": [6]}]
    return {
        "layers": every_layer(rng),
        "minkunet": (M.MinkUNet(4, 3, "14", width=1 / 32), voxels),
        "resnet": (M.ResNet(4, 3, "14", width=1 / 64), voxels),
        "second": (M.SECOND(4, (8, 8, 24), width=1 / 8), voxels),
        "spvcnn": (M.SPVCNN(4, 3, 0.25, width=1 / 32), zoo.point_batch(rng)),
        "generative": (generative(), voxels),
        "subclassed": (Subclassed(3), voxels),
        "command": (ScanClassifier(0.5, features, classes, planes=(2, 2)), voxels),
        "scans": scan_model(rng),
        "attention": (of_attention_and_points(), zoo.point_batch(rng)),
        "ptv3": (M.PointTransformerV3(4, 3, **zoo.SMALL_TRANSFORMER), voxels),
        "sonata": (M.PointTransformerV3(4, 3, "sonata", **zoo.SMALL_TRANSFORMER), voxels),
        "quantized": (quantized(), voxels),
        "conditioned": conditioned(voxels),
        "detector": stored_detector(),
        "overview": scan_model(rng, ScanOverviewClassifier, cube_size=2.0, overview_planes=(4, 4)),
    }


def results(model, batch):
    outputs = model(tf.nest.map_structure(tf.constant, batch))
    if isinstance(model, M.CenterPoint):  # as it is served
        outputs = {key: x for key, x in model.decode(outputs).items() if key != "row_splits"}
    outputs = outputs if isinstance(outputs, dict) else {"output": outputs}
    return {key: np.asarray(sc.features(value)) for key, value in outputs.items()}


def write(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    for name, (model, batch) in models(rng).items():
        if names and name not in names:
            continue
        if (folder / f"{name}.keras").exists():
            raise FileExistsError(f"{folder} has {name} already, which must never be rewritten.")
        results(model, batch)  # builds it
        # So that a weight that fails to load is noticed. The detector's are random already.
        for weight in model.weights if name != "detector" else ():
            weight.assign(weight + rng.uniform(0.02, 0.1, weight.shape))
        if name == "quantized":
            model.quantize("int8")
        model.save(folder / f"{name}.keras")
        np.savez(folder / f"{name}.inputs.npz", **batch)
        np.savez(folder / f"{name}.outputs.npz", **results(model, batch))
        if name in ("layers", "attention", "conditioned"):
            model.export(folder / name, verbose=False)
        if name in ("generative", "ptv3", "quantized", "conditioned"):
            sc.serving.export_onnx(model, folder / f"{name}.onnx")
        if name == "detector":
            sc.serving.export(model, folder / name)
            sc.serving.export(model, folder / f"{name}.onnx")


def served(path):
    loaded = tf.saved_model.load(path)
    return lambda batch: loaded.serve(**batch) if path.name == "detector" else loaded.serve(batch)


def check(folder):
    exported = [(path.name, served(path)) for path in folder.iterdir() if path.is_dir()]
    opened = [(path.stem, keras.saving.load_model(path)) for path in folder.glob("*.keras")]
    for name, model in [*opened, *exported]:
        batch, expected = (dict(np.load(folder / f"{name}.{p}.npz")) for p in ("inputs", "outputs"))
        with tf.device("CPU" if name == "quantized" else None):  # a GPU would compute in float
            actual = results(model, batch)
        assert actual.keys() == expected.keys()
        for key, values in expected.items():
            assert values.any(), (name, key)
            assert_close(actual[key], values, ONE_LEVEL if name == "quantized" else 2e-5)
    return dict(opened)


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
