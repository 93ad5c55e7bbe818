"""Orders, attention, layer normalisation and GELU."""

import _kernels
import oracle
from device import TYPES, exact, filled, float_type, wide
from harness import Check

UNIT = [1, 1, 1]


class Attention(Check):
    def check_case(self, voxels, make_segments, expected_segments, dtype, heads, width):
        qkv = exact(self.rng.normal(size=(len(voxels), 3 * heads * width)), dtype)
        upstream = exact(self.rng.normal(size=(len(voxels), heads * width)), dtype)

        def run(device):
            segments = make_segments(device.backend, device.manager(voxels), UNIT)
            job = filled(segments.start_attention(), type=float_type(dtype), scale=0.3)
            filled(job, heads=heads, width=width, qkv=device.put(qkv, dtype))
            output, gradient = device.empty(upstream.shape, dtype), device.empty(qkv.shape, dtype)
            log_sums = device.empty(len(voxels) * heads, wide(dtype)).pointer
            device.backend.attend(job, output.pointer, log_sums)
            back = filled(_kernels.AttentionGradient(), output=output.pointer, log_sums=log_sums)
            filled(back, output_gradient=device.put(upstream, dtype), qkv=gradient.pointer)
            device.backend.attend_backward(job, back)
            return [output.numpy(), gradient.numpy()]

        expected = oracle.attention(qkv, expected_segments, heads, upstream, 0.3)
        with self.subTest(dtype=dtype, heads=heads, width=width):
            self.check(run, expected, oracle.TOLERANCE[dtype])

    def check_patches(self, count, size, order, *shape):
        voxels = self.voxels(count)
        rule = _kernels.CurveRule("hilbert" in order, "trans" in order, -1, 0)

        def make(*where):
            return _kernels.Segments.patches(*where, rule, size, False)

        self.check_case(voxels, make, oracle.patches(voxels, size, order), *shape)

    def test_every_type(self):
        for dtype, order in zip(TYPES, ("z", "z-trans", "hilbert", "hilbert-trans"), strict=True):
            self.check_patches(190, 70, order, dtype, 2, 7)

    def test_heads_that_several_threads_share(self):
        self.check_patches(30, 11, "z", "float32", 2, 17)
        self.check_patches(9, 3, "z", "float64", 1, 300)

    def test_no_rows(self):
        self.check_patches(0, 4, "z", "float32", 1, 4)

    def test_windows(self):
        voxels = self.voxels(60)
        for size, shift in [([], []), ([4, 5, 8], [1, -2, 0])]:

            def make(*where):
                return _kernels.Segments.windows(*where, size, shift)

            self.check_case(
                voxels, make, oracle.windows(voxels, size or None, shift), "float32", 1, 16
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
