"""Reads what nvcc put in the op library."""

import re
import subprocess

import pytest
from helpers import EMULATED
from machine_code import tuned_kernels
from tensorflow.python.framework import kernels

import tf_sparseconv as sc
from tf_sparseconv._library import BUILD, raw

pytestmark = pytest.mark.skipif(
    not BUILD["cuda"] or EMULATED,
    reason="NO CUDA CODE WAS COMPILED: these ops were built without nvcc",
)


@pytest.fixture(scope="module")
def tuned():
    found = tuned_kernels(sc.serving.op_library())
    # For three types: six tiles of the convolution, five of its gradient, and twelve of attention.
    assert len(found) == 69 * len({kernel.target for kernel in found}) > 0
    return found


def test_tuned_kernels_spill_no_registers(tuned):
    assert [kernel[:7] for kernel in tuned if kernel.local_bytes] == []


def test_two_blocks_fit_a_multiprocessor_of_sm_86(tuned):
    """It has 100 KB, of which each block loses one. The emulator refuses a launch above 48 KB."""
    for kernel in tuned:
        assert 2 * max(kernel.shared_bytes, 1024) + 2 * 48 * 1024 <= 100 * 1024, kernel[:8]


def test_kernels_have_tensor_core_instructions_wherever_their_target_does(tuned):
    for kernel in tuned:
        able = kernel.target >= (75 if kernel.dtype == "float16" else 80)
        assert bool(kernel.main_loop) == (able and kernel.for_tensor_cores), kernel[:5]


def test_main_loops_name_the_memory_that_they_read(tuned):
    """LD is the generic load, which first has to find out which memory an address lies in."""
    for kernel in tuned:
        assert not re.search(r"\bLD\b", " ".join(kernel.main_loop)), kernel[:5]


@pytest.mark.parametrize(
    ("family", "most"), [("ConvolveTiles", 5), ("SumPieceTiles", 7), ("AttendTiles", 20)]
)
def test_main_loops_have_few_instructions_for_each_product(tuned, family, most):
    def is_meant(kernel):
        if family == "AttendTiles":
            return (kernel.width, kernel.variant) == (16, 0)
        return kernel.width >= 64

    meant = [each for each in tuned if each.family == family and each.main_loop and is_meant(each)]
    if not meant:
        pytest.skip("this build is only for GPUs that it uses no tensor cores on")
    counts = {kernel[:4]: kernel.instructions_per_product for kernel in meant}
    assert {name: count for name, count in counts.items() if count > most} == {}


def test_no_symbol_of_the_cuda_runtime_is_shared_with_tensorflow():
    symbols = subprocess.check_output(["nm", "-D", sc.serving.op_library()], text=True).split()
    assert any("OpKernel" in symbol for symbol in symbols)
    assert [symbol for symbol in symbols if symbol.lstrip("_").startswith("cuda")] == []


def test_every_op_has_a_gpu_kernel():
    names = [name for name in dir(raw) if name.startswith("Tfsc")]
    assert len(names) > 30
    for name in names:
        devices = {
            kernel.device_type for kernel in kernels.get_registered_kernels_for_op(name).kernel
        }
        assert devices == {"CPU", "GPU"}, name
