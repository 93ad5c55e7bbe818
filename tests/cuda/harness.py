"""What the checks share. They use unittest, and run on a GPU or under emulation alike."""

import contextlib
import ctypes
import itertools
import unittest
from typing import NamedTuple

import _kernels
import numpy as np
import oracle
from device import Device
from emulation import Controls, counting

_LIBRARY = ctypes.CDLL(_kernels.__file__)
EMULATED = hasattr(_LIBRARY, "emulator_controls")
controls = Controls.in_dll(_LIBRARY, "emulator_controls") if EMULATED else Controls()
_STREAMS = itertools.count(1)


class Lists(NamedTuple):
    splits: np.ndarray
    index: np.ndarray
    element: np.ndarray
    inputs: int
    volume: int

    @classmethod
    def of(cls, rows, inputs, volume):
        """From each row's list of (element, input)."""
        entries = np.array([entry for row in rows for entry in row], np.int64).reshape(-1, 2)
        splits = np.cumsum([0, *map(len, rows)])
        return cls(splits, entries[:, 1], entries[:, 0], inputs, volume)

    @property
    def outputs(self):
        return len(self.splits) - 1

    @property
    def row(self):
        return np.repeat(np.arange(self.outputs), np.diff(self.splits))

    def inverted(self):
        order = np.argsort(self.index, kind="stable")
        splits = np.searchsorted(self.index[order], np.arange(self.inputs + 1))
        return Lists(splits, self.row[order], self.element[order], self.outputs, self.volume)


def cube(size, rank):
    return np.array(list(itertools.product(range(size), repeat=rank))) - (size - 1) // 2


def cloud_of(voxels, stride=1):
    stride = tuple(np.broadcast_to(stride, voxels.shape[1] - 1).tolist())
    return oracle.Cloud({tuple(v): row for row, v in enumerate(voxels.tolist())}, stride, 0)


def brute_force_lists(cloud, offsets, **where):
    links = oracle.link(cloud, offsets, **where)[1].values()
    rows = [[(element, cloud.rows[voxel]) for element, voxel in row] for row in links]
    return Lists.of(rows, len(cloud.rows), len(offsets))


class Check(unittest.TestCase):
    def setUp(self):
        self.rng = np.random.default_rng(0)
        self.addCleanup(controls.__init__, 0, 90, -1, -1, 0, 0)
        self.stream = 0

    def pose_as(self, target):
        """From here on the checks get a new emulated GPU, which runs code for this target."""
        controls.ptx_version, self.stream = target, next(_STREAMS)

    def gpu(self, tf32=False, misalign=False):
        return Device(_kernels.Backend.cuda(tf32, self.stream), misalign)

    @contextlib.contextmanager
    def on_tensor_cores(self, expected=True):
        """Only the emulator can tell whether they are used, and free of bank conflicts."""
        controls.counts_bank_conflicts = True
        with counting(_kernels.__file__) if EMULATED else contextlib.nullcontext() as counts:
            yield
        controls.counts_bank_conflicts = False
        if EMULATED:
            self.assertEqual(counts.tensor_core_multiply_adds > 0, expected)
            self.assertEqual(counts.bank_conflicts, 0)

    def voxels(self, count, rank=3, side=8):
        """Exactly `count`, distinct and unsorted, in two items and on both sides of zero."""
        shape = (2,) + (side,) * rank
        cells = np.unravel_index(self.rng.choice(np.prod(shape), count, replace=False), shape)
        return np.column_stack(cells) - [0, *[side // 2] * rank]

    def random_lists(self, lengths, inputs, volume=1, repeats=True):
        rows = [
            list(
                zip(
                    self.rng.choice(volume, length, replace=repeats),
                    self.rng.integers(0, inputs, length),
                    strict=True,
                )
            )
            for length in lengths
        ]
        return Lists.of(rows, inputs, volume)

    def check(self, run, expected, tolerance=0, tf32=False, misalign=False):
        """Holds run(device), a list of arrays, to the brute force, to the CPU and to itself."""
        on_cpu = run(Device(_kernels.Backend.cpu(2)))
        runs = []
        for controls.order in range(3):
            runs.append(run(self.gpu(tf32, misalign)))
        for i, (wanted, cpu, *cuda) in enumerate(zip(expected, on_cpu, *runs, strict=True)):
            repeatable = all(each.tobytes() == cuda[0].tobytes() for each in cuda)
            self.assertTrue(repeatable, f"result {i} differs between runs")
            scale = np.abs(np.nan_to_num(wanted)).max(initial=0)
            for name, other in [("brute force", wanted), ("CPU", cpu)]:
                message = f"result {i} against the {name}"
                if np.asarray(wanted).dtype.kind in "iu":
                    np.testing.assert_array_equal(cuda[0].ravel(), np.ravel(other), message)
                else:
                    np.testing.assert_allclose(cuda[0], other, 0, tolerance * scale, True, message)
        return runs[0]

    def check_refusal(self, run, pattern):
        """Both back ends refuse, in the same words."""
        messages = []
        for backend in (_kernels.Backend.cpu(2), _kernels.Backend.cuda(False)):
            with self.assertRaisesRegex(ValueError, pattern) as caught:
                run(Device(backend))
            messages.append(str(caught.exception))
        self.assertEqual(*messages)
