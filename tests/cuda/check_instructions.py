"""Single instructions, against the lane layouts in layouts.json.

That file is printed from the traits in NVIDIA's CUTLASS 4.2. Each entry is `[lane][value]`. For a
product it gives `m + 16k` in `a`, `n + 8k` in `b`, and `m + 16n` in `sums`. For ldmatrix it numbers
the 16-bit values of the 32 rows that the lanes point to.
"""

import json
import unittest

import _kernels
import numpy as np
from device import Device, encode
from emulation import counting
from harness import EMULATED, Check, controls
from running import HERE

LAYOUTS = {name: np.array(v) for name, v in json.loads((HERE / "layouts.json").read_text()).items()}
PRODUCTS = {
    "m16n8k16_f16": ("float16", 16, 80),
    "m16n8k8_f16": ("float16", 8, 75),
    "m16n8k16_bf16": ("bfloat16", 16, 80),
    "m16n8k8_tf32": ("float32", 8, 80),
}
LANES = np.arange(32, dtype=np.uint32)[:, None]


class Instructions(Check):
    def run_one(self, name, least_target, a, b, results):
        """Each argument has a row of registers for each lane."""
        device, given = Device(_kernels.Backend.cuda(True)), np.zeros((2, 32, 16), np.uint8)
        if device.backend.target() < least_target:
            self.skipTest(f"this GPU has no {name}")
        for words, operand in zip(given, (a, b), strict=True):
            words[:, : operand[0].nbytes] = np.ascontiguousarray(operand).view(np.uint8)
        to = device.put(results, results.dtype.name)
        instruction = getattr(_kernels.Instruction, name)
        device.backend.run_instruction(instruction, device.put(given, "uint8"), to)
        device.backend.read(to, results)
        return results

    def test_products(self):
        for name, (dtype, depth, least_target) in PRODUCTS.items():
            a, b, start = (self.rng.integers(-9, 10, s) for s in [(16, depth), (8, depth), (16, 8)])

            def in_lanes(matrix, part, dtype=dtype):
                return encode(matrix.ravel("F")[LAYOUTS[f"{name}.{part}"]], dtype)

            with self.subTest(name):
                operands = in_lanes(a, "a"), in_lanes(b, "b"), in_lanes(start, "sums", "float32")
                np.testing.assert_array_equal(
                    self.run_one(name, least_target, *operands),
                    in_lanes(start + a @ b.T, "sums", "float32"),
                )

    def test_tf32_drops_the_low_bits(self):
        a, b = np.full((32, 4), 1 + 2**-9 - 2**-23, np.float32), np.ones((32, 2), np.float32)
        sums = self.run_one("m16n8k8_tf32", 80, a, b, np.zeros((32, 4), np.float32))
        np.testing.assert_array_equal(sums, 8 * (1 + 2**-10))

    def test_loading_matrices(self):
        for name in ("ldmatrix", "ldmatrix_trans"):
            source, places = np.uint16(LAYOUTS[f"{name}.source"]), self.rng.permutation(LANES) * 48
            loaded = self.run_one(name, 75, source, places, np.zeros((32, 8), np.uint16))
            np.testing.assert_array_equal(loaded, LAYOUTS[f"{name}.result"], name)

    @unittest.skipUnless(EMULATED, "only the emulator counts them")
    def test_bank_conflicts_are_counted(self):
        """Each matrix, or all of a word's lanes, take one turn if there is no conflict."""
        controls.counts_bank_conflicts = True
        for name, places, conflicts in [
            ("ldmatrix", LANES * 16, 0),
            ("ldmatrix", LANES * 48, 0),
            ("ldmatrix", LANES * 64, 4 * 3),
            ("ldmatrix_trans", LANES * 128, 4 * 7),
            ("load_word", LANES * 0, 0),
            ("load_word", LANES * 16, 3),
            ("load_word", LANES * 128, 31),
        ]:
            with counting(_kernels.__file__) as counts:
                self.run_one(name, 75, LANES, places, np.zeros((32, 4), np.uint32))
            self.assertEqual(counts.bank_conflicts, conflicts, (name, places[1]))
