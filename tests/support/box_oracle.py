"""Boxes by brute force in float64, with polygons that are clipped edge by edge."""

import numpy as np


def random_boxes(rng, count, side=10.0, dtype="float64"):
    centres = rng.uniform(0, 1, (count, 3)) * [side, side, 2]
    sizes = rng.uniform(0.5, 1, (count, 3)) * [5, 2, 2]
    return np.column_stack([centres, sizes, rng.uniform(-7, 7, count)]).astype(dtype)


def _axes(box):
    return np.array([[np.cos(box[6]), np.sin(box[6])], [-np.sin(box[6]), np.cos(box[6])]])


def _shared_area(a, b):
    corners = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
    polygon = list(b[:2] - a[:2] + corners * b[3:5] / 2 @ _axes(b))
    for normal, bound in zip([*_axes(a), *-_axes(a)], [*a[3:5] / 2] * 2, strict=True):
        clipped = []
        for p, q in zip(polygon, polygon[1:] + polygon[:1], strict=True):
            s, t = bound - p @ normal, bound - q @ normal
            clipped += [p] * int(s >= 0) + ([p + (q - p) * s / (s - t)] if s * t < 0 else [])
        polygon = clipped
    x, y = np.reshape(polygon, (-1, 2)).T
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def iou(a, b, mode="bev"):
    a, b = (np.asarray(each, float)[:, :7] for each in (a, b))
    result, axes = np.zeros((len(a), len(b))), 3 if mode == "3d" else 2
    radii = [np.hypot(*each[:, 3:5].T) / 2 for each in (a, b)]
    near = np.linalg.norm(a[:, None, :2] - b[:, :2], axis=2) < radii[0][:, None] + radii[1]
    for i, j in np.argwhere(near):
        p, q, shared = a[i], b[j], _shared_area(a[i], b[j])
        if mode == "3d":
            top = min(p[2] + p[5] / 2, q[2] + q[5] / 2)
            shared *= max(top - max(p[2] - p[5] / 2, q[2] - q[5] / 2), 0)
        if shared > 0:
            result[i, j] = shared / (p[3 : 3 + axes].prod() + q[3 : 3 + axes].prod() - shared)
    return result


def nms(overlaps, scores, threshold, splits=None, classes=None, most=None):
    """From the matrix of the boxes' IoU."""
    splits = [0, len(scores)] if splits is None else splits
    classes = np.zeros(len(scores)) if classes is None else classes
    result = []
    for start, stop in zip(splits[:-1], splits[1:], strict=True):
        kept = []
        for row in start + np.argsort(-scores[start:stop], kind="stable"):
            if not np.any((overlaps[kept, row] > threshold) & (classes[kept] == classes[row])):
                kept.append(row)
        result += kept[:most]
    return np.array(result, int)


def points_in_boxes(positions, boxes, point_splits=None, box_splits=None):
    positions, boxes = np.asarray(positions, float), np.asarray(boxes, float)
    found = np.full(len(positions), -1)
    for row, box in reversed(list(enumerate(boxes))):
        offsets = positions - box[:3]
        local = np.column_stack([offsets[:, :2] @ _axes(box).T, offsets[:, 2]])
        inside = (np.abs(local) <= box[3:6] / 2).all(axis=1)
        if point_splits is not None:
            clouds = np.searchsorted(point_splits, np.arange(len(positions)), "right")
            inside &= clouds == np.searchsorted(box_splits, row, "right")
        found[inside] = row
    return found
