"""Boxes in the pipeline, batches of points, and the caps on voxels."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import BAD_INPUT, assert_close
from numpy.testing import assert_array_equal
from test_pipeline import dataset_of, random_cloud, repeated

import tf_sparseconv as sc
from tf_sparseconv.data._caps import within_caps


def marked_boxes(rng, count=6):
    """Its points are each box's centre, front, top and side, and its place a second later."""
    boxes = np.column_stack([rng.normal(size=(count, 3)) * 9, rng.uniform(1, 4, (count, 7))])
    return {
        "positions": marks(boxes).reshape(-1, 3),
        "features": np.ones((5 * count, 1), np.float32),
        "boxes": boxes,
        "box_labels": np.arange(count),
    }


def marks(boxes, side=1):
    length, width, height, heading, vx, vy = boxes[:, 3:9].T
    cos, sin, zero = np.cos(heading), np.sin(heading), 0 * heading
    steps = [
        [zero, zero, zero],
        [length * cos, length * sin, zero],
        [zero, zero, height],
        [-side * width * sin, side * width * cos, zero],
        [vx, vy, zero],
    ]
    return boxes[:, :3] + np.transpose(steps, (0, 2, 1))


@pytest.mark.parametrize("options", [{}, {"rotate": 0.5, "flip": "y", "shift": (3, 2, 1)}])
def test_boxes_and_velocities_follow_augment(rng, options):
    cloud, sides = marked_boxes(rng), []
    for new in sc.data.augment(repeated(cloud, 12), **options, seed=0).as_numpy_iterator():
        points = new["positions"].reshape(5, -1, 3)
        sides.append(np.sign(np.cross(points[1] - points[0], points[3] - points[0])[0, 2]))
        assert_close(marks(new["boxes"], sides[-1]), points)
        assert_array_equal(new["boxes"][:, 9], cloud["boxes"][:, 9])
    assert set(sides) == {-1, 1}


def test_a_limited_turn_a_flip_of_y_and_a_shift():
    cloud = {"positions": np.eye(4, 3, -1), "features": np.ones((4, 1))}
    moved = sc.data.augment(repeated(cloud, 200), rotate=0.5, flip="y", shift=(3, 2, 0), seed=0)
    points = np.array([each["positions"] for each in moved.as_numpy_iterator()])
    x, y, _ = (points[:, 1] - points[:, 0]).T
    drawn = np.column_stack([np.arctan2(y, x) / 0.5, points[:, 0, :2] / (3, 2)])
    assert abs(drawn).max() <= 1 and min(*drawn.max(0), *-drawn.min(0)) > 0.9
    assert abs(np.corrcoef(drawn.T) - np.eye(3)).max() < 0.25 and not points[:, 0, 2].any()


def test_boxes_follow_crop(rng):
    cloud, counts = marked_boxes(rng), set()
    cloud["given"] = cloud["positions"]
    for cut in sc.data.crop(repeated(cloud, 8), (25, 20, np.inf), seed=0).as_numpy_iterator():
        boxes = cloud["boxes"] - np.pad(cut["given"][0] - cut["positions"][0], (0, 7))
        kept = np.flatnonzero((abs(boxes[:, :2]) < (12.5, 10)).all(axis=1))
        assert_array_equal(cut["box_labels"], kept)
        assert_close(cut["boxes"], boxes[kept])
        counts.add(len(kept))
    assert len(counts) > 1


def test_batches_of_points_with_boxes(rng):
    clouds = [marked_boxes(rng, count) for count in (2, 0, 3, 0)]
    (batch,) = sc.data.batch(dataset_of(clouds), 4).as_numpy_iterator()
    assert set(batch) == {*clouds[0], "batch_index", "box_row_splits"}
    for key in clouds[0]:
        assert_array_equal(batch[key], np.concatenate([each[key] for each in clouds]))
    assert batch["batch_index"].tolist() == [0] * 10 + [2] * 15
    assert batch["box_row_splits"].tolist() == [0, 2, 2, 5, 5]
    voxels = sc.data.voxelize(dataset_of(clouds), 1)
    (of_voxels,) = sc.data.batch(voxels, 4, row_lengths=True).as_numpy_iterator()
    for key in ("boxes", "box_labels", "box_row_splits"):
        assert_array_equal(of_voxels[key], batch[key])


