"""IoU, suppression and points in boxes, against recorded cases and a brute force."""

import json

import box_oracle
import numpy as np
import pytest
import tensorflow as tf
from box_oracle import random_boxes
from helpers import BAD_INPUT, ROOT, assert_close, check_gradients

import tf_sparseconv as sc

MODES = ("bev", "3d")
BOX = [0.0, 0, 0, 4, 2, 1, 0]


def recorded(name):
    case = dict(np.load(ROOT / f"tests/reference/boxes/{name}.npz"))
    return case, json.loads(str(case["params"]))


@pytest.mark.parametrize("name", ["far", "half_turn", "near", "special"])
def test_recorded_iou(name):
    case, _ = recorded(f"iou_{name}")
    for mode in MODES:
        found = sc.ops.box_iou(case["boxes_a"], case["boxes_b"], mode)
        assert_close(found, case[f"iou_{mode}"], 1e-6)


@pytest.mark.parametrize("number", range(3))
def test_recorded_nms(number):
    case, params = recorded(f"nms_{number}")
    kept = sc.ops.box_nms(case["boxes"], case["scores"], params["threshold"])
    np.testing.assert_array_equal(kept, case["keep"])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 1e-7)])
def test_iou_is_that_of_clipped_polygons(rng, mode, dtype, tolerance):
    a, b = (random_boxes(rng, count, dtype=dtype) for count in (30, 40))
    a[:10, 3:5] *= [8, 0.05]
    for each in (a, b):
        each[:, :2] += [6e5, 5e6]
    expected = box_oracle.iou(a, b, mode)
    found = sc.ops.box_iou(np.pad(a, [(0, 0), (0, 2)], constant_values=np.nan), b, mode)
    assert found.dtype == dtype
    assert_close(found, expected, tolerance)
    np.testing.assert_array_equal(found == 0, expected == 0)
    np.testing.assert_array_equal(sc.ops.box_iou(a, b[:30], mode, aligned=True), np.diag(found))


@pytest.mark.parametrize("mode", MODES)
def test_boxes_that_coincide_or_touch_are_exact(rng, mode):
    a = random_boxes(rng, 200)
    along = np.column_stack([np.cos(a[:, 6]), np.sin(a[:, 6])]) * a[:, 3:4]
    turned, crossed, touching, halfway = (a.copy() for _ in range(4))
    turned[:, 6] += np.pi
    crossed[:, 3:5], crossed[:, 6] = a[:, 4:2:-1], a[:, 6] - np.pi / 2
    touching[:, :2] += along
    halfway[:, :2] += along / 2
    for b, expected in [(a, 1), (turned, 1), (crossed, 1), (touching, 0)]:
        np.testing.assert_array_equal(sc.ops.box_iou(a, b, mode, aligned=True), expected)
    assert_close(sc.ops.box_iou(a, halfway, mode, aligned=True), np.full(200, 1 / 3), 1e-13)


def test_flat_boxes_overlap_nothing():
    boxes = [BOX, [0.0] * 7, [0, 0, 0, 4, 0, 1, 0.3], [0, 0, 0, 4, 2, 0, 0]]
    np.testing.assert_array_equal(sc.ops.box_iou(boxes, boxes, "3d"), np.diag([1, 0, 0, 0]))
    np.testing.assert_array_equal(sc.ops.box_iou(boxes, boxes)[0], [1, 0, 0, 1])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("aligned", [False, True])
def test_gradients(rng, mode, aligned):
    a, b = (np.pad(random_boxes(rng, n, 3), [(0, 0), (0, 1)]) for n in (9, 9 if aligned else 5))
    b[:2, 6] = a[:2, 6] + [0, np.pi / 2]
    check_gradients(lambda a, b: sc.ops.box_iou(a, b, mode, aligned=aligned), [a, b], rng, order=1)


@pytest.mark.parametrize("mode", MODES)
def test_an_iou_loss_rests_at_its_target(rng, mode):
    target = tf.constant(random_boxes(rng, 20))
    with tf.GradientTape() as tape:
        tape.watch(boxes := target + 0)
        iou = sc.ops.box_iou(boxes, target, mode, aligned=True)
    np.testing.assert_allclose(tape.gradient(iou, boxes), 0, atol=1e-14)


@pytest.fixture(scope="module")
def crowd():
    """Several rounds on any device, with a few boxes that are far larger or far away."""
    rng = np.random.default_rng(1)
    boxes = random_boxes(rng, 1300, 45, "float32")
    boxes[:5, 3:5] *= 10
    boxes[5:9, 0] += 1e6
    scores = np.round(rng.normal(size=1300), 1).astype("float32")  # with ties, and both zeros
    return boxes, scores, sc.ops.box_iou(boxes, boxes).numpy()


@pytest.mark.parametrize(
    ("threshold", "splits", "kinds", "most"),
    [
        (0.2, None, 0, None),
        (0.0, None, 3, None),
        (1.0, None, 0, 70),
        (0.1, [0, 0, 700, 701, 1300, 1300], 2, 90),
        (0.5, None, 0, 0),
    ],
)
def test_nms_is_the_greedy_one(crowd, threshold, splits, kinds, most):
    boxes, scores, overlaps = crowd
    classes = np.arange(len(boxes)) % kinds - 1 if kinds else None
    kept = sc.ops.box_nms(
        boxes, scores, threshold, row_splits=splits, classes=classes, max_boxes=most
    )
    expected = box_oracle.nms(overlaps, scores, threshold, splits, classes, most)
    np.testing.assert_array_equal(kept, expected)


