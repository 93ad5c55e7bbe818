"""Runs Python as it is set up here, but with the oldest Keras that setup.py allows.

python -m release.oldest_keras -m pytest tests/model
"""

import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from .environments import ROOT, pip


def oldest_version() -> str:
    (version,) = re.findall(r'"keras>=([\d.]+)', (ROOT / "setup.py").read_text())
    return version


def environment() -> Path:
    """It holds only Keras, ahead of this Python's packages. The tests' own processes use it too."""
    folder = ROOT / "build" / f"keras-{oldest_version()}"
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(folder)}))
    if not (packages / "keras").is_dir():
        venv.create(folder, clear=True, symlinks=True)
        wanted = f"keras=={oldest_version()}"
        pip(Path(sys.executable), "install", "--no-deps", "--target", packages, wanted)
    others = sysconfig.get_path("purelib")
    (packages / "others.pth").write_text(f"import site; site.addsitedir({others!r})\n")
    return folder / "bin" / "python"


if __name__ == "__main__":
    python = environment()
    check = f"import keras; assert keras.__version__.startswith({oldest_version()!r})"
    subprocess.run([python, "-c", check], check=True)
    sys.exit(subprocess.run([python, *sys.argv[1:]]).returncode)