def capped(cells, max_points, max_voxels):
    """The rows that each voxel keeps."""
    voxels = {}
    for row, cell in cells:
        if cell in voxels or len(voxels) != max_voxels:
            voxels.setdefault(cell, []).append(row)
    return {cell: rows[:max_points] for cell, rows in voxels.items()}


@pytest.mark.parametrize(("max_points", "max_voxels"), [(None, None), (2, None), (None, 9), (3, 9)])
def test_a_range_and_caps(rng, max_points, max_voxels):
    clouds = [random_cloud(rng), random_cloud(rng, 0)]
    low, size = 6e6 - np.array([2.5, 2, 1]), (1, 2, 1.5)
    clouds[0]["positions"][:3] = [low, np.add(low, (1, 1, 3)), [np.nan] * 3]
    caps = {"max_points": max_points, "max_voxels": max_voxels}
    point_range = (*low, *np.add(low, (4.2, 3.9, 3)))
    voxels = sc.data.voxelize(dataset_of(clouds), size, point_range=point_range, **caps)
    for actual, cloud in zip(voxels.as_numpy_iterator(), clouds, strict=True):
        cells = np.floor((cloud["positions"] - low) / size)
        inside = np.flatnonzero(((cells >= 0) & (cells < (4, 2, 2))).all(axis=1))
        expected = capped([(row, tuple(cells[row])) for row in inside], **caps)
        assert list(map(tuple, actual["coordinates"])) == list(expected)
        means = [cloud["features"][rows].mean(axis=0) for rows in expected.values()]
        assert_close(actual["features"], np.reshape(means, (-1, 2)), 1e-6)


def test_each_cloud_of_a_batch_has_its_own_cap(rng):
    positions, items = rng.random((200, 3)) * 3, rng.choice([0, 1, 3], 200)
    kept = within_caps(sc.PointTensor(positions, positions, batch_index=items), 2, 7)
    expected = []
    for item in range(4):
        cells = [(row, tuple(positions[row] // 1)) for row in np.flatnonzero(items == item)]
        expected += [row for rows in capped(cells, 2, 7).values() for row in rows]
    assert np.flatnonzero(kept).tolist() == sorted(expected)


def changed(clouds, **parts):
    return clouds.map(lambda cloud: {**cloud, **parts})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: sc.data.augment(x, tilt=0.1), "boxes are upright"),
        (lambda x: sc.data.augment(x, shift=(1, 2)), "shift: expected one distance"),
        (lambda x: sc.data.augment(x, flip="z"), "flip: expected"),
        (lambda x: sc.data.augment(x, rotate=-1.0), "rotate: expected"),
        (lambda x: sc.data.crop(changed(x, boxes=tf.ones((6, 6))), 1), r"floats \[M, 7 or more"),
        (lambda x: sc.data.batch(changed(x, box_labels=tf.ones(6)), 1), r"integers \[M\]"),
        (lambda x: sc.data.batch(changed(x, box_labels=[1]), 1), "box_labels: has 1 rows"),
        (lambda x: sc.data.voxelize(x, 1, point_range=(0, 0, 1, 1)), "point_range: has 2 axes"),
        (lambda x: sc.data.voxelize(x, 1, point_range=(0, 9) * 3), "point_range: expected"),
        (lambda x: sc.data.voxelize(x, 1, max_points=0), "max_points: expected 1"),
    ],
)
def test_bad_input(rng, call, message):
    with pytest.raises(BAD_INPUT, match=message):
        call(repeated(marked_boxes(rng), 1))
