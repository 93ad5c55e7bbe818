"""Sums and maxima over lists, their gradients, and normalisation."""

import _kernels
import numpy as np
import oracle
from device import TYPES, exact, filled, float_type, wide
from harness import Check


def reduction(device, map_, x, dtype, **fields):
    job = filled(_kernels.Reduction(), lists=map_.lists(device.backend, False), **fields)
    return filled(job, type=float_type(dtype), channels=x.shape[1], features=device.put(x, dtype))


def by_row(lists, entries, how):
    parts = np.split(entries, lists.splits[1:])[:-1]
    rows = [oracle.reduced(part, how, entries.shape[1]) for part in parts]
    return np.reshape(rows, (-1, entries.shape[1]))


class Reductions(Check):
    def check_all(self, lengths, channels, dtype, misalign=False):
        lists = self.random_lists(lengths, 90)
        x = exact(self.rng.integers(-9, 9, (lists.inputs, channels)) / 7, dtype)  # with ties
        values = exact(self.rng.normal(size=x.shape), dtype)
        g = exact(self.rng.normal(size=(lists.outputs, channels)), dtype)
        scale = exact(self.rng.normal(size=len(lists.index)), wide(dtype))

        def run(device):
            backend, map_ = device.backend, device.list_map(lists)
            inverted, plain = map_.lists(backend, True), reduction(device, map_, x, dtype)
            results = [device.empty(each.shape, dtype) for each in [g] * 6 + [x]]
            results.append(device.empty(scale.shape, wide(dtype)))
            to = [each.pointer for each in results]
            variants = [
                {"reducer": getattr(_kernels.Reducer, how)} for how in ("sum", "mean", "max")
            ]
            variants += [{"edge_scale": device.put(scale, wide(dtype))}, {"readers": inverted}]
            for fields, output in zip(variants, to, strict=False):
                backend.reduce(reduction(device, map_, x, dtype, **fields), output)
            backend.route_by_max(plain, None, device.put(values, dtype), to[5])
            backend.route_by_max(plain, inverted, device.put(g, dtype), to[6])
            backend.edge_dots(plain, device.put(g, dtype), len(scale), to[7])
            return [each.numpy() for each in results]

        read, readers = x[lists.index], np.bincount(lists.index)[lists.index]
        routed, returned, every = np.zeros_like(g), np.zeros_like(x), np.arange(channels)
        for row in np.flatnonzero(lengths):
            inputs = lists.index[lists.splits[row] : lists.splits[row + 1]]
            winners = inputs[x[inputs].argmax(axis=0)]
            routed[row] = values[winners, every]
            returned[winners, every] += g[row]
        expected = [by_row(lists, read, how) for how in ("sum", "mean", "max")]
        expected += [by_row(lists, read * each[:, None], "sum") for each in (scale, 1 / readers)]
        expected += [routed, returned, (read * g[lists.row]).sum(axis=1)]
        with self.subTest(rows=len(lengths), channels=channels, dtype=dtype):
            self.check(run, expected, oracle.TOLERANCE[dtype], misalign=misalign)

    def test_short_rows(self):
        for dtype in TYPES:
            for channels in (7, 40):
                self.check_all(self.rng.integers(0, 6, 70), channels, dtype)
        self.check_all([], 4, "float32")
        self.check_all([2, 0, 3], 8, "float32", misalign=True)

    def test_rows_as_long_as_a_cloud(self):
        for channels in (3, 4):
            self.check_all([100, 0, 8300, 63], channels, "float32")

    def test_combining(self):
        tables = np.maximum(self.rng.integers(-50, 50, (2, 300)), -1)
        for dtype in TYPES:
            for width, first, negate in [(8, 0, True), (8, 8, False), (5, 5, False)]:
                parts = exact(self.rng.normal(size=(2, 50, width)), dtype)

                def run(device):
                    backend = device.backend
                    maps = [
                        _kernels.Map.from_table(backend, device.array(t), 1, 50) for t in tables
                    ]
                    a, b = (
                        reduction(device, *each, dtype) for each in zip(maps, parts, strict=True)
                    )
                    result = device.empty((300, first + width), dtype)
                    terms = [_kernels.Term(a, 0, False), _kernels.Term(b, first, negate)]
                    backend.combine(terms, first + width, result.pointer)
                    return [result.numpy()]

                a, b = (x[t] * (t >= 0)[:, None] for x, t in zip(parts, tables, strict=True))
                self.check(run, [a - b if negate else np.hstack([a, b])], oracle.TOLERANCE[dtype])


