"""Runs Python beside one build of the module `_kernels`."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def run_python(module, *arguments, under=(), timeout=None, **environment):
    """The result's `stdout` has the errors too."""
    paths = [module, ROOT / "tests/support", ROOT, *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.run(
        [*under, sys.executable, *arguments],
        cwd=HERE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths)), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
    )
