"""Builds the native test programs."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pybind11

ROOT = Path(__file__).resolve().parents[2]


def build(name, targets, **options):
    """Gives the build's folder."""
    folder = ROOT / "build" / name
    options |= {
        "CMAKE_BUILD_TYPE": "Release",
        "TFSC_NATIVE_TESTS": "ON",
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    if "TFSC_WERROR" in os.environ:  # or else as last time: a change rebuilds everything
        options["TFSC_WERROR"] = os.environ["TFSC_WERROR"]
    definitions = [f"-D{name}={value}" for name, value in options.items()]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    jobs = str(len(os.sched_getaffinity(0)))
    if not folder.exists():
        print(f"Building in {folder}, which takes some minutes the first time.", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:  # test processes share a build
        fcntl.flock(lock, fcntl.LOCK_EX)
        for arguments in (
            ["-S", ROOT, "-B", folder, *definitions],
            ["--build", folder, "--parallel", jobs, "--target", *targets],
        ):
            command = ["cmake", *arguments]
            done = subprocess.run(command, env={**os.environ, "PATH": path}, capture_output=True)
            if done.returncode:
                sys.stderr.write((done.stdout + done.stderr).decode(errors="replace"))
            done.check_returncode()
    return folder


def build_sanitized(sanitizers, targets):
    return build(sanitizers.replace(",", "-"), targets, TFSC_CUDA="OFF", TFSC_SANITIZERS=sanitizers)


def build_fuzzers(targets):
    options = {
        "CMAKE_CXX_COMPILER": "clang++",
        "TFSC_SANITIZERS": "address,undefined,fuzzer-no-link",
    }
    return build("fuzz", targets, TFSC_CUDA="OFF", **options)
