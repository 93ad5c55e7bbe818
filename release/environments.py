"""Virtual environments, and running commands in them."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "build" / "release"
TENSORFLOW_VERSIONS = ("2.20", "2.21", "2.22")


def run(*command: str | Path, cwd: Path = ROOT, **variables: str) -> None:
    print("+", *command, flush=True)
    subprocess.run(command, check=True, cwd=cwd, env={**os.environ, **variables})


def create(folder: Path) -> Path:
    """Gives the environment's Python."""
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin" / "python"


def pip(python: Path, *arguments: str | Path, **variables: str) -> None:
    run(python, "-m", "pip", "--disable-pip-version-check", "-q", *arguments, cwd=ROOT, **variables)


def tensorflow_pythons() -> dict[str, Path]:
    """A Python for each supported TensorFlow that exists for the running one."""
    listing = [sys.executable, "-m", "pip", "index", "versions", "tensorflow"]
    offered = subprocess.check_output(listing, text=True)
    # The lock has only one TensorFlow, so these go by what the package allows.
    (numpy,) = re.findall(r'"(numpy.*?)"', (ROOT / "setup.py").read_text())
    pythons = {}
    for version in TENSORFLOW_VERSIONS:
        if f" {version}." not in offered:
            print(f"There is no TensorFlow {version} for this Python, so it is left out.")
            continue
        pythons[version] = create(WORK / sys.implementation.cache_tag / version)
        pip(pythons[version], "install", "--no-compile", f"tensorflow=={version}.*", numpy)
    if not pythons:
        sys.exit(f"None of TensorFlow {', '.join(TENSORFLOW_VERSIONS)} exists for this Python.")
    return pythons
