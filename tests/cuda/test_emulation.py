"""Runs the CUDA source on the host, under AddressSanitizer and UndefinedBehaviorSanitizer."""

import subprocess

import pytest
from native_build import build_sanitized
from running import HERE, run_python

RAGGED_TILE = "check_convolution.Convolutions.test_ragged_tile"


@pytest.fixture(scope="module")
def emulate():
    targets = ["emulated", "without_barrier", "off_by_one"]
    folder = build_sanitized("address,undefined", targets)
    # Python is not built with the sanitizer, which must come first and find C++'s `throw`.
    preload = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return lambda target, *arguments: run_python(
        folder / target,
        *arguments,
        LD_PRELOAD=" ".join(preload),
        ASAN_OPTIONS="detect_leaks=0:detect_stack_use_after_return=0",
    )


@pytest.mark.parametrize("checks", sorted(path.stem for path in HERE.glob("check_*.py")))
def test_kernels_agree_with_the_cpu_and_the_brute_force(emulate, checks):
    done = emulate("emulated", "-m", "unittest", checks)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("mutant", "finding"),
    [("without_barrier", "wrong result in its self-check"), ("off_by_one", "heap-buffer-overflow")],
)
def test_a_planted_fault_is_caught(emulate, mutant, finding):
    done = emulate(mutant, "-m", "unittest", RAGGED_TILE)
    assert done.returncode != 0
    assert finding in done.stdout
