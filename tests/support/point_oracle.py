"""Neighbour search and continuous convolution by brute force, in NumPy alone."""

import itertools

import numpy as np


def distances(points, query, metric):
    """In the points' own type, and in the order of operations that the manual states."""
    x, y, z = np.abs(points - query).T
    with np.errstate(over="ignore"):
        if metric == "L2":
            return x * x + y * y + z * z
        return x + y + z if metric == "L1" else np.maximum(np.maximum(x, y), z)


def search(points, queries, splits, metric, ignore, k=None, radii=None):
    """Index, row splits and distances. One radius includes its boundary, and several do not."""
    rows = []
    for (first, last), (start, stop) in zip(*map(itertools.pairwise, splits), strict=True):
        for query in range(start, stop):
            found = distances(points[first:last], queries[query], metric)
            if k:
                index = np.argsort(found, kind="stable")[:k]
            else:
                radius = points.dtype.type(radii[query] if np.ndim(radii) else radii)
                reach = radius * radius if metric == "L2" else radius
                is_open = np.ndim(radii) and radius < np.inf  # a distance may overflow
                index = np.flatnonzero(found < reach if is_open else found <= reach)
            if ignore:
                index = index[(points[first + index] != queries[query]).any(axis=1)]
            rows.append((first + index, found[index]))
    rows = [(np.zeros(0, int), np.zeros(0, points.dtype)), *rows]
    index, found = map(np.concatenate, zip(*rows, strict=True))
    return index, np.cumsum([len(each) for each, _ in rows]), found


def awkward_cloud(rng, count, dtype):
    """Clusters on very different scales, a lattice full of ties, copies, and far outliers."""
    kinds = [
        rng.normal(size=(count, 3)),
        rng.normal(size=(count, 3)) * 1e-4 + 0.5,
        rng.integers(-2, 3, (count, 3)) / 4,
        np.full((count, 3), 0.25),
        rng.normal(size=(count, 3)) * 10.0 ** rng.integers(1, 30, (count, 1)),
    ]
    shares = rng.dirichlet([1, 1, 1, 0.5, 0.2])
    return np.choose(rng.choice(5, (count, 1), p=shares), kinds).astype(dtype)


def random_splits(rng, count, items):
    return np.r_[0, np.sort(rng.integers(0, count + 1, items - 1)), count]


def farthest_points(positions, count, splits):
    chosen = []
    for start, stop in itertools.pairwise(splits):
        cloud = positions[start:stop]
        distances = np.full(len(cloud), np.inf, cloud.dtype)
        for _ in range(min(count, len(cloud))):
            chosen.append(start + (row := distances.argmax()))
            with np.errstate(over="ignore"):
                x, y, z = ((cloud - cloud[row]) ** 2).T
                distances = np.minimum(distances, x + y + z)
            distances[row] = -1
    return np.array(chosen, int)


def to_cube(v, mapping):
    length = np.linalg.norm(v)
    if mapping == "identity" or length == 0:
        return v
    if mapping == "ball_to_cube_radial":
        return v * length / np.abs(v).max()
    x, y, z = v
    if 1.25 * z * z > x * x + y * y:
        rho, height = np.hypot(x, y) * np.sqrt(3 * length / (length + abs(z))), np.sign(z) * length
    else:
        rho, height = length, 1.5 * z
    if rho < 1e-6:
        return np.array([0, 0, height])
    p, q = (x, y) if abs(x) >= abs(y) else (y, x)
    flat = np.sign(p) * rho * np.array([1, 4 / np.pi * np.arctan(q / p)])
    return np.array([*(flat if abs(x) >= abs(y) else flat[::-1]), height])


def filter_coordinates(v, sizes, offset, mapping, align_corners):
    """`sizes` are those along x, y and z."""
    u, sizes = to_cube(v, mapping), np.array(sizes)
    return (u + 1) * (sizes - 1) / 2 if align_corners else (u * sizes + sizes - 1) / 2 + offset


def element_weights(coordinates, sizes, interpolation):
    """A weight for every element, as `[z, y, x]`."""
    along = []
    for at, size in zip(coordinates, sizes, strict=True):
        at = at if interpolation == "linear_border" else np.clip(at, 0, size - 1)
        at = np.floor(at + 0.5) if interpolation == "nearest_neighbor" else at
        along.append(np.maximum(1 - np.abs(np.arange(size) - at), 0))
    return np.einsum("x,y,z->zyx", *along)


def continuous_conv(
    filters,
    x,
    positions,
    extents,
    lists,
    offset=0,
    mapping="ball_to_cube_radial",
    align_corners=True,
    interpolation="linear",
    transposed=False,
):
    """`positions` are the inputs' and the outputs'. `lists` are index, importance and splits."""
    (inputs, outputs), (index, importance, splits) = positions, lists
    extents = np.broadcast_to(extents, (inputs if transposed else outputs).shape)
    y, sizes = np.zeros((len(outputs), filters.shape[-1])), filters.shape[2::-1]
    for e, o in enumerate(np.repeat(np.arange(len(outputs)), np.diff(splits))):
        i = index[e]
        v = 2 * (inputs[i] - outputs[o]) / (-extents[i] if transposed else extents[o])
        at = filter_coordinates(v, sizes, offset, mapping, align_corners)
        matrix = np.tensordot(element_weights(at, sizes, interpolation), filters, 3)
        y[o] += (1 if importance is None else importance[e]) * x[i] @ matrix
    return y
