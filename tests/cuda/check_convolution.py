"""Convolution, with its gradients by the features, the filter and the edges' scales."""

import os
import unittest

import _kernels
import numpy as np
import oracle
from device import TYPES, exact, filled, float_type, wide
from emulation import counting
from harness import EMULATED, Check, brute_force_lists, cloud_of, controls, cube


class Case:
    def __init__(self, rng, geometry, dtype, widths, groups=1, scales=(), epilogue=False):
        self.lists, self.make_map = geometry
        self.dtype, self.widths, self.groups = dtype, widths, groups
        lists, (depth, filters) = self.lists, widths
        self.x = exact(rng.normal(size=(lists.inputs, depth)), dtype)
        self.g = exact(rng.normal(size=(lists.outputs, filters)), dtype)
        self.w = exact(rng.normal(size=(lists.volume, depth // groups, filters)), wide(dtype))
        self.bias = exact(rng.normal(size=filters), wide(dtype)) if epilogue else None
        vectors = exact(rng.uniform(0.5, 2, (4, filters)), wide(dtype))
        self.norm = dict(zip(("mean", "variance", "gamma", "beta"), vectors, strict=True))
        sizes = {"input": lists.inputs, "edge": len(lists.index), "output": lists.outputs}
        self.scales = {name: exact(rng.normal(size=sizes[name]), wide(dtype)) for name in scales}

    def expected(self):
        lists, row, w = self.lists, self.lists.row, oracle.ungrouped(self.w, self.groups)
        ends = self.scales.get("input", np.ones(lists.inputs))[lists.index]
        ends = ends * self.scales.get("output", np.ones(lists.outputs))[row]
        scale = (ends * self.scales.get("edge", 1))[:, None]
        y, dx, dw, de = (np.zeros_like(each) for each in (self.g, self.x, w, ends))
        for k in range(lists.volume):
            e = lists.element == k
            x, g = self.x[lists.index[e]], self.g[row[e]]
            np.add.at(y, row[e], scale[e] * x @ w[k])
            np.add.at(dx, lists.index[e], scale[e] * g @ w[k].T)
            dw[k] = (scale[e] * x).T @ g
            de[e] = ends[e] * (x @ w[k] * g).sum(axis=1)
        if self.bias is not None:
            mean, variance, gamma, beta = self.norm.values()
            y = (np.maximum(y + self.bias, 0) - mean) / np.sqrt(variance + 0.25) * gamma + beta
            y = np.maximum(y + self.g, 0)
        in_group = oracle.ungrouped(np.ones_like(self.w), self.groups) > 0
        dw = dw.transpose(0, 2, 1)[in_group.transpose(0, 2, 1)]
        dw = dw.reshape(lists.volume, self.widths[1], -1).transpose(0, 2, 1)
        return [y, dx, dw, de][: 3 + ("edge" in self.scales)]

    def forward(self, device):
        """The plain convolution's job."""
        self.map = self.make_map(device)
        job = filled(self.map.start_convolution(device.backend, False), groups=self.groups)
        job.type, (job.in_channels, job.out_channels) = float_type(self.dtype), self.widths
        job.features = device.put(self.x, self.dtype)
        return filled(job, filter=device.put(self.w, wide(self.dtype)))

    def run(self, device, scratch_bytes=2**62, fused=True):
        backend, dtype, map_ = device.backend, self.dtype, self.make_map(device)
        x, g = device.put(self.x, dtype), device.put(self.g, dtype)
        w = device.put(self.w, wide(dtype))
        scales = {name: device.put(values, wide(dtype)) for name, values in self.scales.items()}

        def job(reverse, **fields):
            step = -1 if reverse else 1
            conv = map_.start_convolution(backend, reverse)
            conv.in_channels, conv.out_channels = self.widths[::step]
            conv.input_scale, conv.output_scale = [scales.get("input"), scales.get("output")][
                ::step
            ]
            conv.features, conv.filter, conv.transpose_filter = g if reverse else x, w, reverse
            conv.type, conv.groups, conv.scratch_bytes = (
                float_type(dtype),
                self.groups,
                scratch_bytes,
            )
            return filled(conv, edge_scale=scales.get("edge"), **fields)

        results = [device.empty(self.g.shape, dtype), device.empty(self.x.shape, dtype)]
        results.append(device.empty(self.w.shape, wide(dtype)))
        bias = device.put(self.bias, wide(dtype))
        then = filled(_kernels.Normalization(), type=float_type(dtype), residual=g)
        then.rows, then.channels = self.g.shape
        filled(then, **{name: device.put(each, wide(dtype)) for name, each in self.norm.items()})
        filled(then, epsilon=0.25, relu=True, features=results[0].pointer)
        epilogue = {"bias": bias, "relu": True, "then": then if fused else None} if bias else {}
        backend.convolve(job(False, **epilogue), results[0].pointer)
        if bias and not fused:
            backend.normalize(then, results[0].pointer)
        backend.convolve(job(True), results[1].pointer)
        backend.filter_gradient(job(False), g, results[2].pointer)
        if "edge" in scales:
            edges = len(self.lists.index)
            results.append(device.empty(edges, wide(dtype)))
            backend.edge_scale_gradient(job(False), g, edges, results[3].pointer)
        return [result.numpy() for result in results]


class Convolutions(Check):
    def on_voxels(self, count, size=3, rank=3, side=6):
        voxels, offsets = self.voxels(count, rank, side), cube(size, rank)
        lists = brute_force_lists(cloud_of(voxels), offsets)
        return lists, lambda device: device.submanifold_map(voxels, offsets)

    def on_line(self, count):
        """Three elements, which are too few to be shared among blocks."""
        return self.on_voxels(count, rank=1, side=count + 1)

    def on_lists(self, repeats):
        lists = self.random_lists(self.rng.integers(0, 5, 150), 140, 6, repeats)
        return lists, lambda device: device.list_map(lists)

    def check_case(self, geometry, dtype, widths, tf32=False, misalign=False, **options):
        case = Case(self.rng, geometry, dtype, widths, **options)
        tolerance = oracle.TOLERANCE["float16" if tf32 else dtype]  # TF32 has as many digits
        with self.subTest(dtype=dtype, widths=widths, tf32=tf32, **options):
            return case, self.check(case.run, case.expected(), tolerance, tf32, misalign)

    def test_ragged_tile(self):
        self.check_case(self.on_line(400), "float16", (13, 33))

    def check_every_tile_shape(self, dtype, tf32, tensor_cores):
        """Each width of the convolution's tiles, and of its filter gradient's."""
        shapes = [(4, 13), (32, 32), (33, 65), (64, 40), (72, 88), (100, 120), (24, 136)]
        for widths in shapes if tensor_cores else shapes[:4]:
            with self.on_tensor_cores(tensor_cores):
                self.check_case(self.on_line(140), dtype, widths, tf32, epilogue=widths[0] > 32)

    def test_every_tile_shape(self):
        for dtype, tf32 in [(dtype, False) for dtype in TYPES] + [("float32", True)]:
            self.check_every_tile_shape(dtype, tf32, tf32 or "16" in dtype)

    def test_steps_shared_among_blocks(self):
        for dtype in TYPES:
            self.check_case(self.on_voxels(150), dtype, (12, 20), epilogue=True)
        self.check_case(self.on_voxels(150), "float32", (12, 20), tf32=True, epilogue=True)
        self.check_case(self.on_voxels(60, size=2), "float16", (72, 8))
        self.check_case(self.on_voxels(30, size=5, side=4), "float16", (12, 16))
        self.check_case(self.on_voxels(140, rank=2, side=10), "float16", (44, 100), epilogue=True)
        self.check_case(self.on_voxels(3, side=40), "float16", (40, 8))  # most parts get no step

    def test_tiles_and_bands_without_a_pair(self):
        lengths = np.r_[np.zeros(170, int), self.rng.integers(0, 3, 100)]
        lists = self.random_lists(lengths, 50, 4, repeats=False)
        self.check_case(
            (lists, lambda device: device.list_map(lists)), "float16", (24, 8), epilogue=True
        )

    def test_tf32_rounds_to_the_nearest_and_keeps_nan(self):
        if self.gpu().backend.target() < 80:
            self.skipTest("this GPU has no TF32")
        case = Case(self.rng, self.on_voxels(8, size=1), "float32", (8, 8))
        case.x[:], case.g[:], case.w[0] = 1 + 3 * 2**-12, 1, np.eye(8) * (1 + 3 * 2**-12)
        case.x = np.float32(case.x)
        case.x.view(np.uint32)[:2, 0] = 0x7FFFFFFF, 0x7F800001
        y, dx, dw = case.run(self.gpu(tf32=True))
        self.assertTrue(np.isnan(y[:2]).all() and np.isnan(dw[0, 0]).all())
        np.testing.assert_array_equal(y[2:], (1 + 2**-10) ** 2)
        np.testing.assert_array_equal(dx, 1 + 2**-10)
        np.testing.assert_array_equal(dw[0, 1:], 8 * (1 + 2**-10))

    def test_an_int8_filter(self):
        for geometry, dtype, widths in [
            (self.on_line(140), "float16", (12, 20)),
            (self.on_line(40), "float32", (1, 1)),
            (self.on_lists(repeats=True), "float32", (5, 3)),
        ]:
            case, device = Case(self.rng, geometry, dtype, widths), self.gpu()
            levels = self.rng.integers(-127, 128, case.w.shape)
            steps = 2.0 ** self.rng.integers(-9, -5, widths[1])
            case.w, y = levels * steps, device.empty(case.g.shape, dtype)
            job = filled(case.forward(device), filter=device.put(levels, "int8"))
            device.backend.convolve(
                filled(job, filter_scale=device.put(steps, "float32")), y.pointer
            )
            wanted = case.expected()[0]
            margin = oracle.TOLERANCE[dtype] * np.abs(wanted).max()
            np.testing.assert_allclose(y.numpy(), wanted, 0, margin)

    def test_the_ending_measures_what_it_wrote(self):
        for count, dtype, widths, groups, center in [
            (1, "float32", (4, 4), 1, 0),
            (161, "float16", (8, 100), 1, 0),
            (140, "bfloat16", (24, 22), 2, 0),
            (4200, "float32", (4, 32), 1, 1000),
            (40, "float64", (3, 5), 1, 0),
            (40, "float32", (4, 4), 4, 0),
        ]:
            case = Case(self.rng, self.on_line(count), dtype, widths, groups)
            runs = []
            for controls.order in range(3):
                device = self.gpu(tf32=True)
                bias = device.put(np.full(widths[1], center), wide(dtype))
                results = [device.empty(case.g.shape, dtype)]
                results += [device.empty(widths[1], wide(dtype)) for _ in range(2)]
                device.backend.convolve_with_moments(
                    filled(case.forward(device), bias=bias), count, *(r.pointer for r in results)
                )
                runs.append([np.float64(result.numpy()) for result in results])
            np.testing.assert_equal(runs[1:], runs[:2])
            y, mean, variance = runs[0]
            margin = oracle.TOLERANCE["float16" if dtype == "float32" else dtype] * np.abs(y).max()
            np.testing.assert_allclose(y, case.expected()[0] + center, 0, margin)
            tolerance = oracle.TOLERANCE[wide(dtype)]
            np.testing.assert_allclose(mean, y.mean(axis=0), 0, tolerance * np.abs(y).max())
            np.testing.assert_allclose(variance, y.var(axis=0), tolerance)

    def test_several_elements_in_a_step(self):
        for dtype, tf32 in [
            ("float16", False),
            ("bfloat16", False),
            *zip(["float32"] * 2, (0, 1), strict=True),
        ]:
            for widths in [(1, 3), (3, 40), (4, 4), (6, 7), (8, 8)]:
                self.check_case(
                    self.on_voxels(140, rank=2, side=10), dtype, widths, bool(tf32), epilogue=True
                )
        self.check_case(self.on_voxels(30, size=5, side=4), "float16", (4, 8))
        self.check_case(self.on_line(140), "float16", (4, 4), misalign=True)

    def test_each_row_reading_itself(self):
        for count in (0, 1, 33, 128, 300):
            self.check_case(self.on_voxels(count, size=1), "float16", (12, 20), epilogue=True)

    def test_the_epilogue_gives_the_bits_of_a_separate_pass(self):
        for dtype in TYPES:
            for widths, groups in [((12, 20), 1), ((4, 7), 1), ((8, 8), 8), ((4, 6), 2)]:
                geometry = self.on_voxels(40, rank=2)
                case = Case(self.rng, geometry, dtype, widths, groups, epilogue=True)
                fused, apart = (case.run(self.gpu(True), fused=each)[0] for each in (True, False))
                self.assertEqual(fused.tobytes(), apart.tobytes(), (dtype, widths))

    @unittest.skipUnless(EMULATED, "only the emulator counts what tensor cores do")
    def test_the_counter_gives_what_tensor_cores_execute(self):
        device, geometry = self.gpu(tf32=True), self.on_voxels(200, side=12)
        for dtype, depth, filters in [("float16", 4, 40), ("float16", 40, 96), ("float32", 20, 33)]:
            case = Case(self.rng, geometry, dtype, (depth, filters))
            job, output = case.forward(device), device.empty((200, filters), dtype).pointer
            device.backend.convolve(job, output)  # which checks the kernel first
            with counting(_kernels.__file__) as counts:
                device.backend.convolve(job, output)
            self.assertEqual(
                device.backend.tile_multiply_adds(job), counts.tensor_core_multiply_adds
            )

    def test_row_counts(self):
        for count in (0, 1, 128, 129):
            for dtype in ("float16", "float32", "float64"):
                self.check_case(self.on_line(count), dtype, (8, 8), epilogue=True)

    def test_many_pieces_of_one_element(self):
        self.check_case(self.on_line(1500), "float16", (1, 3))

    @unittest.skipIf(EMULATED and not os.environ.get("TFSC_LARGE"), "it takes minutes to emulate")
    def test_enough_rows_to_fill_a_gpu(self):
        geometry = self.on_voxels(20_000, side=40)
        for dtype, tf32 in [(dtype, False) for dtype in TYPES] + [("float32", True)]:
            for widths in [(32, 32), (64, 128), (96, 96)]:
                self.check_case(geometry, dtype, widths, tf32)

    def test_kernel_too_large_for_a_table(self):
        self.check_case(self.on_voxels(20, size=23, rank=2), "float32", (2, 3))

    def test_groups(self):
        for dtype in ("float16", "float32"):
            for widths, groups in [((24, 48), 3), ((18, 22), 2), ((4, 6), 2), ((8, 8), 8)]:
                self.check_case(self.on_line(140), dtype, widths, groups=groups, epilogue=True)
        self.check_case(self.on_line(140), "bfloat16", (7, 7), groups=7)

    def test_every_kernel_rounds_a_bfloat16_filter(self):
        for widths, groups in [((9, 35), 1), ((4, 6), 2), ((8, 8), 8)]:
            case = Case(self.rng, self.on_line(40), "bfloat16", widths, groups, ("input",))
            device = self.gpu()
            given = case.run(device)
            bits = np.float32(case.w).view(np.uint32)  # `exact` cuts, so add what rounds to even
            case.w = exact((bits + 0x7FFF + (bits >> 16 & 1)).view(np.float32), "bfloat16")
            for ours, rounded in zip(given[:2], case.run(device), strict=False):
                np.testing.assert_array_equal(ours, rounded)

    def test_scales(self):
        every = ("input", "edge", "output")
        for dtype in TYPES:
            for repeats in (False, True):
                self.check_case(self.on_lists(repeats), dtype, (9, 35), scales=every)
        for scale in every:
            self.check_case(self.on_lists(False), "float16", (8, 8), scales=[scale], epilogue=True)
        self.check_case(self.on_lists(True), "float32", (4, 4), groups=4, scales=every)

    def test_misaligned_arrays(self):
        for dtype in ("float16", "float32"):
            for groups in (1, 16):
                self.check_case(self.on_line(140), dtype, (16, 16), misalign=True, groups=groups)

    def test_scratch_does_not_change_the_bits(self):
        case, ample = self.check_case(self.on_voxels(150, rank=2, side=10), "float16", (64, 64))
        for least, wanted in zip(case.run(self.gpu(), 0), ample, strict=True):
            np.testing.assert_array_equal(least, wanted)

    @unittest.skipUnless(EMULATED, "only the emulator can pose as another GPU")
    def test_older_gpus(self):
        self.pose_as(75)
        self.check_every_tile_shape("float16", False, tensor_cores=True)
        for target, dtype in [(75, "bfloat16"), (75, "float32"), (70, "float16")]:
            self.pose_as(target)
            case = Case(self.rng, self.on_line(140), dtype, (33, 65))
            with self.on_tensor_cores(False):
                self.check(case.run, case.expected(), oracle.TOLERANCE[dtype], tf32=True)

    @unittest.skipUnless(EMULATED, "only the emulator can be told to fail")
    def test_every_failure_is_an_error_and_a_retry_works(self):
        lists, make_map = self.on_voxels(20, rank=2)
        case = Case(self.rng, (lists, make_map), "float16", (2, 2))
        wanted = case.run(self.gpu())
        for counter, error in [("allocations", MemoryError), ("launches", RuntimeError)]:
            for steps in range(1000):
                device = self.gpu()
                map_ = make_map(device)
                case.make_map = lambda _: map_
                setattr(controls, f"{counter}_until_failure", steps)
                try:
                    case.run(device)
                    break
                except error:
                    np.testing.assert_equal(case.run(device), wanted)
            setattr(controls, f"{counter}_until_failure", -1)
            self.assertIn(steps, range(10, 999))
