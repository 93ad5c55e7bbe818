"""`BoxAP`, against a brute force on upright boxes, whose overlaps need no geometry."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import BAD_INPUT

import tf_sparseconv as sc

CLASSES, IOUS = ["car", "bike", "bus"], [0.5, 0.25, 0.5]


def scene(rng, count):
    """Crowded, so that boxes compete. No true box is a bus, and many scores are equal."""
    truths = np.column_stack([rng.random((count, 3)) * (4, 3, 1), rng.uniform(2, 3, (count, 3))])
    wanted, copied = rng.integers(-1, 2, count), rng.integers(0, max(count, 1), 2 * count)
    boxes = np.vstack([truths[copied] + rng.normal(0, 0.25, (2 * count, 6)), np.ones((1, 6))])
    labels = np.append(np.where(rng.random(2 * count) < 0.2, 2, wanted[copied]), 0)
    return truths, wanted, boxes, labels, rng.normal(size=len(boxes)).round(1)


def as_dicts(scenes):
    truths, wanted, boxes, labels, scores = zip(*scenes, strict=True)

    def joined(parts, dtype):
        splits = np.cumsum([0, *map(len, parts)])
        return np.pad(np.vstack(parts), [(0, 0), (0, 1)]).astype(dtype), splits

    y_true = dict(zip(("boxes", "box_row_splits"), joined(truths, "f8"), strict=True))
    y_pred = dict(zip(("boxes", "row_splits"), joined(boxes, "f4"), strict=True))
    y_true["box_labels"] = np.concatenate(wanted)
    return y_true, y_pred | {"labels": np.concatenate(labels), "scores": np.concatenate(scores)}


def overlap(a, b, axes):
    (p, s), (q, t) = ((x[:axes], x[3 : 3 + axes]) for x in (a, b))
    shared = (np.minimum(p + s / 2, q + t / 2) - np.maximum(p - s / 2, q - t / 2)).clip(0).prod()
    return shared / (s.prod() + t.prod() - shared)


def brute_force(scenes, label, axes):
    outcomes, total = [], 0
    for truths, wanted, boxes, labels, scores in scenes:
        free = list(truths[wanted == label])
        total += len(free)
        for row in sorted(np.flatnonzero(labels == label), key=lambda row: -scores[row]):
            overlaps = [overlap(boxes[row], each, axes) for each in free]
            outcomes.append((scores[row], max(overlaps, default=0) >= IOUS[label]))
            if outcomes[-1][1]:
                del free[np.argmax(overlaps)]
    kept = [[hit for score, hit in outcomes if score >= least] for least, _ in outcomes]
    reaching = [[x for x in kept if 40 * sum(x) >= step * total] for step in range(1, 41)]
    return np.mean([max(map(np.mean, each), default=0) for each in reaching])


@pytest.mark.parametrize(("mode", "axes"), [("3d", 3), ("bev", 2)])
def test_it_equals_a_brute_force(rng, mode, axes):
    scenes = [scene(rng, count) for count in (30, 0, 25, 9, 0)]
    made = sc.metrics.BoxAP(CLASSES, dict(zip(CLASSES, IOUS, strict=True)), mode)
    metric = keras.metrics.deserialize(keras.metrics.serialize(made))
    update = tf.function(metric.update_state) if mode == "bev" else metric.update_state
    update(*as_dicts(scenes[:3]))
    metric.reset_state()
    assert metric.result()["box_ap"] == 0
    for batch in (scenes[:3], scenes[3:4], scenes[4:]):
        metric.update_state(*as_dicts(batch))
    car, bike = (brute_force(scenes, label, axes) for label in (0, 1))
    assert 0.05 < min(car, bike) < max(car, bike) < 0.95
    expected = {"": (car + bike) / 2, "_car": car, "_bike": bike, "_bus": np.nan}
    actual = {key.removeprefix("box_ap"): float(x) for key, x in metric.result().items()}
    assert actual == pytest.approx(expected, 1e-6, nan_ok=True)


def test_all_and_nothing(rng):
    truths = scene(rng, 7)[0]
    for count, expected in ((7, 1), (0, 0)):
        metric, labels = sc.metrics.BoxAP(["car"]), np.zeros(7, int)
        metric.update_state(
            *as_dicts([(truths, labels, truths[:count], labels[:count], np.ones(count))])
        )
        assert metric.result()["box_ap"] == expected


def test_bad_input(rng):
    y_true, y_pred = as_dicts([scene(rng, 3)])
    for change, message in (
        ({"labels": y_pred["labels"] + 3}, "labels: expected -1 to 2"),
        ({"row_splits": [0, 3]}, "row_splits: must rise from 0"),
        ({"row_splits": [0, 3, 7]}, "row_splits: has 3 rows"),
        ({"scores": y_pred["scores"] * np.nan}, "scores: one is NaN"),
    ):
        with pytest.raises(BAD_INPUT, match=message):
            sc.metrics.BoxAP(CLASSES).update_state(y_true, y_pred | change)
    with pytest.raises(ValueError, match="y_true: expected a dict with"):
        sc.metrics.BoxAP(CLASSES).update_state(y_pred, y_true)
    for iou in (0, 70, [0.5], {"car": 0.5}):
        with pytest.raises(ValueError, match="iou: expected"):
            sc.metrics.BoxAP(CLASSES, iou)
