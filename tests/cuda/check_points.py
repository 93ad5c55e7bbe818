"""Neighbour search and continuous convolution."""

import _kernels
import numpy as np
import oracle
import point_oracle
from device import exact, filled, float_type
from harness import Check

MAPPINGS = ("identity", "ball_to_cube_radial", "ball_to_cube_volume_preserving")
INTERPOLATIONS = ("linear", "linear_border", "nearest_neighbor")


class Searches(Check):
    def job(self, device, points, queries, splits, metric="L2", k=None, radii=None):
        dtype = points.dtype.name
        job = filled(_kernels.Search(), type=float_type(dtype), wants_distances=True)
        job.points = device.put(points, dtype)
        job.queries = job.points if queries is points else device.put(queries, dtype)
        job.point_splits, job.query_splits = (each.tolist() for each in splits)
        job.metric, job.nearest = getattr(_kernels.Metric, metric), k or 0
        if not k:
            job.radii, job.radius_count = device.put(np.ravel(radii), dtype), np.size(radii)
            job.includes_radius = np.ndim(radii) == 0
        return job

    def test_farthest_points(self):
        """In the largest cloud, a thread owns more than one leaf."""
        for rows, count, items, dtype in [(60, 12, 5, "float64"), (9000, 5, 1, "float32")]:
            points = point_oracle.awkward_cloud(self.rng, rows, dtype)
            splits = [0, *point_oracle.random_splits(self.rng, rows, items).tolist()]

            def run(device):
                given = float_type(dtype), device.put(points, dtype), splits, count
                return [device.fetch(device.backend.farthest_points(*given))]

            self.check(run, [point_oracle.farthest_points(points, count, splits)])

    def test_awkward_clouds(self):
        for turn, count in enumerate([0, 5, 300, 300, 200, 200]):
            dtype, metric = ("float32", "float64")[turn % 2], ("L1", "L2", "Linf")[turn % 3]
            points = point_oracle.awkward_cloud(self.rng, count, dtype)
            queries = points if turn == 4 else point_oracle.awkward_cloud(self.rng, 70, dtype)
            items, ignore = 1 + turn % 3, turn > 2
            splits = [
                point_oracle.random_splits(self.rng, len(x), items) for x in (points, queries)
            ]
            radii = self.rng.choice([0, 1e-4, 0.25, 2], len(queries))
            for size in ({"radii": 0.25}, {"radii": radii}, {"k": 9}):

                def run(device):
                    job = self.job(device, points, queries, splits, metric, **size)
                    found = device.backend.find_neighbors(filled(job, ignore_query_point=ignore))
                    distances = np.empty(found.index.size, dtype)
                    device.backend.read(found.distances, distances)
                    bits = distances.view(f"i{distances.itemsize}")
                    return [device.fetch(found.index), device.fetch(found.row_splits), bits]

                *lists, found = point_oracle.search(points, queries, splits, metric, ignore, **size)
                with self.subTest(turn=turn, size=list(size)):
                    self.check(run, [*lists, found.view(f"i{found.itemsize}")])

    def test_refusals(self):
        points, splits = np.zeros((40, 3), np.float32), [np.array([0, 40])] * 2
        broken = np.where(np.arange(40)[:, None] == 7, np.float32(np.inf), points)
        for queries, size, pattern in [
            (broken, {"k": 1}, "queries: row 7"),
            (points, {"radii": -1}, "must be 0 or more"),
            (points, {"radii": 1}, "limit of 900 pairs"),
            (points, {"k": 30}, "1200 pairs exceed"),
        ]:

            def run(device):
                job = self.job(device, points, queries, splits, **size)
                device.backend.find_neighbors(filled(job, most_pairs=900))

            self.check_refusal(run, pattern)


class ContinuousConvolutions(Check):
    def check_case(self, dtype, sizes, widths, mapping, interpolation, transposed):
        rng, lists = self.rng, self.random_lists(self.rng.integers(0, 6, 37), 11)
        inputs, outputs = rng.normal(size=(11, 3)), rng.normal(size=(37, 3))
        extents, pairs = rng.uniform(3, 6, (11 if transposed else 37, 3)), len(lists.index)
        shapes = (*sizes[::-1], *widths), (11, widths[0]), pairs, (37, widths[1])
        filters, x, scale, upstream = (exact(rng.normal(size=each), dtype) for each in shapes)

        def run(device):
            backend, over, put = device.backend, device.list_map(lists), device.put
            forward, inverted = (over.lists(backend, reverse) for reverse in (False, True))
            shared = {"lists": forward, "type": float_type(dtype), "grid": _kernels.grid(*sizes)}
            place = filled(_kernels.Placement(), **shared, transposed=transposed)
            filled(place, mapping=getattr(_kernels.Mapping, mapping), extent_columns=3)
            place.extent_rows = len(extents)
            place.locate(*(put(each, "float64") for each in (inputs, outputs, extents)))
            at, d_at = device.empty((pairs, 3), dtype), device.empty((pairs, 3), dtype)
            backend.place_pairs(place, at.pointer)

            job = filled(_kernels.ContinuousConvolution(), **shared, coordinates=at.pointer)
            job.interpolation = getattr(_kernels.Interpolation, interpolation)
            job.in_channels, job.out_channels = widths
            job.filter, job.features, job.edge_scale, g = (
                put(each, dtype) for each in (filters, x, scale, upstream)
            )
            d_filters, dx, d_scale, y = (device.empty(each, dtype) for each in shapes)
            backend.convolve_continuously(job, y.pointer)
            backend.continuous_filter_gradient(job, g, d_filters.pointer)
            backend.continuous_edge_gradients(job, g, d_scale.pointer, d_at.pointer)
            job.out_channels, job.in_channels = widths
            filled(job, lists=inverted, features=g, transpose_filter=True)
            backend.convolve_continuously(job, dx.pointer)
            geometry = [device.empty(each.shape, "float64") for each in (inputs, outputs, extents)]
            backend.place_pairs_backward(
                place, inverted, d_at.pointer, *(x.pointer for x in geometry)
            )
            gradients = [each.numpy() for each in (d_filters, dx, d_scale, *geometry)]
            slopes = [np.sum(a * b) for a, b in zip(gradients, directions, strict=True)]
            return [y.numpy(), np.array(slopes)]

        def brute_force(filters, x, scale, inputs, outputs, extents):
            arguments = (inputs, outputs), extents, (lists.index, scale, lists.splits), 0, mapping
            return point_oracle.continuous_conv(
                filters, x, *arguments, interpolation=interpolation, transposed=transposed
            )

        arrays = [filters, x, scale, inputs, outputs, extents]
        directions, slopes = [rng.normal(size=each.shape) for each in arrays], []
        for i, direction in enumerate(directions):
            ahead, behind = (
                brute_force(*arrays[:i], arrays[i] + step * direction, *arrays[i + 1 :])
                for step in (1e-6, -1e-6)
            )
            slopes.append(np.sum((ahead - behind) * upstream) / 2e-6)
        with self.subTest(dtype=dtype, mapping=mapping):
            self.check(run, [brute_force(*arrays), np.array(slopes)], oracle.TOLERANCE["float32"])

    def test_outputs_and_every_gradient(self):
        self.check_case("float32", (4, 2, 3), (5, 34), MAPPINGS[2], INTERPOLATIONS[0], False)
        self.check_case("float64", (1, 3, 2), (33, 2), MAPPINGS[1], INTERPOLATIONS[1], True)
        self.check_case("float32", (2, 2, 2), (8, 8), MAPPINGS[0], INTERPOLATIONS[2], False)
