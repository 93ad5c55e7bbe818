"""Orders, attention, layer normalisation and GELU."""

import unittest

import _kernels
import numpy as np
import oracle
from device import TYPES, decode, encode, exact, filled, float_type, wide
from harness import EMULATED, Check

UNIT = [1, 1, 1]


class Attention(Check):
    def check_case(
        self,
        voxels,
        make_segments,
        expected_segments,
        dtype,
        heads,
        width,
        tf32=False,
        misalign=False,
        scale=0.3,
        lean=0,
    ):
        """With `lean`, all queries point one way, and all keys the other."""
        qkv = self.rng.normal(size=(len(voxels), 3, heads * width)) + np.c_[[lean, -lean, 0]]
        qkv = exact(qkv.reshape(len(voxels), 3 * heads * width), dtype)
        upstream = exact(self.rng.normal(size=(len(voxels), heads * width)), dtype)

        def run(device):
            segments = make_segments(device.backend, device.manager(voxels), UNIT)
            job = filled(segments.start_attention(), type=float_type(dtype), scale=scale)
            filled(job, heads=heads, width=width, qkv=device.put(qkv, dtype))
            output, gradient = device.empty(upstream.shape, dtype), device.empty(qkv.shape, dtype)
            log_sums = device.empty(len(voxels) * heads, wide(dtype)).pointer
            device.backend.attend(job, output.pointer, log_sums)
            back = filled(_kernels.AttentionGradient(), output=output.pointer, log_sums=log_sums)
            filled(back, output_gradient=device.put(upstream, dtype), qkv=gradient.pointer)
            device.backend.attend_backward(job, back)
            return [output.numpy(), gradient.numpy()]

        expected = oracle.attention(qkv, expected_segments, heads, upstream, scale)
        tolerance = oracle.TOLERANCE["float16" if tf32 else dtype]  # TF32 has as many digits
        with self.subTest(dtype=dtype, heads=heads, width=width, tf32=tf32):
            self.check(run, expected, tolerance, tf32, misalign)

    def check_patches(self, count, size, order, *shape, **options):
        voxels = self.voxels(count)
        voxels[voxels[:, 0] == 1, 1:] += 9  # so that the items' curves differ in depth
        rule = _kernels.CurveRule("hilbert" in order, "trans" in order, -2, 0)

        def make(*where):
            return _kernels.Segments.patches(*where, rule, size, False)

        self.check_case(voxels, make, oracle.patches(voxels, size, order), *shape, **options)

    def test_every_type(self):
        for dtype, order in zip(TYPES, ("z", "z-trans", "hilbert", "hilbert-trans"), strict=True):
            self.check_patches(190, 70, order, dtype, 2, 7)

    def test_every_tile_shape(self):
        """Each item has a whole patch, of two blocks, and a short one that borrows from it."""
        for dtype, tf32 in [("float16", False), ("bfloat16", False), ("float32", True)]:
            for width in (16, 24, 64, 72):
                with self.on_tensor_cores():
                    self.check_patches(180, 70, "z", dtype, 1, width, tf32=tf32, scale=width**-0.5)

    def test_ragged_and_misaligned_heads(self):
        for dtype, tf32 in [("float16", False), ("float32", True)]:
            for heads, width, misalign in [
                (3, 1, False),
                (2, 18, False),
                (2, 16, True),
                (1, 128, False),
            ]:
                options = {"tf32": tf32, "misalign": misalign, "scale": width**-0.5}
                self.check_patches(40, 17, "z", dtype, heads, width, **options)

    def test_what_keeps_the_plain_kernels(self):
        with self.on_tensor_cores(False):
            self.check_patches(20, 7, "z", "float32", 1, 16)
            self.check_patches(20, 7, "z", "float64", 1, 16, tf32=True)
            self.check_patches(20, 7, "z", "float16", 1, 129)

    def test_scales_of_any_sign(self):
        for scale in (0.0, -0.3):
            self.check_patches(50, 20, "z", "float16", 1, 16, scale=scale)

    def test_scores_far_below_zero(self):
        """The zeros that fill a step would outweigh them all."""
        self.check_patches(50, 20, "z", "bfloat16", 1, 16, scale=0.25, lean=6)

    @unittest.skipUnless(EMULATED, "only the emulator can pose as another GPU")
    def test_sm_75(self):
        self.pose_as(75)
        for dtype, width in [("float16", 16), ("float16", 40), ("bfloat16", 16)]:
            with self.on_tensor_cores(dtype == "float16"):
                self.check_patches(160, 70, "z", dtype, 1, width, scale=width**-0.5)

    def test_heads_that_several_threads_share(self):
        self.check_patches(30, 11, "z", "float32", 2, 17)
        self.check_patches(9, 3, "z", "float64", 1, 300)

    def test_no_rows(self):
        for dtype in ("float16", "float32"):
            self.check_patches(0, 4, "z", dtype, 1, 4)

    def test_cross_attention(self):
        """Either side may be the longer one, or empty, and need several blocks."""
        splits, key_splits = np.cumsum([[0, 3, 70, 0, 5, 1, 0], [0, 0, 9, 4, 75, 1, 0]], 1).tolist()
        for dtype, heads, width, tf32 in [
            ("float16", 2, 16, False),
            ("bfloat16", 1, 21, False),
            ("float32", 1, 40, True),
            ("float64", 2, 5, False),
        ]:
            query, upstream = exact(self.rng.normal(size=(2, splits[-1], heads * width)), dtype)
            key_value = exact(self.rng.normal(size=(key_splits[-1], 2 * heads * width)), dtype)
            expected = oracle.cross_attention(query, key_value, splits, key_splits, heads, upstream)

            def run(device):
                arrays = [device.put(each, dtype) for each in (query, key_value, upstream)]
                given = getattr(_kernels.ElementType, dtype), arrays, splits, key_splits
                found = device.backend.attend_across(*given, heads, width)
                stored = encode([], dtype).dtype
                return [decode(np.frombuffer(each, stored), dtype) for each in found]

            tolerance = oracle.TOLERANCE["float16" if tf32 else dtype]
            with self.subTest(dtype=dtype), self.on_tensor_cores(dtype != "float64"):
                self.check(run, [each.ravel() for each in expected], tolerance, tf32)

    def test_windows(self):
        voxels = self.voxels(60)
        for size, shift in [([], []), ([4, 5, 8], [1, -2, 0])]:

            def make(*where):
                return _kernels.Segments.windows(*where, size, shift)

            for dtype in ("float16", "float32"):
                self.check_case(
                    voxels, make, oracle.windows(voxels, size or None, shift), dtype, 1, 16
                )


