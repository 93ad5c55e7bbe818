"""Operations on boxes, and sampling, in portable SavedModels and ONNX files."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from box_oracle import random_boxes
from exported import assert_alike, export_both, run_exported
from helpers import too_large_to_emulate

import tf_sparseconv as sc

pytestmark = [too_large_to_emulate, pytest.mark.slow]


class Everything(keras.Model):
    def call(self, batch):
        boxes, scores, splits = batch["boxes"], batch["scores"], batch["splits"]
        options = {"row_splits": splits, "classes": batch["classes"], "max_boxes": 40}
        wide = tf.cast(boxes, tf.float64)
        return {
            "bev": sc.ops.box_iou(boxes, boxes[1:]),
            "volumes": sc.ops.box_iou(wide[:-1], wide[1:], "3d", aligned=True),
            "kept": sc.ops.box_nms(boxes, scores, 0.0),
            "grouped": sc.ops.box_nms(boxes, scores, 0.1, **options),
            "holders": sc.ops.points_in_boxes(wide[:, :3] + 0.4, boxes, splits, splits),
            "spread": sc.ops.farthest_points(boxes[:, :3], 50, splits),
        }


def batch_of(rng, count):
    boxes = random_boxes(rng, count, 30, "float32")
    boxes[1::7] = boxes[:-1:7]
    return {
        "boxes": np.pad(boxes, [(0, 0), (0, 2)]),
        "scores": np.round(rng.normal(size=count), 1).astype("float32"),
        "splits": np.array([0, count // 3, count // 3, count]),
        "classes": rng.integers(0, 2, count),
    }


def test_every_way_agrees_and_refuses_alike(rng, tmp_path):
    batches, model = [batch_of(rng, count) for count in (600, 100, 1, 0)], Everything()
    batches[1]["boxes"][:, :7] = [0, 0, 0, 4, 2, 1, 0] + np.arange(100)[:, None] * np.eye(7)[0] * 3
    batches[1]["scores"][:] = 1  # a chain, in which each box covers the next
    expected = [model(tf.nest.map_structure(tf.constant, each)) for each in batches]
    specs = {k: tf.TensorSpec([None, *v.shape[1:]], v.dtype) for k, v in batches[0].items()}
    export_both(model, tmp_path, input_signature=[specs])

    faults = {"negative size": batch_of(rng, 3), "NaN": batch_of(rng, 3)}
    faults["negative size"]["boxes"][1, 4] = -1
    faults["NaN"]["scores"][2] = np.nan
    found = run_exported(tmp_path, [*batches, *faults.values()])
    assert_alike({way: results[:4] for way, results in found.items()}, expected, 1e-7)
    for way, results in found.items():
        for fault, result in zip(faults, results[4:], strict=True):
            assert fault in str(result["error"]), way
