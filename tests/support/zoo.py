"""Every layer in small models of any rank, for tests that apply to them all."""

import keras
import numpy as np
from helpers import random_voxels

import tf_sparseconv as sc

L = sc.layers
SMALL_TRANSFORMER = {
    "stride": (2,),
    "enc_depths": (2, 1),
    "enc_channels": (4, 8),
    "enc_num_head": (1, 2),
    "enc_patch_size": 8,
    "dec_depths": (1,),
    "dec_channels": (6,),
    "dec_num_head": (2,),
}


def voxel_outputs(x, rank):
    down = L.Conv(rank, 4, 2, 2, activation="relu")(x)
    grown = L.ConvTranspose(rank, 3, 2, 2, expand=True, activation="tanh")(down)
    per_item = L.GlobalAveragePooling()(x)
    gate = keras.layers.Dense(1, "sigmoid")(x)
    off_centre = [[1] + [0] * (rank - 1)]
    return {
        "down": down,
        "grown": grown,
        "up": L.ConvTranspose(rank, 2, 2, 2, normalize=True)(down),
        "target": L.Conv(rank, 2, 3, region="cross", dilation_rate=2)([x, grown], importance=gate),
        "custom": L.Conv(rank, 4, region=off_centre, groups=2, kernel_regularizer="l2")(x),
        "bounded": L.Conv(rank, 2, 2, 2, padding=1, expand=True, out_shape=2)(x),
        "depthwise": L.DepthwiseConv(rank, 2, depth_multiplier=2)(x),
        "max": L.MaxPooling(rank)(x),
        "mean": L.AveragePooling(rank, 3, 1, region="cross")(x),
        "sum": L.SumPooling(rank, expand=True)(x),
        "upsampled": L.UpSampling(rank)([down, x]),
        "global mean": per_item,
        "global max": L.GlobalMaxPooling()(x),
        "global sum": L.GlobalSumPooling()(x),
        **{
            f"broadcast {m}": L.Broadcast(m)([x, per_item])
            for m in ("add", "multiply", "concatenate")
        },
        "batch norm": L.BatchNormalization("relu")(x),
        "instance norm": L.InstanceNormalization()(x),
        "group norm": L.GroupNormalization(2)(x),
        "pruned": L.Conv(rank, 2, 2)(L.Prune()([x, x[:, :1] > 0])),
        "union": L.Union()([x, L.Conv(rank, 4, region=off_centre, expand=True)(x)]),
        "joined": L.ConcatenateUnion()([x, grown]),
        "pointwise": L.Pointwise(keras.layers.RMSNormalization())(x),
        "rescaled": keras.layers.Rescaling(1)(L.ToCoordinates(rank)(L.WithTensorStride(4)(down))),
        "dense": L.ToDense([3] * rank, origin=-2)(down),
    }


def finish(inputs, outputs):
    plain = {k: L.ToFeatures()(v) if len(v.shape) == 2 else v for k, v in outputs.items()}
    return keras.Model(inputs, {key.replace(" ", "_"): value for key, value in plain.items()})


def voxel_model(rank=3):
    inputs = sc.Input(4, rank)
    return finish(inputs, voxel_outputs(L.ToSparse(duplicates="mean")(inputs), rank))


def voxel_batch(rng, rank=3, count=40):
    voxels = random_voxels(rng, count, rank, side=4)
    return {"features": rng.normal(size=(len(voxels), 4)).astype(np.float32), "coordinates": voxels}


def point_outputs(inputs, rank):
    points = keras.layers.Dense(4)(L.ToPoints(0.25)(inputs))
    x = L.Conv(rank, 4, 2)(L.Voxelize("max", tensor_stride=2)(points))
    return {
        "onto": L.Voxelize("first")([points, x]),
        "nearest": L.BatchNormalization()(L.Devoxelize()([x, points]) + points),
        "linear": L.InstanceNormalization()(L.Devoxelize("linear", normalize=True)([x, points])),
        "pooled": L.GlobalMaxPooling()(points),
    }


