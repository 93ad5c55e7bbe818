"""ONNX Runtime's headers and library for C++."""

import os
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT

PREFIX = Path(os.environ.get("TFSC_ONNX_RUNTIME", ROOT / "build" / "onnxruntime"))
HEADERS = PREFIX / "include/onnxruntime/core/session"

needs_onnx_cpp = pytest.mark.skipif(
    not HEADERS.exists(),
    reason="It needs: micromamba create -p build/onnxruntime -c conda-forge onnxruntime-cpp",
)


def compile_cpp(*arguments):
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-isystem", HEADERS, "-I", ROOT]
    subprocess.run(["c++", *flags, *arguments], check=True)


def build_example(program):
    libraries = PREFIX / "lib"
    linked = [f"-L{libraries}", "-lonnxruntime", f"-Wl,-rpath,{libraries}"]
    compile_cpp(ROOT / "examples/serving/classify_onnx.cc", *linked, "-o", program)
    return program
