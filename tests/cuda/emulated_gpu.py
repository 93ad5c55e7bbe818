"""Builds TensorFlow's emulated GPU, and runs Python on it. `on-emulated-gpu` calls this."""

import json
import os
import subprocess
import sys
from importlib import metadata

from native_build import ROOT, build

_PRINT_FLAGS = """
import json, tensorflow as tf
print(json.dumps([tf.sysconfig.get_compile_flags(), tf.sysconfig.get_link_flags()]))
"""


def environment():
    """The variables that give a Python process the emulated GPU, which this builds."""
    version = metadata.version("tensorflow")
    name = f"emulated-gpu-{version}"
    options = {"TFSC_CUDA": "OFF", "TF_VERSIONS": version, "cuda_version": "emulated"}
    if not (ROOT / "build" / name / "CMakeCache.txt").exists():  # importing TensorFlow is slow
        command = [sys.executable, "-c", _PRINT_FLAGS]
        printed = subprocess.run(command, check=True, capture_output=True).stdout
        for kind, flags in zip(("COMPILE", "LINK"), json.loads(printed), strict=True):
            options[f"TF_{kind}_FLAGS_{version}"] = ";".join(flags)
    folder = build(name, ["emulated_gpu"], **options)
    paths = [folder, folder / "emulated", os.environ.get("PYTHONPATH")]
    return {
        **{name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"},
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": str(folder / "libemulated_device.so"),
        "TF_ENABLE_ONEDNN_OPTS": "0",  # its graph rewrites take the device for a CPU
    }


if __name__ == "__main__":
    os.execve(sys.executable, [sys.executable, *sys.argv[1:]], environment())
