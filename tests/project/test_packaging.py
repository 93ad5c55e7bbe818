"""What of `make release-check` is quick: the choice of library, and the sdist's contents."""

import subprocess
import sys
import tarfile

import pytest
from helpers import ROOT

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
