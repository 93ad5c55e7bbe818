"""Reading a state dict as NumPy arrays, without running any code from its file."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from .._extras import require

Checkpoint: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model")  # training scripts' habits
_PARALLEL = "module."  # what PyTorch's DataParallel puts before each name


def as_array(value: Any, name: str) -> np.ndarray:
    if hasattr(value, "detach"):  # a torch tensor; NumPy has no bfloat16
        value = value.detach().cpu()
        value = value.float() if value.element_size() < 4 else value
        value = value.numpy()
    array = np.asarray(value)
    if array.dtype.kind not in "fiu" and array.dtype.name != "bfloat16":
        raise TypeError(f"{name}: expected an array of numbers, but got {type(value).__name__}.")
    return array


def read_state(checkpoint: Checkpoint, prefix: str) -> dict[str, Any]:
    """The entries whose names start with `prefix`, without it."""
    state: Any = checkpoint
    if isinstance(checkpoint, str | os.PathLike):
        state = _read_file(Path(checkpoint))
    if not isinstance(state, Mapping):
        raise TypeError(
            f"checkpoint: expected a dict of arrays or its file, but got {type(state).__name__}."
        )
    state = next((state[key] for key in _WRAPPERS if isinstance(state.get(key), Mapping)), state)
    chosen = {str(k).removeprefix(prefix): state[k] for k in state if str(k).startswith(prefix)}
    if not chosen:
        raise ValueError(f"checkpoint: has no name that starts with prefix={prefix!r}.")
    if all(key.startswith(_PARALLEL) for key in chosen):
        return {key.removeprefix(_PARALLEL): value for key, value in chosen.items()}
    return chosen


def _read_archive(path: Path, file: IO[bytes]) -> dict[str, Any]:
    try:
        # NumPy would act on an array's header, such as a huge shape, before any checksum.
        if damaged := zipfile.ZipFile(file).testzip():
            raise ValueError(f"its entry {damaged} is damaged")
        file.seek(0)
        return dict(np.load(file, allow_pickle=False))
    except MemoryError:
        raise
    except Exception as error:  # each layer, from zip to zlib to NumPy, has errors of its own
        raise ValueError(f"checkpoint: {path} is no archive of arrays: {error}") from None


def _read_safetensors(path: Path) -> dict[str, Any]:
    safetensors = require("safetensors", f"Reading {path.name}", extra="safetensors")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {key: file.get_tensor(key) for key in file.offset_keys()}
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(
            f"checkpoint: {path} is no safetensors file that NumPy can hold: {error}"
        ) from None


def _read_file(path: Path) -> Any:
    with path.open("rb") as file:
        if path.suffix.lower() == ".npz":
            return _read_archive(path, file)
        if path.suffix.lower() == ".safetensors":
            return _read_safetensors(path)
        torch = require("torch", f"Reading {path.name}", extra="torch")
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        except Exception as error:  # damaged bytes can raise nearly anything
            raise ValueError(
                f"checkpoint: {path} is damaged, or holds more than tensors and plain values. If "
                "you trust it, open it with torch.load yourself and pass its state dict."
            ) from error
