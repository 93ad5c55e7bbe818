"""Trains a narrow CenterPoint on frames of KITTI, and scores it on new views of the same frames."""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_sparseconv as sc

CLASSES = ["Car"]
POINT_RANGE, VOXEL_SIZE = (0, -35.2, -3.2, 57.6, 35.2, 1.6), (0.1, 0.1, 0.2)  # metres
IMAGE_SIZE = 1242, 375  # KITTI labels only what its camera sees
SCORED_VIEWS = 102  # at most; three of each frame


def views(frames: tf.data.Dataset, seed: int) -> tf.data.Dataset:
    """Batches of the frames, each turned, mirrored, scaled and shifted in a new way."""
    changes = {"rotate": 0.3, "flip": "y", "scale": (0.95, 1.05), "shift": (2, 2, 0.2)}
    return sc.data.batch(sc.data.augment(frames, **changes, seed=seed), 2).prefetch(2)


def trained(frames: tf.data.Dataset, steps: int, width: float) -> sc.Model:
    model = sc.models.CenterPoint(1, CLASSES, POINT_RANGE, VOXEL_SIZE, top_k=100, width=width)
    rise = steps // 10
    rate = keras.optimizers.schedules.CosineDecay(
        1e-3, steps - rise, warmup_target=1e-2, warmup_steps=rise
    )
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.01, beta_2=0.99))
    model.fit(views(frames.repeat(), seed=1), steps_per_epoch=steps)
    return model


def draw(path: Path, batch: dict[str, tf.Tensor], found: dict[str, tf.Tensor]) -> None:
    """The batch's first cloud, from above."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 6), layout="constrained")
    axes = figure.add_subplot(aspect="equal", xlabel="x (m)", ylabel="y (m)")
    axes.scatter(*batch["positions"][batch["batch_index"] == 0].numpy().T[:2], 0.3, "grey", lw=0)
    # Around the box, and then from its front to its centre.
    outline = np.array([1, 1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j, 1, 0]) / 2
    for name, color, boxes in (
        ("labelled", "tab:blue", batch["boxes"][: batch["box_row_splits"][1]]),
        ("detected", "tab:red", found["boxes"][: found["row_splits"][1]]),
    ):
        axes.plot([], [], color, label=name)
        for x, y, _, length, width, _, heading in boxes.numpy():
            line = (outline.real * length + 1j * outline.imag * width) * np.exp(1j * heading)
            axes.plot(x + line.real, y + line.imag, color, lw=1)
    axes.set_xlim(POINT_RANGE[::3])
    axes.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="one that holds velodyne, label_2 and calib")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--width", type=float, default=0.25, help="multiplies the channels")
    parser.add_argument("--plot", type=Path, help="a picture to write; needs matplotlib")
    parser.add_argument("--output", type=Path, help="a .keras file to write")
    arguments = parser.parse_args()
    keras.utils.set_random_seed(0)

    frames = sc.data.read_kitti(
        arguments.folder, classes=CLASSES, image_size=IMAGE_SIZE, shuffle=True, seed=0
    )
    model = trained(frames, arguments.steps, arguments.width)
    if arguments.output:
        model.save(arguments.output)

    metric = sc.metrics.BoxAP(CLASSES, iou=0.5, mode="bev")
    for batch in views(frames.repeat(3).take(SCORED_VIEWS), seed=2):
        metric.update_state(batch, model.detect(batch, nms_threshold=0.1))
    print(f"AP from above at IoU 0.5, on new views: {metric.result()['box_ap']:.3f}")
    if arguments.plot:
        draw(arguments.plot, batch, model.detect(batch, score_threshold=0.3, nms_threshold=0.1))


if __name__ == "__main__":
    main()
