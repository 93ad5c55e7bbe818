"""Orders of voxels, and attention within segments.

Segments are an `order` of the rows, and `bounds [S, 2]`: the place of each segment's first key, and
its end. Its queries start at the end of the segment before it.
"""

from collections.abc import Callable, Sequence

from .arrays import Array, Arrays, operation
from .maps import tile_bounds
from .sets import POWERS_OF_TWO, bit_length

_CODE_BITS = 62
_SCORES_IN_A_TILE = 2**21


def _depth(xp: Arrays, cells: Array, depth: Array, margin: Array) -> Array:
    flat = xp.concat([xp.reshape(cells, [-1]), xp.zeros([1])])
    low, high = xp.reduce("min", flat, 0), xp.reduce("max", flat, 0)

    def least_for(top: Array) -> Array:
        return bit_length(xp, xp.apply("maximum", top, -1 - low)) + xp.ints(low < 0)

    fits = (depth < 0) | (depth >= least_for(high))
    depth = xp.checked(depth, fits, "depth: is too small for these cells.")
    return xp.where(depth < 0, xp.apply("minimum", least_for(high + margin), 32), depth)


def _own_depths(xp: Arrays, cells: Array, margin: Array, most: Array, items: Array) -> Array:
    """For each row, the least depth that holds its item, up to `most`."""
    owners, axes = cells[:, 0], xp.concat([cells[:, 1:], cells[:, :1] * 0], 1)
    low, high = xp.reduce("min", axes, 1), xp.reduce("max", axes, 1)
    magnitudes = xp.apply("maximum", high + margin, -1 - low)

    def any_in_item(mask: Array) -> Array:
        return xp.ints(xp.scatter(owners, xp.ints(mask), items) > 0)

    def count_bit(bit: Array, depths: Array) -> tuple[list[Array], None]:
        return [depths + any_in_item(magnitudes >= xp.take(POWERS_OF_TWO, bit))], None

    depths = xp.loop(most, count_bit, [any_in_item(low < 0)])[0][0]
    return xp.take(xp.apply("minimum", depths, most), owners)


def codes(xp: Arrays, cells: Array, curve: Array, depth: Array, margin: Array) -> Array:
    """Each cell's place along the curve, behind its batch index. See cc/core/curve.h."""
    items, rank = cells[:, 0], xp.size(cells, 1) - 1
    is_per_item, depth = depth == -2, _depth(xp, cells[:, 1:], depth, margin)
    last_item = xp.reduce("max", xp.concat([items, xp.zeros([1])]), 0)
    depth = xp.checked(
        depth,
        rank * depth + bit_length(xp, last_item) <= _CODE_BITS,
        f"depth: the curve needs codes of more than {_CODE_BITS} bits, which is the limit of a "
        "portable model. Move the cloud to the origin, or use larger voxels.",
    )
    depths = xp.where(is_per_item, _own_depths(xp, cells, margin, depth, last_item + 1), depth)
    numbers, is_hilbert = xp.range(rank), curve >= 2
    exchanged = xp.where((curve % 2 == 1) & (rank > 1) & (numbers < 2), 1 - numbers, numbers)
    axes = xp.take(xp.transpose(cells, [1, 0]), exchanged + 1) % xp.take(POWERS_OF_TWO, depths)

    def next_bit(turn: Array, axes: Array, parity: Array, code: Array) -> tuple[list[Array], None]:
        axis, bit = turn % rank, depth - 1 - turn // rank
        # Above its own depth a row has no bit set, and its curve must not turn.
        power, turns = xp.take(POWERS_OF_TWO, bit), is_hilbert & (depths > bit)
        own, first = xp.take(axes, axis), xp.take(axes, 0)
        is_set = own >= power  # the higher bits have been taken off
        lower = xp.where(is_set, own - power, own)
        first_lower = xp.where(axis == 0, lower, first)
        first = xp.where(is_set, power - 1 - first_lower, lower)
        own = xp.where(is_set | ~turns, lower, first_lower)
        axes = xp.where((numbers == axis)[:, None], own, axes)
        axes = xp.where((numbers == 0)[:, None] & turns, first, axes)
        parity = xp.where(is_set, 1 - parity, parity)
        return [axes, parity, code * 2 + xp.where(is_hilbert, parity, xp.ints(is_set))], None

    return xp.loop(depth * rank, next_bit, [axes, items * 0, items])[0][2]


