"""What happens once for each GPU: setting it up, and the kernels' checks of themselves."""

import unittest

import _kernels
import numpy as np
from device import filled, float_type
from emulation import counting
from harness import EMULATED, Check, controls, cube

FAMILIES = ("convolution", "filter gradient", "attention")


@unittest.skipUnless(EMULATED, "only the emulator can pose as a new or a broken GPU")
class FirstUse(Check):
    def use_of(self, family, dtype, width):
        device, voxels = self.gpu(tf32=True), self.voxels(5)
        backend, ones = device.backend, device.put(np.ones((5, 3 * width)), dtype)
        results = [device.empty((width, width), "float32").pointer for _ in range(2)]
        if family == "attention":
            handle = _kernels.Segments.windows(backend, device.manager(voxels), [1] * 3, [], [])
            job = filled(handle.start_attention(), heads=1, width=width, qkv=ones)
            call = lambda: backend.attend(job, *results)  # noqa: E731
        else:
            handle = device.submanifold_map(voxels, cube(1, 3))
            job = filled(handle.start_convolution(backend, False), features=ones)
            job.in_channels = job.out_channels = width
            job.filter = device.put(np.ones((width, width)), "float32")
            gradient = [ones] * (family != "convolution")
            method = backend.filter_gradient if gradient else backend.convolve
            call = lambda: method(job, *gradient, results[0])  # noqa: E731
        job.type, self.alive = float_type(dtype), (device, handle)
        return call

    def test_each_kernel_checks_itself_once_in_a_few_launches(self):
        self.pose_as(90)
        for family in FAMILIES:
            for dtype, width in [
                ("float16", 32),
                ("float16", 64),
                ("bfloat16", 32),
                ("float32", 32),
            ]:
                use, costs = self.use_of(family, dtype, width), []
                for _ in range(2):
                    with counting(_kernels.__file__) as counts:
                        use()
                    costs.append((counts.waits, counts.launches))
                self.assertEqual([waits for waits, _ in costs], [1, 0], (family, dtype, width))
                self.assertLessEqual(costs[0][1] - costs[1][1], 10)

    def test_wrong_tensor_cores_are_refused_every_time(self):
        self.pose_as(90)
        for family in FAMILIES:
            for dtype, name in [("float16",) * 2, ("bfloat16",) * 2, ("float32", "TF32")]:
                use, controls.spoils_products = self.use_of(family, dtype, 32), True
                for _ in range(2):
                    with self.assertRaisesRegex(RuntimeError, f"{family} in {name}.* Emulated GPU"):
                        use()

    def test_a_gpu_is_asked_about_once_and_sizes_come_through_pinned_memory(self):
        self.pose_as(90)
        with counting(_kernels.__file__) as counts:
            for family in FAMILIES * 2:
                self.use_of(family, "float32", 32)()
        self.assertEqual((counts.attribute_queries, counts.copies_to_pageable), (1, 0))
        self.assertGreater(counts.waits, 6)

    def test_uploads_of_some_kilobytes_need_no_wait(self):
        device = self.gpu()
        for count, waits in [(1000, 0), (4000, 0), (4001, 1)]:
            with counting(_kernels.__file__) as counts:
                array = device.array(np.arange(count))
            self.assertEqual(counts.waits, waits)
            np.testing.assert_array_equal(device.fetch(array), np.arange(count))

    def test_a_gpu_without_code_is_named_with_the_cure(self):
        self.pose_as(0)
        cure = "Emulated GPU, of compute capability 7.0.*nvcc 12.*TFSC_CUDA_ARCHITECTURES=70 pip"
        with self.assertRaisesRegex(RuntimeError, cure):
            self.gpu()
