"""Sets of voxels as plain arrays: int64 `[N, 1 + D]`, in row order. Strides have a 1 in front."""

import math

import numpy as np
import tensorflow as tf

from .arrays import Array, Arrays, operation

POWERS_OF_TWO = 2 ** np.arange(63)
_KEY_BITS = 62
_MOST_ITEMS = 2**24
_SLOTS_FOR_EACH_KEY = 16
_PROBES_AT_ONCE = 2**18


def in_int32(xp: Arrays, values: Array, message: str) -> Array:
    return xp.checked(values, (values >= -(2**31)) & (values < 2**31), message)


def bit_length(xp: Arrays, value: Array) -> Array:
    return xp.size(xp.nonzero(value >= POWERS_OF_TWO))


class KeyPacker:
    """A key is a cell's row-major place in the box around `cells`, widened by any of `steps`."""

    def __init__(self, xp: Arrays, cells: Array, steps: Array | None = None) -> None:
        self._xp, cells = xp, xp.or_zeros(cells)
        reach = 0 if steps is None else xp.reduce("max", xp.apply("abs", steps), 0)
        self._low = xp.reduce("min", cells, 0) - reach
        sides = xp.reduce("max", cells, 0) + reach + 1 - self._low
        size = xp.reduce("sum", xp.apply("log", xp.cast(sides, tf.float64)), 0)
        sides = xp.checked(
            sides,
            size < _KEY_BITS * math.log(2),
            f"coordinates: the box around them has more than 2^{_KEY_BITS} cells, which is the "
            "limit of a portable model. Remove outliers or use larger voxels.",
        )
        columns = xp.range(xp.size(sides))
        (self._weights,), _ = xp.loop(
            xp.size(sides),
            lambda c, weights: (
                [xp.where(columns < c, weights * xp.take(sides, c), weights)],
                None,
            ),
            [columns * 0 + 1],
        )

    def steps(self, steps: Array) -> Array:
        return self._xp.apply("matmul", steps, self._weights[:, None])[:, 0]

    def keys(self, cells: Array) -> Array:
        return self.steps(cells - self._low)


def _distinct(xp: Arrays, cells: Array) -> tuple[Array, Array]:
    """The first row of each distinct cell, in sorted order, and each row's place among those."""
    keys = KeyPacker(xp, cells).keys(cells)
    order = xp.argsort(keys)
    is_first = xp.changes(xp.take(keys, order))
    places = xp.scatter(order, xp.cumsum(xp.ints(is_first)) - 1, xp.size(keys))
    return xp.take(order, xp.nonzero(is_first)), places


@operation("Voxels")
def voxels_of(xp: Arrays, coordinates: Array, stride: Array, merge: Array) -> tuple[Array, Array]:
    """Checks them. Gives the distinct ones as they first appear, and each one's row."""
    voxels = in_int32(xp, coordinates, "coordinates: a value is outside int32.")
    items = voxels[:, 0]
    is_item = (items >= 0) & (items < _MOST_ITEMS)
    voxels = xp.checked(voxels, is_item, "coordinates: a batch index is out of range.")
    voxels = xp.checked(
        voxels, voxels % stride == 0, "coordinates: a row is not a multiple of tensor_stride."
    )
    firsts, places = _distinct(xp, voxels // stride)
    firsts = xp.checked(
        firsts,
        (merge > 0) | (xp.size(firsts) == xp.size(voxels)),
        "coordinates: two rows are the same voxel.",
    )
    is_first = xp.count(firsts, xp.size(voxels))
    rows = xp.take(xp.cumsum(is_first) - 1, firsts)
    return xp.take(voxels, xp.nonzero(is_first > 0)), xp.take(rows, places)


@operation("Coarsen")
def coarsen(xp: Arrays, coordinates: Array, stride: Array) -> tuple[Array, Array]:
    """The distinct `floor(c / stride) * stride`, sorted, and each coordinate's row among them."""
    cells = coordinates // stride
    firsts, places = _distinct(xp, cells)
    voxels = xp.take(cells, firsts) * stride
    return in_int32(xp, voxels, "coordinates: a new voxel is outside int32."), places


def _search(xp: Arrays, keys: Array, wanted: Array) -> Array:
    """For each of `wanted`, the row of that key if there is one, or else any row."""
    order, count = xp.argsort(keys), xp.size(keys)
    ascending = xp.take(keys, order)

    def halve(_: Array, low: Array, length: Array) -> tuple[list[Array], None]:
        middle = low + length // 2
        return [
            xp.where(xp.take(ascending, middle) <= wanted, middle, low),
            length - length // 2,
        ], None

    (low, _), _ = xp.loop(bit_length(xp, count), halve, [wanted * 0, count])
    return xp.take(order, low)


def match(xp: Arrays, cells: Array, queries: Array, steps: Array) -> tuple[Array, Array, Array]:
    """All `(k, o, i)` with `cells[i] == queries[o] + steps[k]`, ascending by `k` and then by `o`.

    Most such cells do not exist, which one look at a hash table shows. Only the slots that several
    keys share need a binary search.
    """
    packer = KeyPacker(xp, xp.concat([cells, queries]), steps)
    keys, bases, shifts = packer.keys(cells), packer.keys(queries), packer.steps(steps)
    size, outputs = _SLOTS_FOR_EACH_KEY * xp.size(keys) + 1009, xp.size(bases)
    slots = keys % size
    owners = xp.scatter(slots, xp.range(xp.size(keys)) + 1, size)
    table = xp.cast(xp.where(xp.count(slots, size) > 1, -1, owners), tf.int32)
    table, base_slots, shift_slots = xp.concat([table, table]), bases % size, shifts % size
    width = _PROBES_AT_ONCE // (outputs + 1) + 1

    def probe(turn: Array) -> tuple[list[Array], Array]:
        places = shift_slots[turn * width : (turn + 1) * width][:, None] + base_slots
        seen = xp.take(table, xp.reshape(places, [-1]))
        hits = xp.nonzero(seen != 0)
        rows = xp.ints(xp.take(seen, hits)) - 1
        return [], xp.concat([(hits + turn * width * outputs)[:, None], rows[:, None]], 1)

    _, found = xp.loop((xp.size(shifts) + width - 1) // width, probe, [], xp.zeros([0, 2]))
    hits, rows = found[:, 0], found[:, 1]
    elements = hits // xp.apply("maximum", outputs, 1)
    owners = hits - elements * outputs
    wanted, shared = xp.take(bases, owners) + xp.take(shifts, elements), xp.nonzero(rows < 0)
    searched = _search(xp, keys, xp.take(wanted, shared))
    rows = rows + xp.scatter(shared, searched + 2, xp.size(rows))
    real = xp.nonzero(xp.take(keys, rows) == wanted)
    return xp.take(elements, real), xp.take(owners, real), xp.take(rows, real)


@operation("Find")
def find(xp: Arrays, voxels: Array, queries: Array) -> Array:
    """The row of each query, or -1."""
    queries = in_int32(xp, queries, "coordinates: a value is outside int32.")
    _, owners, rows = match(xp, voxels, queries, xp.zeros([1, xp.size(voxels, 1)]))
    return xp.scatter(owners, rows + 1, xp.size(queries)) - 1
