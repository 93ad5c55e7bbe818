"""Installs the wheel, the sdist and a git URL as users would, and runs each away from here."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .environments import ROOT, create, pip, run, tensorflow_pythons

TESTS = ROOT / "tests"


def _newest(pattern: str) -> Path:
    return max((ROOT / "dist").glob(pattern), key=lambda path: path.stat().st_mtime)


def _tensorflow_in(python: Path) -> bytes:
    code = "from importlib.metadata import version; print(version('tensorflow'))"
    return subprocess.check_output([python, "-c", code])


def _use(python: Path, away: Path) -> None:
    for arguments in (["info", "--check"], ["demo"]):
        run(python.with_name("tf-sparseconv"), *arguments, cwd=away)


def _stored(python: Path, verb: str, folder: Path, away: Path) -> None:
    run(python, TESTS / "promises/stored.py", verb, folder, cwd=away, PYTHONPATH=f"{TESTS}/support")


def _check_wheel(away: Path) -> None:
    wheel, pythons = _newest(f"*-cp3{sys.version_info.minor}-*.whl"), tensorflow_pythons()
    for version, python in pythons.items():
        before = _tensorflow_in(python)
        pip(python, "uninstall", "-y", "tf-sparseconv")
        pip(python, "install", wheel, "pytest")
        if _tensorflow_in(python) != before:
            sys.exit(f"Installing the wheel replaced TensorFlow {version}.")
        _use(python, away)
        _stored(python, "write", away / version, away)
    for version, python in pythons.items():
        for other in pythons.keys() - {version}:
            _stored(python, "check", away / other, away)


def _check_source(source: str | Path, away: Path, **variables: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        python, start = create(Path(folder)), time.monotonic()
        pip(python, "install", "--no-cache-dir", "--no-compile", source, **variables)
        print(f"Installing {source} took {(time.monotonic() - start) / 60:.1f} minutes.")
        _use(python, away)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        _check_wheel(Path(name))
        # The wheel was built from the sdist with CUDA, so this is the chance to go without.
        _check_source(_newest("*.tar.gz"), Path(name), TFSC_CUDA="OFF")
        _check_source(f"git+{ROOT.as_uri()}", Path(name))
    print("The release check passed.")


if __name__ == "__main__":
    main()
