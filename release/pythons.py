"""Builds a wheel for each of several Pythons, installs it, and tests it away from the checkout.

python -m release.pythons python3.12 python3.13

These wheels have only the CPU kernels, for the newest supported TensorFlow. They share one CMake
build, in which only the module `_native` depends on the Python.
"""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

from .environments import ROOT, TENSORFLOW_VERSIONS, WORK, create, pip, run
from .wheel import TOOLS, build

FOLDER = WORK / "pythons"
# What a Python can break: our code reads Keras's stack frames, and AutoGraph rewrites it.
TESTS = (
    "io",
    "layers",
    "model/test_feeding.py",
    "model/test_loading.py",
    "model/test_stock_ops.py",
    "model/test_training.py",
    "ops",
    "promises",
    "tensors",
)


def _environment(interpreter: str) -> Path:
    code = "import sys; print(sys.implementation.cache_tag)"
    tag = subprocess.check_output([interpreter, "-c", code], text=True).strip()
    python = create(FOLDER / tag, interpreter)
    tensorflow = f"tensorflow=={TENSORFLOW_VERSIONS[-1]}.*"
    pip(python, "install", "--no-compile", tensorflow, "pytest", *TOOLS)
    return python


def _unpacked_sdist(python: Path, **variables: str) -> Path:
    """It is always at one path, and keeps its files' dates, so that rebuilds are incremental."""
    source = FOLDER / "source"
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir()
    with tempfile.TemporaryDirectory() as name:
        build(python, ROOT, Path(name), "--sdist", **variables)
        run("tar", "-x", "--strip-components=1", "-f", *Path(name).iterdir(), cwd=source)
    return source


def _check(python: Path, source: Path, away: Path, **variables: str) -> None:
    build(python, source, away, "--wheel", **variables)
    (wheel,) = away.glob("*.whl")
    pip(python, "uninstall", "-y", "tf-sparseconv")
    pip(python, "install", "--no-compile", f"{wheel}[io]")
    run(python.with_name("tf-sparseconv"), "info", "--check", cwd=away)
    run(python.with_name("tf-sparseconv"), "demo", "--steps", "3", cwd=away)
    # Without the checkout on its path, pytest imports the installed package.
    pytest = "-m", "pytest", "-q", "-o", "pythonpath=tests/support", "-m", "not slow and not large"
    run(python, *pytest, *(ROOT / "tests" / each for each in TESTS), cwd=away)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interpreters", nargs="+")
    interpreters = parser.parse_args().interpreters
    pythons = [_environment(each) for each in interpreters]
    variables = {
        "TFSC_CUDA": "OFF",
        "TFSC_BUILD_DIR": str(FOLDER / "native"),
        "TFSC_PYTHONS": str(pythons[0]),
    }
    source = _unpacked_sdist(pythons[0], **variables)
    for python in pythons:
        with tempfile.TemporaryDirectory() as name:
            _check(python, source, Path(name), **variables)
    print(f"The wheel works on {', '.join(interpreters)}.")


if __name__ == "__main__":
    main()
