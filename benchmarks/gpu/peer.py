"""Finds torch and spconv-triton. Beside our emulator, they run in Triton's interpreter."""

import functools
import importlib.util
import os
import sys
import types
import zipfile

from harness import EMULATED
from running import ROOT

DEVICE = "cpu" if EMULATED else "cuda"


def has_torch():
    if not importlib.util.find_spec("torch"):
        return False
    import torch

    return EMULATED or torch.cuda.is_available()


def wait():
    import torch

    torch.get_device_module(DEVICE).synchronize()


def allow_tf32():
    import spconv_triton
    import torch

    spconv_triton.constants.SPCONV_ALLOW_TF32 = torch.backends.cuda.matmul.allow_tf32 = True


def load(inputs):
    """The module `spconv_triton.pytorch`, installed or from a wheel in `inputs`; or None."""
    unpacked = ROOT / "build" / "peer"  # Triton reads its kernels' files
    for wheel in inputs.glob("spconv_triton-*.whl"):
        zipfile.ZipFile(wheel).extractall(unpacked)
        sys.path.append(str(unpacked))
    if not (has_torch() and all(map(importlib.util.find_spec, ["triton", "spconv_triton"]))):
        return None
    if EMULATED:
        _interpret()
    return importlib.import_module("spconv_triton.pytorch")


def _interpret():
    os.environ["TRITON_INTERPRET"] = "1"
    import torch
    import triton

    torch.Tensor.is_cuda = True  # the peer refuses all other tensors
    torch.cpu.get_device_properties = lambda _: types.SimpleNamespace(multi_processor_count=1)
    tune = triton.autotune  # which needs a GPU to time more than one choice
    triton.autotune = functools.wraps(tune)(lambda configs, **rest: tune(configs[:1], **rest))
