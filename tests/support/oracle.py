"""The documented semantics by brute force, in NumPy, on dicts from voxel to feature row."""

import itertools
import math
from typing import NamedTuple

import numpy as np

# Relative to the largest value. For the half types, a few roundings of the result.
TOLERANCE = {"float64": 1e-10, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


class Cloud(NamedTuple):
    rows: dict  # in row order
    stride: tuple
    channels: int

    @classmethod
    def of(cls, x):
        features = np.asarray(x.features).astype(np.float64)
        voxels = map(tuple, x.coordinates.numpy().tolist())
        return cls(dict(zip(voxels, features, strict=True)), x.tensor_stride, features.shape[1])

    @property
    def features(self):
        return np.array(list(self.rows.values())).reshape(-1, self.channels)

    @property
    def coordinates(self):
        return np.array(list(self.rows), np.int64).reshape(-1, 1 + len(self.stride))

    def replace(self, features):
        return Cloud(dict(zip(self.rows, features, strict=True)), self.stride, features.shape[1])


def moved(voxel, step):
    return (voxel[0], *(int(c + s) for c, s in zip(voxel[1:], step, strict=True)))


def floored(voxels, stride):
    return sorted(
        {(v[0], *(c // t * t for c, t in zip(v[1:], stride, strict=True))) for v in voxels}
    )


def link(x, offsets, strides=1, transposed=False, voxels=None, expand=False, out_shape=None):
    """The output stride, and each output voxel's list of (kernel element, input voxel)."""
    stride = np.array(x.stride) // strides if transposed else np.array(x.stride) * strides
    steps = np.asarray(offsets, np.int64) * np.minimum(stride, x.stride) * (-1 if transposed else 1)
    if expand:
        reached = {moved(v, -step) for v in x.rows for step in steps}
        voxels = sorted(v for v in reached if not np.any(v[1:] % stride))
        if out_shape is not None:
            voxels = [v for v in voxels if min(v[1:]) >= 0 and all(v[1:] // stride < out_shape)]
    elif voxels is None:
        voxels = x.rows if tuple(stride) == x.stride else floored(x.rows, stride.tolist())
    links = {
        u: [(k, v) for k, step in enumerate(steps) if (v := moved(u, step)) in x.rows]
        for u in voxels
    }
    return tuple(stride.tolist()), links


def ungrouped(kernel, groups):
    volume, depth, filters = kernel.shape
    full = np.zeros((volume, depth * groups, filters))
    for filter_ in range(filters):
        first = filter_ // (filters // groups) * depth
        full[:, first : first + depth, filter_] = kernel[:, :, filter_]
    return full


def conv(x, kernel, offsets, strides=1, groups=1, importance=None, normalize=False, **where):
    stride, links = link(x, offsets, strides, **where)
    kernel = ungrouped(np.asarray(kernel, np.float64), groups)
    scale = dict(
        zip(x.rows, np.ones(len(x.rows)) if importance is None else importance, strict=True)
    )
    readers = [v for pairs in links.values() for _, v in pairs]
    rows = {}
    for u, pairs in links.items():
        rows[u] = np.zeros(kernel.shape[2])
        for k, v in pairs:
            count = 1
            if normalize:
                count = readers.count(v) if where.get("transposed") else len(pairs)
            rows[u] += scale[v] * x.rows[v] @ kernel[k] / count
    return Cloud(rows, stride, kernel.shape[2])


def reduced(rows, how, channels):
    if len(rows) == 0:
        return np.zeros(channels)
    return rows[0] if how == "first" else getattr(np, how)(rows, axis=0)


def pool(x, offsets, strides=1, reduce="max", **where):
    stride, links = link(x, offsets, strides, **where)
    rows = {u: reduced([x.rows[v] for _, v in p], reduce, x.channels) for u, p in links.items()}
    return Cloud(rows, stride, x.channels)


def global_pool(x, reduce, items):
    by_item = [[row for v, row in x.rows.items() if v[0] == item] for item in range(items)]
    return np.array([reduced(rows, reduce, x.channels) for rows in by_item])


def padded_to_union(clouds):
    """An empty cloud on the union's voxels, and each operand's features there."""
    every = set().union(*(x.rows for x in clouds))
    voxels = next((list(x.rows) for x in clouds if len(x.rows) == len(every)), sorted(every))
    parts = [
        np.array([x.rows.get(v, np.zeros(x.channels)) for v in voxels]).reshape(-1, x.channels)
        for x in clouds
    ]
    return Cloud(dict.fromkeys(voxels), clouds[0].stride, 0), parts


def group_norm(x, groups, epsilon):
    features, items = x.features.copy(), x.coordinates[:, 0]
    for item in set(items):
        grouped = features[items == item].reshape(-1, groups, x.channels // groups)
        mean, variance = grouped.mean((0, 2), keepdims=True), grouped.var((0, 2), keepdims=True)
        features[items == item] = ((grouped - mean) / np.sqrt(variance + epsilon)).reshape(
            -1, x.channels
        )
    return x.replace(features)


def corners(item, position, stride):
    """The voxels around a position given in voxels, with their multilinear weights."""
    cell = np.floor(position / stride)
    for corner in itertools.product((0, 1), repeat=len(stride)):
        weight = np.prod(1 - np.abs(position / stride - cell - corner))
        yield (int(item), *((cell + corner) * stride).astype(int).tolist()), weight


def interpolate(x, items, positions, normalize=False):
    result = np.zeros((len(positions), x.channels))
    for row, item, position in zip(result, items, positions, strict=True):
        present = [(v, w) for v, w in corners(item, position, np.array(x.stride)) if v in x.rows]
        divisor = sum(w for _, w in present) + 1e-8 if normalize else 1
        row += sum(w * x.rows[v] for v, w in present) / divisor
    return result


def list_conv(filters, x, index, element, splits, in_scale, edge_scale, out_scale):
    filters = filters.reshape(-1, *filters.shape[-2:])
    y = np.zeros((len(splits) - 1, filters.shape[2]))
    for o in range(len(y)):
        for e in range(splits[o], splits[o + 1]):
            y[o] += edge_scale[e] * in_scale[index[e]] * x[index[e]] @ filters[element[e]]
    return y * out_scale[:, None]


def by_pairs(voxels, x, kernel, upstream):
    """The output and both gradients of a size-3 convolution, vectorised for larger clouds."""
    row = {voxel: i for i, voxel in enumerate(map(tuple, voxels.tolist()))}
    y, dx, dw = np.zeros(upstream.shape), np.zeros(x.shape), np.zeros(kernel.shape)
    for k, offset in enumerate(np.indices((3, 3, 3)).reshape(3, -1).T - 1):
        found = np.array([row.get(v, -1) for v in map(tuple, (voxels + np.r_[0, offset]).tolist())])
        i, o = found[found >= 0], np.flatnonzero(found >= 0)
        y[o] += x[i] @ kernel[k]
        dx[i] += upstream[o] @ kernel[k].T
        dw[k] = x[i].T @ upstream[o]
    return y, dx, dw


def curve_code(cell, order, depth):
    """One cell's place along a curve, in Python's integers. The batch index comes first."""
    axes = [int(value) % 2**depth for value in cell[1:]]
    if order.endswith("-trans"):
        axes[:2] = axes[:2][::-1]
    for j in reversed(range(depth)) if order.startswith("hilbert") else ():
        below = 2**j - 1
        for a in range(len(axes)):
            if axes[a] >> j & 1:
                axes[0] ^= below
            else:
                differing = (axes[0] ^ axes[a]) & below
                axes[0] ^= differing
                axes[a] ^= differing
    bits = [axis >> j & 1 for j in reversed(range(depth)) for axis in axes]
    if order.startswith("hilbert"):
        bits = np.cumsum(bits) % 2
    return int(f"{cell[0]:b}" + "".join(map(str, bits)), 2)


def least_depth(cells):
    axes = np.asarray(cells, np.int64)[:, 1:]
    low, high = int(axes.min(initial=0)), int(axes.max(initial=0))
    return max(high, ~low).bit_length() + (low < 0)


def patches(cells, size, order="z", depth="cloud", shrink=False):
    """For each patch, its queries' rows and its keys' rows."""
    depth = least_depth(cells) if depth is None else depth

    def place(cell):
        own = least_depth(cells[cells[:, 0] == cell[0]]) if depth == "cloud" else depth
        return cell[0], curve_code(cell, order, own)

    ranked = np.array(sorted(range(len(cells)), key=lambda i: place(cells[i])))
    items = [ranked[cells[ranked, 0] == item] for item in np.unique(cells[:, 0])]
    size = min([size, *map(len, items)]) if shrink else size
    return [
        (rows[first : first + size], rows[: first + size][-size:])
        for rows in items
        for first in range(0, len(rows), size)
    ]


def windows(cells, size=None, shift=0):
    places = cells[:, :1] if size is None else np.c_[cells[:, 0], (cells[:, 1:] + shift) // size]
    groups = [np.flatnonzero((places == each).all(axis=1)) for each in np.unique(places, axis=0)]
    return [(rows, rows) for rows in groups]


def attention(qkv, segments, heads, upstream, scale=None):
    """The output, and the gradient of sum(output * upstream)."""
    width = qkv.shape[1] // 3 // heads
    scale = width**-0.5 if scale is None else scale
    q, k, v = qkv.reshape(len(qkv), 3, heads, width).transpose(1, 2, 0, 3)
    g = upstream.reshape(len(qkv), heads, width).transpose(1, 0, 2)
    y, (dq, dk, dv) = np.zeros(g.shape), np.zeros((3, *g.shape))
    for queries, keys in segments:
        scores = scale * q[:, queries] @ k[:, keys].swapaxes(1, 2)
        weights = np.exp(scores - scores.max(axis=2, keepdims=True))
        weights /= weights.sum(axis=2, keepdims=True)
        y[:, queries] = weights @ v[:, keys]
        slopes = g[:, queries] @ v[:, keys].swapaxes(1, 2)
        slopes = scale * weights * (slopes - (weights * slopes).sum(axis=2, keepdims=True))
        dq[:, queries] += slopes @ k[:, keys]
        dk[:, keys] += slopes.swapaxes(1, 2) @ q[:, queries]
        dv[:, keys] += weights.swapaxes(1, 2) @ g[:, queries]
    gradient = np.stack([dq, dk, dv]).transpose(2, 0, 1, 3).reshape(qkv.shape)
    return y.transpose(1, 0, 2).reshape(upstream.shape), gradient


def cross_attention(query, key_value, splits, key_splits, heads, upstream, scale=None):
    """The output, and the gradients of the first two. It is attention over the rows of both."""
    rows, channels = query.shape
    qkv = np.zeros((rows + len(key_value), 3 * channels))
    qkv[:rows, :channels], qkv[rows:, channels:] = query, key_value
    ranges = zip(itertools.pairwise(splits), itertools.pairwise(key_splits), strict=True)
    segments = [(np.arange(*q), rows + np.arange(*k)) for q, k in ranges if k[0] < k[1]]
    upstream = np.pad(upstream, [(0, len(key_value)), (0, 0)])
    y, gradient = attention(qkv, segments, heads, upstream, scale)
    return y[:rows], gradient[:rows, :channels], gradient[rows:, channels:]


def layer_norm(x, gamma, beta, epsilon, upstream):
    """The output, and the gradients of x, gamma and beta."""
    inverse = 1 / np.sqrt(x.var(axis=1, keepdims=True) + epsilon)
    normalized, scaled = (x - x.mean(axis=1, keepdims=True)) * inverse, upstream * gamma
    slope = (scaled * normalized).mean(axis=1, keepdims=True)
    dx = (scaled - scaled.mean(axis=1, keepdims=True) - normalized * slope) * inverse
    return normalized * gamma + beta, dx, (upstream * normalized).sum(0), upstream.sum(0)


def gelu(x, upstream):
    """The output and its gradient."""
    below = np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2
    return x * below, upstream * (below + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi))
