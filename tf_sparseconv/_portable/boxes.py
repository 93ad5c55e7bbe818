"""Operations on boxes. cc/core/box_geometry.h explains the geometry, which is in float64 here too.

There is no index. Every pair gets a quick test, a tile at a time, and only close pairs get more.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .arrays import Array, Arrays, operation

_LEAST_SINE, _LEAST_IOU = 2.0**-48, 2.0**-40
_PAIRS_IN_A_TILE = 2**18
_BOXES_IN_A_ROUND = 128
# The corners of a footprint, anticlockwise, and the first once more.
_ALONG, _ACROSS = np.array([[1.0, -1, -1, 1, 1], [1, 1, -1, -1, 1]])[:, :, None]


class _Boxes(NamedTuple):
    x: Array
    y: Array
    z: Array
    half_length: Array
    half_width: Array
    half_height: Array
    cos: Array
    sin: Array
    reach_x: Array
    reach_y: Array

    def each(self, change: Callable[[Array], Array]) -> "_Boxes":
        return _Boxes(*map(change, self))

    def take(self, xp: Arrays, rows: Array) -> "_Boxes":
        return self.each(lambda column: xp.take(column, rows))

    def local(self, x: Array, y: Array) -> tuple[Array, Array]:
        dx, dy = x - self.x, y - self.y
        return self.cos * dx + self.sin * dy, self.cos * dy - self.sin * dx

    def measure(self, xp: Arrays, in_3d: Array) -> Array:
        return self.half_length * self.half_width * 4 * xp.where(in_3d, self.half_height * 2, 1)


def _snapped(xp: Arrays, cos: Array, sin: Array) -> tuple[Array, Array]:
    def snap(own: Array, other: Array) -> Array:
        own = xp.where(xp.apply("abs", other) < _LEAST_SINE, xp.apply("round", own), own)
        return xp.where(xp.apply("abs", own) < _LEAST_SINE, 0, own)

    return snap(cos, sin), snap(sin, cos)


def _checked_boxes(xp: Arrays, given: Array, name: str) -> _Boxes:
    rows = xp.cast(given, tf.float64)[:, :7]
    is_finite = xp.apply("abs", rows) <= float(np.finfo(np.float32).max)
    rows = xp.checked(rows, is_finite, f"{name}: a value is NaN, infinite or beyond float32.")
    rows = xp.checked(rows, rows[:, 3:6] >= 0, f"{name}: a box has a negative size.")
    x, y, z, *sizes, heading = (rows[:, i] for i in range(7))
    length, width, height = (size / 2 for size in sizes)
    half_sine = xp.apply("sin", heading / 2)  # older runtimes have no cosine in float64
    cos, sin = _snapped(xp, 1 - half_sine * half_sine * 2, xp.apply("sin", heading))
    along, across = xp.apply("abs", cos), xp.apply("abs", sin)
    reaches = along * length + across * width, across * length + along * width
    return _Boxes(x, y, z, length, width, height, cos, sin, *reaches)


def _may_meet(xp: Arrays, a: _Boxes, b: _Boxes) -> Array:
    """`[A, B]`."""
    in_x = xp.apply("abs", a.x[:, None] - b.x) < a.reach_x[:, None] + b.reach_x
    return in_x & (xp.apply("abs", a.y[:, None] - b.y) < a.reach_y[:, None] + b.reach_y)


def _pairs(xp: Arrays, mask: Array) -> tuple[Array, Array]:
    places, width = xp.nonzero(xp.reshape(mask, [-1])), xp.apply("maximum", xp.size(mask, 1), 1)
    return places // width, places % width


def _clamp(xp: Arrays, value: Array, bound: Array) -> Array:
    return xp.apply("minimum", xp.apply("maximum", value, -bound), bound)


def _mean_clamped(xp: Arrays, start: Array, stop: Array, bound: Array) -> Array:
    low, high = xp.apply("minimum", start, stop), xp.apply("maximum", start, stop)
    middle = (_clamp(xp, low, bound) + _clamp(xp, high, bound)) / 2
    above = xp.apply("maximum", high, bound) - xp.apply("maximum", low, bound)
    below = xp.apply("minimum", high, -bound) - xp.apply("minimum", low, -bound)
    excess = above * (bound - middle) - below * (bound + middle)
    return middle + excess / xp.where(high > low, high - low, 1)


def _shared_area(xp: Arrays, a: _Boxes, b: _Boxes) -> Array:
    x, y = a.local(b.x, b.y)
    cos, sin = _snapped(xp, a.cos * b.cos + a.sin * b.sin, a.cos * b.sin - a.sin * b.cos)
    along, across = b.half_length * _ALONG, b.half_width * _ACROSS
    xs, ys = x + (cos * along - sin * across), y + (sin * along + cos * across)
    clamped = _clamp(xp, xs, a.half_length)
    start, stop = clamped[:-1], clamped[1:]
    slope = xp.where(start != stop, (ys[1:] - ys[:-1]) / (xs[1:] - xs[:-1]), 0)
    first, last = (ys[:-1] + slope * (end - xs[:-1]) for end in (start, stop))
    strips = (start - stop) * _mean_clamped(xp, first, last, a.half_width)
    return strips[0] + strips[1] + strips[2] + strips[3]


def _iou(xp: Arrays, a: _Boxes, b: _Boxes, in_3d: Array) -> Array:
    """Row by row."""
    top = xp.apply("minimum", a.half_height, b.z - a.z + b.half_height)
    bottom = xp.apply("maximum", -a.half_height, b.z - a.z - b.half_height)
    shared = _shared_area(xp, a, b) * xp.where(in_3d, xp.apply("maximum", top - bottom, 0), 1)
    of_a, of_b = a.measure(xp, in_3d), b.measure(xp, in_3d)
    shared = xp.apply("minimum", shared, xp.apply("minimum", of_a, of_b))
    united = of_a + (of_b - shared)
    return xp.where(shared > united * _LEAST_IOU, shared / united, 0)


def _by_tiles(
    xp: Arrays, rows: Array, width: Array, tile: Callable[[slice], Array], dtype: tf.DType
) -> Array:
    """Joins the vectors that `tile` gives for ranges of the rows."""
    size = _PAIRS_IN_A_TILE // (width + 1) + 1

    def step(number: Array) -> tuple[list[Array], Array]:
        return [], tile(slice(number * size, (number + 1) * size))

    return xp.loop((rows + size - 1) // size, step, [], xp.zeros([0], dtype))[1]


@operation("BoxIou")
def iou(xp: Arrays, given_a: Array, given_b: Array, in_3d: Array) -> Array:
    a, b = _checked_boxes(xp, given_a, "a"), _checked_boxes(xp, given_b, "b")
    rows, width = xp.size(a.x), xp.size(b.x)

    def tile(part: slice) -> Array:
        some = a.each(lambda column: column[part])
        i, j = _pairs(xp, _may_meet(xp, some, b))
        values = xp.cast(_iou(xp, some.take(xp, i), b.take(xp, j), in_3d > 0), given_a.dtype)
        return xp.scatter(i * width + j, values, xp.size(some.x) * width)

    return xp.reshape(_by_tiles(xp, rows, width, tile, given_a.dtype), [rows, width])


@operation("AlignedBoxIou")
def aligned_iou(xp: Arrays, a: Array, b: Array, in_3d: Array) -> Array:
    b = xp.checked(b, xp.size(a) == xp.size(b), "b: must have a row for each row of a.")
    values = _iou(xp, _checked_boxes(xp, a, "a"), _checked_boxes(xp, b, "b"), in_3d > 0)
    return xp.cast(values, a.dtype)


def _uncovered(xp: Arrays, count: Array, worse: Array, better: Array) -> Array:
    """Which boxes stay, if each `better` one drops its `worse` one unless it is dropped itself."""
    is_link = (xp.count(worse, count) > 0) & (xp.count(better, count) > 0)

    def step(_: Array, stays: Array) -> tuple[list[Array], None]:
        return [xp.ints(xp.scatter(worse, xp.take(stays, better), count) == 0)], None

    # Each step settles one more link of every chain.
    first = xp.ints(xp.count(worse, count) == 0)
    return xp.nonzero(xp.loop(xp.size(xp.nonzero(is_link)), step, [first])[0][0] > 0)


@operation("BoxNms")
def nms(xp: Arrays, given: Array, scores: Array, threshold: Array, *others: Array) -> Array:
    splits, classes, most = others
    count = xp.size(given)
    fits = (xp.size(scores) == count) & (xp.size(classes) == count)
    scores = xp.checked(scores, fits, "scores and classes: must have a value for each box.")
    scores = xp.checked(scores, scores >= -np.inf, "scores: a value is NaN.")
    in_range = (threshold >= 0) & (threshold <= 1)
    scores = xp.checked(scores, in_range, "threshold: must be an IoU from 0 to 1.")
    scores = xp.checked(scores, most >= 0, "max_boxes: must be at least 0.")
    clouds = xp.repeat(xp.checked_splits(splits, count, "row_splits"))
    rows = xp.argsort(-scores)
    rows = xp.take(rows, xp.argsort(xp.take(clouds, rows)))
    boxes = _checked_boxes(xp, given, "boxes").take(xp, rows)
    groups = clouds * 2**32 + xp.take(classes, rows)

    def covers(ranks: Array, others: Array) -> tuple[Array, Array]:
        """The pairs of places in those two where the other is better, and overlaps too much."""
        own, theirs = boxes.take(xp, ranks), boxes.take(xp, others)
        are_rivals = xp.take(groups, ranks)[:, None] == xp.take(groups, others)
        i, j = _pairs(xp, _may_meet(xp, own, theirs) & are_rivals & (ranks[:, None] > others))
        overlaps = _iou(xp, theirs.take(xp, j), own.take(xp, i), count < 0)
        found = xp.nonzero(xp.cast(overlaps, given.dtype) > threshold)
        return xp.take(i, found), xp.take(j, found)

    def settle(number: Array, kept: Array) -> tuple[list[Array], None]:
        first = number * _BOXES_IN_A_ROUND
        ranks = xp.range(xp.apply("minimum", count - first, _BOXES_IN_A_ROUND)) + first
        ranks = xp.nonzero(xp.count(covers(ranks, kept)[0], xp.size(ranks)) == 0) + first
        ranks = xp.take(ranks, _uncovered(xp, xp.size(ranks), *covers(ranks, ranks)))
        return [xp.concat([kept, ranks])], None

    rounds = (count + _BOXES_IN_A_ROUND - 1) // _BOXES_IN_A_ROUND
    kept = xp.loop(rounds, settle, [xp.zeros([0])])[0][0]
    owners = xp.take(clouds, kept)
    starts = xp.splits(xp.count(owners, xp.size(splits)))
    places = xp.range(xp.size(kept)) - xp.take(starts, owners)
    return xp.take(rows, xp.take(kept, xp.nonzero(places < most)))


@operation("PointsInBoxes")
def points_in_boxes(
    xp: Arrays, positions: Array, given: Array, point_splits: Array, box_splits: Array
) -> Array:
    points, count = xp.size(positions), xp.size(given)
    alike = xp.size(point_splits) == xp.size(box_splits)
    box_splits = xp.checked(box_splits, alike, "boxes_row_splits: must have the points' clouds.")
    point_clouds = xp.repeat(xp.checked_splits(point_splits, points, "points_row_splits"))
    box_clouds = xp.repeat(xp.checked_splits(box_splits, count, "boxes_row_splits"))
    boxes = _checked_boxes(xp, given, "boxes")
    x, y, z = (xp.cast(positions[:, i], tf.float64) for i in range(3))

    def tile(part: slice) -> Array:
        is_near = xp.apply("abs", x[part][:, None] - boxes.x) <= boxes.reach_x * (1 + _LEAST_IOU)
        i, j = _pairs(xp, is_near & (point_clouds[part][:, None] == box_clouds))
        box, at = boxes.take(xp, j), [xp.take(each[part], i) for each in (x, y, z)]
        along, across, up = (xp.apply("abs", each) for each in (*box.local(*at[:2]), at[2] - box.z))
        inside = (along <= box.half_length) & (across <= box.half_width) & (up <= box.half_height)
        i, j = (xp.take(each, xp.nonzero(inside)) for each in (i, j))
        firsts = xp.nonzero(xp.changes(i))
        return xp.scatter(xp.take(i, firsts), xp.take(j, firsts) + 1, xp.size(x[part])) - 1

    return _by_tiles(xp, points, count, tile, tf.int64)
