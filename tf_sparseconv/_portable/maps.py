"""Maps as plain arrays, laid out so that sums need only gathers.

No runtime has a scatter that adds whole rows and is both safe among threads and fast. So output
rows are sorted by their number of pairs. The pairs of a run of equal rows then form a box, which
one reduction sums.

With our library, the arrays hold something else, as ort/maps.h says.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from .arrays import Array, Arrays, operation
from .sets import match

_PAIRS_IN_A_TILE = 4096


class Pairs(NamedTuple):
    sources: Array  # the input row of each edge. A kernel map's edges ascend by filter element.
    element_splits: Array  # of a kernel map's edges
    edges: Array  # in the order of summing
    tiles: Array  # for each: where it starts in `edges`, its rows, and the pairs in each row
    restore: Array  # each output row's place among the tiles' rows, from 1; or 0 without pairs


def tile_bounds(xp: Arrays, kinds: Array, cost_splits: Array, budget: int) -> Array:
    """Cuts items that are sorted by kind into tiles of one kind, which cost about `budget`."""
    is_first = xp.changes(kinds) | xp.changes(cost_splits[:-1] // budget)
    return xp.concat([xp.nonzero(is_first), xp.size(kinds)[None]])


def _for_summing(
    xp: Arrays, edges: Array, owners: Array, ranks: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """Each of `edges` is pair number `ranks` of the output row `owners`."""
    filled = xp.nonzero(counts > 0)
    rows = xp.take(filled, xp.argsort(xp.take(counts, filled)))
    widths = xp.take(counts, rows)
    splits = xp.splits(widths)
    starts = xp.scatter(rows, splits[:-1], xp.size(counts))
    bounds = tile_bounds(xp, widths, splits, _PAIRS_IN_A_TILE)
    columns = xp.take(splits, bounds[:-1]), bounds[1:] - bounds[:-1], xp.take(widths, bounds[:-1])
    return (
        xp.scatter(xp.take(starts, owners) + ranks, edges, xp.size(edges)),
        xp.concat([each[:, None] for each in columns], 1),
        xp.scatter(rows, xp.range(xp.size(rows)) + 1, xp.size(counts)),
    )


def kernel_pairs(
    xp: Arrays, inputs: Array, outputs: Array, in_stride: Array, out_stride: Array, offsets: Array
) -> tuple[Array, Array, Array]:
    """The element, output row and input row of each pair."""
    unit = xp.apply("minimum", in_stride, out_stride)
    steps = xp.concat([xp.zeros([xp.size(offsets), 1]), offsets], 1)
    return match(xp, inputs // unit, outputs // unit, steps)


@operation("KernelMap")
def kernel_map(
    xp: Arrays, inputs: Array, outputs: Array, in_stride: Array, out_stride: Array, offsets: Array
) -> Pairs:
    elements, owners, sources = kernel_pairs(xp, inputs, outputs, in_stride, out_stride, offsets)
    splits, rows = xp.splits(xp.count(elements, xp.size(offsets))), xp.size(outputs)

    def rank(element: Array, counts: Array) -> tuple[list[Array], Array]:
        own = owners[xp.take(splits, element) : xp.take(splits, element + 1)]
        return [counts + xp.count(own, rows)], xp.take(counts, own)

    (counts,), ranks = xp.loop(xp.size(offsets), rank, [xp.zeros([rows])], xp.zeros([0]))
    return Pairs(
        sources, splits, *_for_summing(xp, xp.range(xp.size(ranks)), owners, ranks, counts)
    )


def table_edges(xp: Arrays, table: Array, inputs: Array, reverse: Array) -> tuple[Array, ...]:
    """Each edge's input row; and the edges that exist, with their output rows, sorted by those."""
    flat = xp.reshape(table, [-1])
    flat = xp.checked(flat, (flat >= -1) & (flat < inputs), "rows: a value is out of range.")
    own = xp.range(xp.size(flat)) // xp.size(table, 1)
    edges = xp.nonzero(flat >= 0)
    owners = xp.take(xp.where(reverse > 0, flat, own), edges)
    # Forwards they are in order already, so nothing is sorted.
    count = xp.size(edges) * reverse
    order = xp.concat([xp.argsort(owners[:count]), xp.range(xp.size(edges) - count)])
    return xp.where(reverse > 0, own, flat), xp.take(edges, order), xp.take(owners, order)


@operation("TableMap")
def table_map(xp: Arrays, table: Array, inputs: Array, reverse: Array) -> Pairs:
    """Row `o` reads the rows in `table[o]` other than -1. Each cell of the table is an edge."""
    sources, edges, owners = table_edges(xp, table, inputs, reverse)
    counts = xp.count(owners, xp.where(reverse > 0, inputs, xp.size(table)))
    ranks = xp.range(xp.size(edges)) - xp.take(xp.splits(counts), owners)
    return Pairs(sources, xp.zeros([0]), *_for_summing(xp, edges, owners, ranks, counts))


def reduce_edges(
    xp: Arrays, over: Pairs, how: str, of_edges: Callable[[Array], Array], like: Array
) -> Array:
    """Each output row's reduction of `of_edges(its edges)`, whose rows are like those of `like`."""
    channels = xp.size(like, 1)

    def tile(number: Array) -> tuple[list[Array], Array]:
        start, rows, width = (xp.take(over.tiles, number)[i] for i in range(3))
        values = of_edges(over.edges[start : start + rows * width])
        return [], xp.reduce(how, xp.reshape(values, [rows, width, channels]), 1)

    zeros = xp.zeros([1, channels], tf.as_dtype(like.dtype))
    return xp.take(xp.loop(xp.size(over.tiles), tile, [], zeros)[1], over.restore)
