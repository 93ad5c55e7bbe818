"""Trains a small Point Transformer V3 and a small U-Net on aerial LiDAR, and scores both."""

import argparse
import math
import time

import keras
import numpy as np
import tensorflow as tf

import tf_sparseconv as sc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--train", nargs="+", required=True, help="classified LAS or LAZ files")
parser.add_argument("--test", nargs="+", required=True, help="others, to score on")
parser.add_argument("--steps", type=int, default=400)
arguments = parser.parse_args()

VOXEL_SIZE, CROP_SIZE = 0.5, 24  # metres
CLASSES = {"other": [1], "ground": [2], "vegetation": [3, 4, 5], "building": [6]}
CLASS_OF_CODE = np.full(256, -1, np.int32)
for number, codes in enumerate(CLASSES.values()):
    CLASS_OF_CODE[codes] = number


def described(cloud: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Gives each point its height above the cloud's low points, and its share of a pulse."""
    z = cloud["positions"][:, 2:]
    height = tf.cast(z - keras.ops.quantile(z, 0.02), tf.float32)
    returns = tf.maximum(cloud["features"], 1)
    features = [tf.math.asinh(height), returns[:, :1] / returns[:, 1:], 1 / returns[:, 1:]]
    return {**cloud, "features": tf.concat(features, 1)}


def read(paths: list[str]) -> tf.data.Dataset:
    clouds = sc.data.read_clouds(paths, ["return_number", "number_of_returns"], "classification")
    return clouds.map(lambda c: {**c, "labels": tf.gather(CLASS_OF_CODE, c["labels"])}).cache()


def train(model: sc.Model, learning_rate: float) -> None:
    crops = sc.data.crop(read(arguments.train).repeat(), [CROP_SIZE, CROP_SIZE, math.inf], seed=0)
    voxels = sc.data.voxelize(sc.data.augment(crops.map(described), seed=0), VOXEL_SIZE)
    rate = keras.optimizers.schedules.CosineDecay(learning_rate, arguments.steps)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.05), loss)
    model.fit(sc.data.batch(voxels, 2), steps_per_epoch=arguments.steps, shuffle=False, verbose=0)


def mean_iou(model: sc.Model) -> float:
    """Over points, each of which gets its voxel's class."""
    metric = keras.metrics.MeanIoU(len(CLASSES), ignore_class=-1)
    for cloud in read(arguments.test).map(described).as_numpy_iterator():
        positions = cloud["positions"] - cloud["positions"].min(axis=0)
        voxels = sc.data.quantize(positions, VOXEL_SIZE, features=cloud["features"])
        x = sc.SparseTensor(voxels.features, np.pad(voxels.coordinates, [(0, 0), (1, 0)]))
        metric.update_state(cloud["labels"], np.argmax(model(x), axis=1)[voxels.inverse])
    return float(metric.result())


keras.utils.set_random_seed(0)
networks = {
    # Sonata's layer normalisation has no moving statistics, which a short run would leave behind.
    "PTv3": sc.models.PointTransformerV3(
        3,
        len(CLASSES),
        "sonata",
        stride=(2, 2, 2),
        enc_depths=(1, 1, 2, 1),
        enc_channels=(16, 32, 48, 64),
        enc_num_head=(1, 2, 3, 4),
        enc_patch_size=128,
        dec_depths=(1, 1, 1),
        dec_channels=(32, 32, 48),
        dec_num_head=(2, 2, 3),
        mlp_ratio=2,
        drop_path=0,
    ),
    "U-Net": sc.models.MinkUNet(3, len(CLASSES), "14", width=0.25),
}
for name, network in networks.items():
    start = time.perf_counter()
    train(network, learning_rate=4e-3)
    cost = f"{network.count_params():,} weights, {time.perf_counter() - start:.0f} s"
    print(f"{name} ({cost}): mean IoU {mean_iou(network):.3f}", flush=True)