class Rowwise(Check):
    def test_layer_normalization_and_gelu(self):
        for dtype, shape in zip(
            [*TYPES, "float32"], [(35, 3), (9, 70), (40, 33), (5, 64), (0, 2)], strict=True
        ):
            x, upstream = exact(self.rng.normal(1, 2, (2, *shape)), dtype)
            gamma, beta = exact(self.rng.normal(size=(2, shape[1])), wide(dtype))

            def run(device):
                backend, kind = device.backend, float_type(dtype)
                job = filled(_kernels.RowNormalization(), type=kind, epsilon=0.25)
                job.rows, job.channels = shape
                job.features, g = device.put(x, dtype), device.put(upstream, dtype)
                job.gamma, job.beta = (device.put(each, wide(dtype)) for each in (gamma, beta))
                y, dx, activated, slopes = (device.empty(shape, dtype) for _ in range(4))
                d_gamma, d_beta = (device.empty(shape[1], wide(dtype)) for _ in range(2))
                backend.normalize_rows(job, y.pointer)
                back = filled(_kernels.NormalizationGradient(), output_gradient=g)
                filled(back, features=dx.pointer, gamma=d_gamma.pointer, beta=d_beta.pointer)
                backend.normalize_rows_backward(job, back)
                backend.gelu(kind, job.features, None, x.size, activated.pointer)
                backend.gelu(kind, job.features, g, x.size, slopes.pointer)
                return [each.numpy() for each in (y, dx, d_gamma, d_beta, activated, slopes)]

            expected = [
                *oracle.layer_norm(x, gamma, beta, 0.25, upstream),
                *oracle.gelu(x, upstream),
            ]
            with self.subTest(dtype=dtype):
                self.check(run, expected, oracle.TOLERANCE[dtype])
