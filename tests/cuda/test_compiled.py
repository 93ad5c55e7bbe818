"""Reads what nvcc put in the op library."""

import os
import re
import subprocess
from importlib import metadata

import pytest
from helpers import EMULATED
from tensorflow.python.framework import kernels

import tf_sparseconv as sc
from tf_sparseconv._library import BUILD, raw

pytestmark = pytest.mark.skipif(
    not BUILD["cuda"] or EMULATED,
    reason="NO CUDA CODE WAS COMPILED: these ops were built without nvcc",
)
TUNED = re.compile("ConvolveTiles|SumPieceTiles")


def dump(*options):
    folders = [
        str(file.locate().parent)
        for tool in ("cuobjdump", "nvdisasm")
        for file in metadata.files(f"nvidia-cuda-{tool}")
        if file.name == tool
    ]
    path = os.pathsep.join([*folders, os.environ["PATH"]])
    command = ["cuobjdump", *options, sc.serving.op_library()]
    return subprocess.check_output(command, text=True, env={**os.environ, "PATH": path})


def test_tuned_kernels_spill_no_registers():
    usage = re.findall(
        r"Function (\S+):\s+REG:\d+ STACK:(\d+) SHARED:\d+ LOCAL:(\d+)", dump("-res-usage")
    )
    tuned = [(name, stack, local) for name, stack, local in usage if TUNED.search(name)]
    assert len(tuned) >= 42
    assert [entry for entry in tuned if entry[1:] != ("0", "0")] == []


@pytest.fixture(scope="module")
def tensor_core_kernels():
    """The target, the name and the machine code of each."""
    names = set(re.findall(r"Function (\S+Lb1EEEv\S+):", dump("-res-usage")))
    names = sorted(filter(TUNED.search, names))
    assert (
        len(names) == 27
    )  # for three types, five tiles of the convolution and four of its gradient
    kernels = [
        (int(re.match(r"\d+", listing)[0]), code.split()[0], code)
        for listing in dump("-sass", "-fun", ",".join(names)).split("code for sm_")[1:]
        for code in listing.split("Function : ")[1:]
    ]
    assert {name for _, name, _ in kernels} == set(names)
    return kernels


def test_tensor_core_kernels_hold_tensor_core_instructions(tensor_core_kernels):
    for target, name, code in tensor_core_kernels:
        assert ("HMMA" in code) == (target >= 80 or "6__half" in name), (target, name)


def test_fragments_are_loaded_from_shared_memory_as_such(tensor_core_kernels):
    """LD is the generic load, which first has to find out which memory an address lies in."""
    for target, name, code in tensor_core_kernels:
        if "HMMA" in code:
            assert not re.search(r"\bLD\b", code), (target, name)
            assert re.search(r"\bLDS\b" if "TF32" in code else r"\bLDSM\b", code), (target, name)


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
