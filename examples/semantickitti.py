"""Trains a U-Net on a folder in SemanticKITTI's layout, and scores its points."""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_sparseconv as sc

CLASSES = sc.data.SEMANTIC_KITTI_CLASSES
THINGS = range(CLASSES.index("road"))  # vehicles and people
FEATURES = ["x", "y", "z", "intensity"]
VOXEL_SIZE = 0.05  # metres


def scans(folder: Path, sequences: list[int]) -> list[str]:
    found = [path for each in sequences for path in folder.glob(f"{each:02}/velodyne/[!.]*.bin")]
    if not found:
        raise SystemExit(f"Found no scans such as {folder}/{sequences[0]:02}/velodyne/000000.bin.")
    return sorted(map(str, found))


def read(paths: list[str] | tf.data.Dataset) -> tf.data.Dataset:
    return sc.data.read_clouds(paths, FEATURES, "label", label_map="semantickitti")


def training_batches(paths: list[str], size: int) -> tf.data.Dataset:
    clouds = read(tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths), seed=0).repeat())
    clouds = sc.data.mix(clouds, "laser", 0.5, seed=1)
    clouds = sc.data.mix(clouds, "polar", 0.5, seed=2, paste=THINGS)
    clouds = sc.data.augment(clouds, scale=(0.95, 1.05), seed=3)
    voxels = sc.data.voxelize(clouds, VOXEL_SIZE, label_reduce="majority")
    return sc.data.batch(voxels, size).prefetch(2)


def loss(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    entropy = keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)
    return tf.reduce_mean(entropy) + sc.losses.Lovasz()(labels, logits)


def ious_of_points(model: sc.Model, paths: list[str], views: int) -> np.ndarray:
    """NaN for a class that no point has."""
    confusion = np.zeros((len(CLASSES), len(CLASSES)))
    for cloud in read(paths).as_numpy_iterator():
        shares = sc.predict_points(
            model, cloud["positions"], cloud["features"], VOXEL_SIZE, views=views
        )
        known = cloud["labels"] >= 0
        np.add.at(confusion, (cloud["labels"][known], shares.argmax(axis=1)[known]), 1)
    right, true = confusion.diagonal(), confusion.sum(axis=1)
    return right / np.where(true > 0, true + confusion.sum(axis=0) - right, np.nan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="SemanticKITTI's `sequences`")
    parser.add_argument("--train", type=int, nargs="+", default=[*range(8), 9, 10])
    parser.add_argument("--test", type=int, nargs="+", default=[8])
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--width", type=float, default=1.0, help="multiplies the channels")
    parser.add_argument("--views", type=int, default=4, help="of each scan that is scored")
    parser.add_argument("--output", type=Path, help="a .keras file to write")
    arguments = parser.parse_args()
    training, test = (scans(arguments.folder, each) for each in (arguments.train, arguments.test))
    print(f"{len(training)} scans for training, and {len(test)} to score")
    next(iter(read(test)))  # if these have no labels, fail now and not after the training

    keras.utils.set_random_seed(0)
    model = sc.models.MinkUNet(len(FEATURES), len(CLASSES), "14", width=arguments.width)
    rate = keras.optimizers.schedules.CosineDecay(5e-3, arguments.steps)
    model.compile(keras.optimizers.AdamW(rate), loss)
    model.fit(training_batches(training, arguments.batch_size), steps_per_epoch=arguments.steps)
    if arguments.output:
        model.compile(None)  # so that the file opens without this program's loss
        model.save(arguments.output)

    ious = ious_of_points(model, test, arguments.views)
    for name, iou in zip(CLASSES, ious, strict=True):
        print(f"{name:14}{iou:.3f}")
    print(f"mean IoU of the points: {np.nanmean(ious):.3f}")


if __name__ == "__main__":
    main()