def test_a_dropped_box_drops_no_other():
    chain = np.array([BOX] * 300) + np.arange(300)[:, None] * np.eye(7)[0] * 3
    kept = sc.ops.box_nms(chain, -np.arange(300.0), 0.1)
    np.testing.assert_array_equal(kept, np.arange(0, 300, 2))


def test_an_iou_at_the_threshold_is_kept():
    boxes = np.float32([[0, 0, 0, 10, 2, 1, 0.4], [0, 0, 0, 7, 2, 1, 0.4]])
    assert [len(sc.ops.box_nms(boxes, [2, 1], each)) for each in (0.7, 0.6999)] == [2, 1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_points_find_their_first_box(rng, dtype):
    boxes = random_boxes(rng, 120, 30, dtype)
    boxes[:, 3:5] *= 2.0 ** rng.integers(-5, 2, (120, 1))
    boxes[:, :2] -= 15
    boxes[:3, 1] += 4e6
    boxes[-1, 3:6] = 1e30, 1, 1
    points = boxes[rng.integers(0, 120, 4000), :3] + rng.normal(size=(4000, 3)) ** 3 / 2
    points = points.astype(dtype)
    for splits in [(None, None), ([0, 1500, 1500, 2000, 4000], [0, 50, 60, 60, 120])]:
        expected = box_oracle.points_in_boxes(points, boxes, *splits)
        assert len(set(expected)) > 60
        np.testing.assert_array_equal(sc.ops.points_in_boxes(points, boxes, *splits), expected)


def test_faces_are_inside_and_points_that_are_not_finite_are_not():
    points = [[2, -1, 0.5], [2.0001, 0, 0], [np.nan, 0, 0], [0, np.inf, 0], [0, 0, np.nan]]
    np.testing.assert_array_equal(sc.ops.points_in_boxes(points, [BOX]), [0, -1, -1, -1, -1])


@pytest.mark.parametrize("none", [[], np.zeros((0, 9), "float32")])
def test_nothing(none):
    assert sc.ops.box_iou(none, [BOX]).shape == (0, 1)
    assert sc.ops.box_iou([BOX], none).shape == (1, 0)
    assert sc.ops.box_iou(none, none, aligned=True).shape == (0,)
    assert sc.ops.box_nms(none, [], 0.5, classes=[], row_splits=[0]).shape == (0,)
    assert sc.ops.points_in_boxes(np.zeros((0, 3)), [BOX]).shape == (0,)
    np.testing.assert_array_equal(sc.ops.points_in_boxes(np.zeros((2, 3)), none), [-1, -1])


def test_in_a_graph_with_unknown_shapes_and_half_floats(rng):
    boxes = random_boxes(rng, 30, dtype="float16")

    def everything(boxes, threshold):
        kept = sc.ops.box_nms(boxes, boxes[:, 2], threshold, max_boxes=tf.shape(boxes)[0] // 5)
        return kept, sc.ops.box_iou(boxes, boxes), sc.ops.points_in_boxes(boxes[:, :3], boxes)

    traced = tf.function(everything, [tf.TensorSpec(None, tf.float16), tf.TensorSpec([])])
    for found, expected in zip(
        traced(boxes, 0.25), everything(boxes.astype("float32"), 0.25), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("column", "value", "fault"),
    [(0, np.nan, "NaN"), (6, np.inf, "infinite"), (3, 1e200, "beyond"), (5, -1, "negative size")],
)
def test_a_bad_box_is_refused_by_its_row(column, value, fault):
    boxes = np.array([BOX] * 4)
    boxes[2:, column] = value
    for name, call in [
        ("b", lambda: sc.ops.box_iou([BOX], boxes)),
        ("boxes", lambda: sc.ops.box_nms(boxes, [1, 2, 3, 4], 0.5)),
        ("boxes", lambda: sc.ops.points_in_boxes([[0, 0, 0]], boxes)),
    ]:
        with pytest.raises(BAD_INPUT, match=f"{name}: row 2 .*{fault}"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sc.ops.box_iou([BOX[:5]], [BOX]), "a: expected shape .*heading"),
        (lambda: sc.ops.box_iou(BOX, [BOX]), "a: expected shape"),
        (lambda: sc.ops.box_iou([BOX], [BOX], "2d"), "mode"),
        (lambda: sc.ops.box_iou([BOX], [BOX] * 2, aligned=True), "b: has 2 rows"),
        (lambda: sc.ops.box_nms([BOX] * 2, [1, np.nan], 0.5), "scores: row 1 is NaN"),
        (lambda: sc.ops.box_nms([BOX] * 2, [1], 0.5), "scores: expected one value"),
        (lambda: sc.ops.box_nms([BOX], [1], 50), "threshold"),
        (lambda: sc.ops.box_nms([BOX], [1], np.nan), "threshold"),
        (lambda: sc.ops.box_nms([BOX], [1], 0.5, classes=[]), "classes: expected one value"),
        (lambda: sc.ops.box_nms([BOX], [1], 0.5, max_boxes=-1), "max_boxes"),
        (lambda: sc.ops.box_nms([BOX], [1], 0.5, row_splits=[0, 2]), "row_splits"),
        (lambda: sc.ops.points_in_boxes([[0, 0, 0, 1]], [BOX]), "positions"),
        (lambda: sc.ops.points_in_boxes([[0, 0, 0]], [BOX], [0, 0, 1]), "Give both"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(BAD_INPUT, match=message):
        call()
