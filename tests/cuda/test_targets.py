"""Which GPUs a build is for. In CMake's words, `80-real` is machine code, and `80` has PTX too."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

NVCC_12_9 = "50 52 53 60 61 62 70 72 75 80 86 87 89 90 100 101 103 120 121"
NVCC_12_0 = NVCC_12_9.partition(" 100")[0]
NVCC_13_0 = "75 80 86 87 88 89 90 100 110 103 120 121"


def choose(wanted, nvcc, folder):
    known = "\n".join(f"sm_{target}" for target in nvcc.split())
    (folder / "script.cmake").write_text(
        f"""cmake_minimum_required(VERSION 3.24)
        include({ROOT}/cmake/cuda_targets.cmake)
        choose_cuda_targets("{wanted}" "{known}")
        message("${{CMAKE_CUDA_ARCHITECTURES}}")"""
    )
    command = [Path(sys.executable).with_name("cmake"), "-P", folder / "script.cmake"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("wanted", "nvcc", "chosen"),
    [
        ("all", NVCC_12_9, "60-real;70-real;75-real;80-real;86-real;90-real;100;120"),
        ("all", NVCC_12_0, "60-real;70-real;75-real;80-real;86-real;90"),
        ("all", NVCC_13_0, "75-real;80-real;86-real;90-real;100;120"),
        ("120 90", NVCC_13_0, "90;120"),
        ("7.5;8.6+PTX", NVCC_13_0, "75;86"),
        ("sm_86, 8.0, 86", NVCC_13_0, "80-real;86"),
        ("12.0", NVCC_13_0, "120"),
        ("native", NVCC_13_0, "native"),
    ],
)
def test_every_gpu_from_the_first_target_on_gets_code(wanted, nvcc, chosen, tmp_path):
    assert choose(wanted, nvcc, tmp_path).stderr.strip() == chosen


@pytest.mark.parametrize(
    ("wanted", "nvcc"), [("70", NVCC_13_0), ("52", NVCC_12_9), ("ampere", NVCC_13_0)]
)
def test_a_target_that_cannot_be_built_is_named(wanted, nvcc, tmp_path):
    done = choose(wanted, nvcc, tmp_path)
    assert done.returncode != 0
    assert f"cannot build for {wanted}" in done.stderr
