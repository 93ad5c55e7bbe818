"""A quick pass of the native core under the sanitizers. `make fuzz` is the long one."""

import subprocess

import pytest
from native_build import build_sanitized


@pytest.mark.parametrize(
    ("sanitizers", "program"),
    [
        ("thread", "stress"),
        ("address,undefined", "stress"),
        ("address,undefined", "fuzz_attention"),
        ("address,undefined", "fuzz_boxes"),
        ("address,undefined", "fuzz_coordinates"),
        ("address,undefined", "fuzz_handles"),
        ("address,undefined", "fuzz_lists"),
        ("address,undefined", "fuzz_points"),
    ],
)
def test_there_is_no_finding(sanitizers, program):
    path = build_sanitized(sanitizers, [program]) / "tests/native" / program
    # Older sanitizers cannot place their shadow memory under newer kernels' address randomisation.
    done = subprocess.run(["setarch", "-R", path], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
