"""Puts in dist/ the sdist, and a wheel built from it for every supported TensorFlow."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .environments import ROOT, WORK, create, pip, run, tensorflow_pythons

TOOLS = ("setuptools", "pybind11", "cmake", "ninja", "build", "auditwheel", "patchelf")


def _cuda_12_compiler() -> str:
    """TensorFlow's own wheels use CUDA 12, so its users' drivers may be too old for 13."""
    nvcc = shutil.which(os.environ.get("CUDACXX", "nvcc"))
    # Before 12.8 it cannot build for Blackwell.
    if nvcc and re.search(r"release 12\.[89]", subprocess.check_output([nvcc, "-V"], text=True)):
        return nvcc
    fetched = WORK / "cuda" / "bin" / "nvcc"
    if not fetched.exists():
        if not shutil.which("micromamba"):
            sys.exit(
                "The wheel needs nvcc 12.8 or 12.9. Name one in CUDACXX, or install micromamba."
            )
        package = "-c", "conda-forge", "cuda-nvcc=12.9"
        run("micromamba", "create", "--quiet", "--yes", "--prefix", WORK / "cuda", *package)
    return str(fetched)


def _build(python: Path, **variables: str) -> None:
    dist = ROOT / "dist"
    variables["PATH"] = os.pathsep.join([str(python.parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as name:
        draft = Path(name)
        run(python, "-m", "build", "--no-isolation", "-x", "-o", name, cwd=ROOT, **variables)
        dist.mkdir(parents=True, exist_ok=True)
        repair = ["repair", "--exclude", "libtensorflow_framework.so.2", "--wheel-dir", str(dist)]
        for wheel in draft.glob("*.whl"):
            run(python, "-m", "auditwheel", *repair, wheel, cwd=ROOT, **variables)
        for sdist in draft.glob("*.tar.gz"):
            shutil.copy(sdist, dist)


def main() -> None:
    nvcc = _cuda_12_compiler()
    python = create(WORK / sys.implementation.cache_tag / "tools")
    pip(python, "install", "--constraint", "requirements-lock.txt", *TOOLS)
    variables = {
        "CUDACXX": nvcc,
        "CUDAHOSTCXX": shutil.which(os.environ.get("CXX", "c++")) or "",  # not conda's own
        "TFSC_CUDA": "ON",
        "TFSC_CUDA_ARCHITECTURES": "all",
        "TFSC_PYTHONS": os.pathsep.join(map(str, tensorflow_pythons().values())),
    }
    _build(python, **variables)


if __name__ == "__main__":
    main()
