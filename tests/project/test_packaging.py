"""The choice of library, the sdist's contents, and what the package declares that it needs."""

import ast
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import pytest
from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tf_sparseconv import _library

BUILT = ["2.20.0", "2.21.0", "2.22.1"]


def test_the_library_is_chosen_by_minor_version():
    assert _library._library_name(BUILT, "2.21.3") == "libtfsc_ops_tf2.21.so"
    assert _library._library_name(BUILT, "2.22.0-rc1") == "libtfsc_ops_tf2.22.so"


@pytest.mark.parametrize("running", ["2.2.0", "2.19.1", "2.23.0"])
def test_another_tensorflow_gets_the_cure(running):
    with pytest.raises(ImportError, match=r"tensorflow==2\.22\.\*.*--no-build-isolation"):
        _library._library_name(BUILT, running)


def test_legacy_keras_gets_the_cure(monkeypatch):
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
    with pytest.raises(ImportError, match="Keras 3"):
        _library._check_keras()


def test_the_sdist_has_every_source_and_nothing_built(tmp_path):
    build = [sys.executable, "-m", "build", "--sdist", "--no-isolation", "--skip-dependency-check"]
    subprocess.run([*build, "--outdir", tmp_path, ROOT], check=True)
    with tarfile.open(*tmp_path.iterdir()) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames()}
    patterns = ["cc/**/*.*", "ops/*", "ort/*", "cmake/*", "bazel/*.*", "tf_sparseconv/**/*.py"]
    sources = {str(path.relative_to(ROOT)) for each in patterns for path in ROOT.glob(each)}
    sources |= {"CMakeLists.txt", "tf_sparseconv/py.typed", "tf_sparseconv/_native.pyi"}
    sources |= {"tf_sparseconv/scans/aerial.keras"}
    assert sources - packed == set()
    assert [name for name in packed if name.endswith((".so", ".json"))] == []


def declared(*extras: str) -> set[str]:
    """What pip installs with these extras. `laspy[lazrs]` counts as both names."""
    return {
        canonicalize_name(name)
        for each in map(Requirement, metadata.requires("tf-sparseconv") or ())
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in extras)
        for name in (each.name.removesuffix("-cpu"), *each.extras)
    }


def imports(path: Path) -> Iterator[tuple[str, bool]]:
    """Each module, and whether it is asked for through `require`, which names the extra."""
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Import(names):
                yield from ((each.name, False) for each in names)
            case ast.ImportFrom(str(module), level=0):
                yield module, False
            case ast.Call(ast.Name("require"), [ast.Constant(str(module)), *_]):
                yield module, True


def test_all_that_the_package_imports_is_declared() -> None:
    always = declared()
    optional = declared(*{*metadata.metadata("tf-sparseconv").get_all("Provides-Extra")} - {"test"})
    distributions = {"lzf": "python-neo-lzf"}
    found, missing = set(), set()
    for path in (ROOT / "tf_sparseconv").rglob("*.py"):
        for module, is_optional in imports(path):
            package = module.partition(".")[0]
            if package not in sys.stdlib_module_names:
                found.add(package)
                # These files are imported only once `require` has found the extra `onnx`.
                present = declared("onnx") if path.name.startswith("onnx_") else always
                allowed = optional if is_optional else present
                if distributions.get(package, canonicalize_name(package)) not in allowed:
                    missing.add((path.name, package))
    assert found > {"tensorflow", "laspy"}
    assert missing == set()


def test_the_lock_pins_all_that_make_installs() -> None:
    def requirements(file: str) -> list[Requirement]:
        lines = (ROOT / file).read_text().splitlines()
        return [Requirement(line) for line in lines if not line.startswith("#")]

    tools = requirements("requirements-docs.txt") + requirements("requirements-lint.txt")
    wanted = declared("io", "test") | {each.name for each in tools}
    pinned = {each.name for each in requirements("requirements-lock.txt") if each.specifier}
    assert wanted - pinned == set(), "Run `make lock`."


@pytest.mark.parametrize(
    ("code", "reason"),
    [("raise AttributeError('no names')", "no names"), ("import os; os._exit(3)", "status 3")],
)
def test_the_build_says_in_one_line_that_tensorflow_is_broken(
    tmp_path: Path, code: str, reason: str
) -> None:
    (tmp_path / "tensorflow.py").write_text(code)
    command = [sys.executable, ROOT / "setup.py", "--version"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.fullmatch(f"error: the build needs TensorFlow, .*{reason}\n", done.stderr)
