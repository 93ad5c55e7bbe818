"""Builds the native libraries with CMake: one for NumPy, and the ops for each TensorFlow."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
SWITCHES = ("TFSC_CUDA", "TFSC_CUDA_ARCHITECTURES", "TFSC_WERROR")
DESCRIBE_TENSORFLOW = """
import json, os, tensorflow as tf
print(json.dumps({
    "version": tf.__version__,
    "site": os.path.dirname(os.path.dirname(tf.__file__)),
    "compile": tf.sysconfig.get_compile_flags(),
    "link": tf.sysconfig.get_link_flags(),
}))
"""


def tensorflow_of(python: str) -> dict[str, Any]:
    done = subprocess.run([python, "-c", DESCRIBE_TENSORFLOW], capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        sys.exit(f"error: the build needs TensorFlow, which {python} cannot import: {reason}")
    return json.loads(done.stdout.splitlines()[-1])


def minor_of(tensorflow: dict[str, Any]) -> int:
    return int(tensorflow["version"].split(".")[1])


PYTHONS = os.environ.get("TFSC_PYTHONS", sys.executable).split(os.pathsep)
TENSORFLOWS = sorted(map(tensorflow_of, PYTHONS), key=minor_of)


def tensorflow_requirement() -> str:
    """The distribution built against, so that pip puts no `tensorflow` over `tensorflow-cpu`."""
    present = {d.name for d in metadata.distributions(path=[TENSORFLOWS[0]["site"]])}
    name = "tensorflow-cpu" if present & {"tensorflow-cpu", "tensorflow_cpu"} else "tensorflow"
    minors = [*map(minor_of, TENSORFLOWS)]
    gaps = "".join(f",!=2.{m}.*" for m in range(minors[0], minors[-1]) if m not in minors)
    return f"{name}>=2.{minors[0]},<2.{minors[-1] + 1}{gaps}"


class CMakeBuild(build_ext):
    def run(self) -> None:
        package = Path(self.get_ext_fullpath("tf_sparseconv._native")).parent.resolve()
        build = os.environ.get("TFSC_BUILD_DIR", self.build_temp)
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_INSTALL_PREFIX": package,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "TF_VERSIONS": ";".join(each["version"] for each in TENSORFLOWS),
            **{name: os.environ[name] for name in SWITCHES if os.environ.get(name)},
        }
        for each in TENSORFLOWS:
            options[f"TF_COMPILE_FLAGS_{each['version']}"] = ";".join(each["compile"])
            options[f"TF_LINK_FLAGS_{each['version']}"] = ";".join(each["link"])
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        # An earlier build's cache may name tools that are gone. Its objects are still of use.
        Path(build, "CMakeCache.txt").unlink(missing_ok=True)
        subprocess.run(["cmake", "-S", ROOT, "-B", build, "-G", "Ninja", *definitions], check=True)
        subprocess.run(["cmake", "--build", build, "--target", "install"], check=True)


setup(
    install_requires=[
        tensorflow_requirement(),
        "keras>=3.10,<4",
        "numpy<2.6",  # TensorFlow 2.22.1 allows 2.6, but cannot be imported with it
        "rich",
    ],
    ext_modules=[Extension("tf_sparseconv._native", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