class Normalization(Check):
    def check_all(self, rows, channels, dtype, training=True, center=0):
        x = exact(self.rng.normal(center, size=(rows, channels)), dtype)
        g = exact(self.rng.normal(size=x.shape), dtype)
        gamma, beta = exact(self.rng.normal(size=(2, channels)), wide(dtype))
        count = max(rows, 1)
        moments = [x.sum(axis=0) / count, ((x - x.sum(axis=0) / count) ** 2).sum(axis=0) / count]
        mean, variance = (exact(each, wide(dtype)) for each in moments)
        unit = (x - mean) / np.sqrt(variance + 1e-3)
        y = np.maximum(unit * gamma + beta, 0) if training else unit * gamma + beta
        upstream = g * (exact(y, dtype) > 0) if training else g
        dgamma, dbeta = (upstream * unit).sum(axis=0), upstream.sum(axis=0)
        dx = upstream - training * (dbeta + unit * dgamma) / count
        dx *= gamma / np.sqrt(variance + 1e-3)

        def run(device):
            backend, vectors = device.backend, {"mean": mean, "variance": variance}
            vectors |= {"gamma": gamma, "beta": beta}
            job = filled(_kernels.Normalization(), type=float_type(dtype), epsilon=1e-3)
            filled(job, rows=rows, channels=channels, features=device.put(x, dtype), relu=training)
            filled(job, **{name: device.put(each, wide(dtype)) for name, each in vectors.items()})
            results = [device.empty(x.shape, dtype) for _ in range(2)]
            results += [device.empty(channels, wide(dtype)) for _ in range(5)]
            results += [device.empty(x.shape, dtype) for _ in range(2)]
            to = [each.pointer for each in results]
            back = filled(_kernels.NormalizationGradient(), through_statistics=training)
            filled(back, output_gradient=device.put(g, dtype))
            backend.normalize(job, to[0])
            backend.normalize_backward(job, filled(back, features=to[1], gamma=to[2], beta=to[3]))
            backend.moments(job, to[4], to[5])
            backend.column_sums(job.type, job.features, rows, channels, to[6])
            backend.normalize(filled(job, residual=device.put(g, dtype)), to[7])
            backend.normalize(filled(job, mean=None, relu=False), to[8])
            return [each.numpy() for each in results]

        expected = [y, dx, dgamma, dbeta, *moments, x.sum(axis=0)]
        expected += [np.maximum(unit * gamma + beta + g, 0 if training else -np.inf), x + g]
        with self.subTest(rows=rows, channels=channels, dtype=dtype):
            self.check(run, expected, oracle.TOLERANCE[dtype])

    def test_shapes(self):
        for dtype in TYPES:
            for rows, channels in [(0, 4), (1100, 1), (130, 7), (70, 65), (200, 136)]:
                self.check_all(rows, channels, dtype, training=channels != 7)

    def test_a_large_mean_does_not_swamp_the_variance(self):
        self.check_all(3000, 4, "float32", center=1000)

    def test_an_outlier_in_the_first_row_does_not_spoil_the_variance(self):
        x = exact(self.rng.normal(size=(3000, 4)), "float32")
        x[0] = 4096

        def run(device):
            job = filled(_kernels.Normalization(), rows=3000, channels=4)
            results = [device.empty(4, "float32") for _ in range(2)]
            filled(job, features=device.put(x, "float32"))
            device.backend.moments(job, *(each.pointer for each in results))
            return [each.numpy() for each in results]

        self.check(run, [x.mean(axis=0), x.var(axis=0)], oracle.TOLERANCE["float32"])
