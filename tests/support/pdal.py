"""PDAL's program, as an independent reader and writer of point files."""

import shutil
import subprocess
from pathlib import Path

import pytest

_LOCAL = Path(__file__).resolve().parents[2] / "build" / "pdal" / "bin"

PDAL = shutil.which("pdal") or shutil.which("pdal", path=_LOCAL)

needs_pdal = pytest.mark.skipif(
    PDAL is None,
    reason="PDAL is not installed: micromamba create -p build/pdal -c conda-forge libpdal-core",
)


def run_pdal(*arguments, **options):
    """What it prints. `options` go to `subprocess.run`."""
    done = subprocess.run([PDAL, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