@operation("Patches")
def patches(xp: Arrays, voxels: Array, stride: Array, *settings: Array) -> tuple[Array, Array]:
    curve, depth, margin, size, shrink = settings
    order = xp.argsort(codes(xp, voxels // stride, curve, depth, margin))
    is_first = xp.changes(xp.take(voxels[:, 0], order))
    splits = xp.concat([xp.nonzero(is_first), xp.size(order)[None]])
    least = xp.reduce("min", xp.concat([splits[1:] - splits[:-1], size[None]]), 0)
    size, items = xp.where(shrink > 0, least, size), xp.cumsum(xp.ints(is_first)) - 1
    begins = xp.nonzero((xp.range(xp.size(order)) - xp.take(splits, items)) % size == 0)
    start, stop = (xp.take(splits, xp.take(items, begins) + i) for i in range(2))
    ends = xp.apply("minimum", begins + size, stop)
    return order, xp.concat([xp.apply("maximum", ends - size, start)[:, None], ends[:, None]], 1)


def bounds_of_splits(xp: Arrays, splits: Array) -> Array:
    bounds = xp.concat([splits[:-1, None], splits[1:, None]], 1)
    return xp.take(bounds, xp.nonzero(splits[1:] > splits[:-1]))


def _pieces(xp: Arrays, ranges: Sequence[Array], heads: Array) -> list[Array]:
    """First query, queries, first key and keys of parts of segments, sorted by those numbers."""
    begins, ends, first_keys, keys = ranges
    most = xp.apply("maximum", _SCORES_IN_A_TILE // (heads * keys), 16)
    splits = xp.splits((ends - begins + most - 1) // most)
    owners = xp.repeat(splits)
    begins, ends, first_keys, keys, most, starts = (
        xp.take(each, owners) for each in (begins, ends, first_keys, keys, most, splits)
    )
    firsts = begins + (xp.range(xp.size(owners)) - starts) * most
    queries = xp.apply("minimum", most, ends - firsts)
    order = xp.argsort(keys * 2**31 + queries)
    return [xp.take(each, order) for each in (firsts, queries, first_keys, keys)]


def _attend(
    xp: Arrays,
    parts: Sequence[Array],
    rows_at: Callable[[Array], Array],
    ranges: Sequence[Array],
    heads: Array,
    scale: Array,
) -> tuple[Array, Array]:
    """The results in any order, and the row that each is for.

    `ranges` has each segment's first query, end of queries, first key and number of keys.
    """
    channels = xp.size(parts[0], 1)
    firsts, queries, first_keys, keys = _pieces(xp, ranges, heads)
    costs = xp.splits(queries * keys * heads)
    tiles = tile_bounds(xp, keys * 2**31 + queries, costs, _SCORES_IN_A_TILE)

    def tile(number: Array) -> tuple[list[Array], Array]:
        start, stop = (xp.take(tiles, number + i) for i in range(2))

        def read(part: int, origins: Array, counts: Array, axes: list[int]) -> Array:
            count = xp.take(counts, start)
            values = xp.take(parts[part], rows_at(origins[start:stop][:, None] + xp.range(count)))
            return xp.transpose(xp.reshape(values, [stop - start, count, heads, -1]), axes)

        q = read(0, firsts, queries, [0, 2, 1, 3]) * scale
        weights = xp.apply(
            "softmax", xp.apply("matmul", q, read(1, first_keys, keys, [0, 2, 3, 1]))
        )
        mixed = xp.apply("matmul", weights, read(2, first_keys, keys, [0, 2, 1, 3]))
        return [], xp.reshape(xp.transpose(mixed, [0, 2, 1, 3]), [-1, channels])

    _, results = xp.loop(xp.size(tiles) - 1, tile, [], xp.zeros([0, channels], parts[0].dtype))
    splits = xp.splits(queries)
    return results, rows_at(xp.take(firsts - splits[:-1], xp.repeat(splits)) + xp.range(splits[-1]))


@operation("Attention")
def attention(
    xp: Arrays, qkv: Array, order: Array, bounds: Array, heads: Array, scale: Array
) -> Array:
    rows, channels = xp.size(qkv), xp.size(qkv, 1) // 3
    order = xp.checked(order, xp.size(order) == rows, "qkv: must have a row for each voxel.")
    parts = [qkv[:, i * channels : (i + 1) * channels] for i in range(3)]
    first_keys, ends = bounds[:, 0], bounds[:, 1]
    ranges = xp.concat([xp.zeros([1]), ends])[:-1], ends, first_keys, ends - first_keys
    results, owners = _attend(xp, parts, lambda at: xp.take(order, at), ranges, heads, scale)
    return xp.take(results, xp.scatter(owners, xp.range(rows), rows))


@operation("CrossAttention")
def cross_attention(xp: Arrays, query: Array, key_value: Array, *others: Array) -> Array:
    splits, key_splits, heads, scale = others
    rows, channels = xp.size(query), xp.size(query, 1)
    alike = xp.size(splits) == xp.size(key_splits)
    key_splits = xp.checked(key_splits, alike, "key_row_splits: must give as many as row_splits.")
    splits = xp.checked_splits(splits, rows, "row_splits")
    key_splits = xp.checked_splits(key_splits, xp.size(key_value), "key_row_splits")
    keys = key_splits[1:] - key_splits[:-1]
    whole = xp.nonzero((keys > 0) & (splits[1:] > splits[:-1]))
    ranges = [xp.take(each, whole) for each in (splits, splits[1:], key_splits, keys)]
    parts = query, key_value[:, :channels], key_value[:, channels:]
    results, owners = _attend(xp, parts, lambda at: at, ranges, heads, scale)
    results = xp.concat([xp.zeros([1, channels], query.dtype), results])  # for rows without keys
    return xp.take(results, xp.scatter(owners, xp.range(xp.size(owners)) + 1, rows))