def point_model(rank=3):
    inputs = sc.PointInput(4, rank)
    return finish(inputs, point_outputs(inputs, rank))


def point_batch(rng, rank=3, count=40):
    return {
        "features": rng.normal(size=(count, 4)).astype(np.float32),
        "positions": 6_277_500 + rng.random((count, rank)),
        "batch_index": rng.integers(0, 2, count).astype(np.int32),
    }


def open3d_outputs(inputs):
    places = inputs["positions"], inputs["positions"]
    y = L.SparseConv(3, [3] * 3, "relu", normalize=True)(
        inputs["features"], *places, voxel_size=0.5
    )
    up = L.SparseConvTranspose(2, [2] * 3, offset=[0.5] * 3)
    return {"y": up(y, *places, voxel_size=0.5)}


def open3d_model():
    inputs = {key: keras.Input((n,), name=key) for key, n in (("features", 4), ("positions", 3))}
    return keras.Model(inputs, open3d_outputs(inputs))


def open3d_batch(rng, count=40):
    batch = voxel_batch(rng, count=count)
    return {"features": batch["features"], "positions": np.float32(batch["coordinates"][:, 1:] / 2)}


@keras.saving.register_keras_serializable("tests")
class UsersLayer(keras.layers.Layer):
    """Written with the functions, and with no `compute_output_shape`."""

    def build(self, shape):
        self.kernel = self.add_weight(shape=(8, shape[1], 4))

    def call(self, x):
        y = sc.nn.conv(x, self.kernel, sc.offsets.cube(2, 3), 2)
        y = sc.nn.unpool(y, sc.offsets.cube(2, 3), 2, expand=True)
        y = sc.nn.concat_union([sc.nn.prune(y, sc.features(y)[:, 0] > 0), x])
        return y * sc.nn.broadcast(y, sc.nn.global_pool(y))


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.entry, self.own = L.ToSparse(), UsersLayer()
        self.inner = keras.Sequential([L.Conv3D(5, 3), L.BatchNormalization(), keras.layers.ReLU()])
        self.head = keras.layers.Dense(2)

    def call(self, inputs):
        return {"y": sc.features(self.head(self.inner(self.own(self.entry(inputs)))))}


@keras.saving.register_keras_serializable("tests")
class SubclassedOnPoints(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.autocast = False
        self.entry, self.conv = L.ToPoints(0.25), L.Conv3D(2, 3)

    def call(self, inputs):
        points = self.entry(inputs)
        return {"y": points.devoxelize(self.conv(points.splat()), "linear").features}


def nested_model():
    features = keras.Input((4,))
    inner = keras.Model(features, UsersLayer()(L.Conv3D(4, 3)(features)))
    inputs = sc.Input(4)
    return finish(inputs, {"y": inner(L.ToSparse()(inputs))})


def attention_model():
    """With a continuous convolution too. These layers do not work in every rank."""
    inputs = sc.PointInput(4)
    points = L.ContinuousConv(4, 2, window_function="poly6")(L.ToPoints(0.25)(inputs), extents=1.5)
    x = L.SerializedAttention(2, 8)(L.LayerNormalization()(L.Voxelize()(points)))
    from_above = L.CollapseAxis(-1, "max")(L.CrossAttention(2)([x, points]))
    return finish(
        inputs, {"points": points, "windows": L.WindowAttention(1, 2)(x), "from above": from_above}
    )


MODELS = {
    "attention": (attention_model, point_batch),
    "voxels": (voxel_model, voxel_batch),
    "points": (point_model, point_batch),
    "open3d": (open3d_model, open3d_batch),
    "subclassed": (Subclassed, voxel_batch),
    "subclassed_on_points": (SubclassedOnPoints, point_batch),
    "nested": (nested_model, voxel_batch),
}
