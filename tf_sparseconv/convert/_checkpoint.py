"""Reading a state dict as NumPy arrays, without running any code from its file."""

import contextlib
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from .._extras import require
from .._printable import printable
from ._pickle import Placeholder, kind_of
from ._pytorch import PyTorchFile

Checkpoint: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

# Where training scripts put the weights.
_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "module")
_PARALLEL = "module."  # what PyTorch's DataParallel puts before each name
_COMPILED = "_orig_mod."  # and torch.compile, at any depth


def as_array(value: Any, name: str) -> np.ndarray:
    if hasattr(value, "detach"):  # a torch tensor; NumPy has no bfloat16
        value = value.detach().cpu()
        value = value.float() if value.element_size() < 4 else value
        value = value.numpy()
    array = np.asarray(value)
    if array.dtype.kind not in "fiu" and array.dtype.name != "bfloat16":
        raise TypeError(f"{name}: expected an array of numbers, but got {kind_of(value)}.")
    return array


def read_state(checkpoint: Checkpoint, prefix: str) -> dict[str, Any]:
    """The entries whose names start with `prefix`, without it."""
    if isinstance(checkpoint, Mapping):
        return _chosen(checkpoint, prefix)
    if not isinstance(checkpoint, str | os.PathLike):
        raise TypeError(
            f"checkpoint: expected a dict of arrays or its file, but got {kind_of(checkpoint)}."
        )
    path = Path(checkpoint)
    with path.open("rb") as file:
        if path.suffix.lower() == ".npz":
            return _chosen(_read_archive(path, file), prefix)
        if path.suffix.lower() == ".safetensors":
            return _chosen(_read_safetensors(path), prefix)
        return _read_pytorch(path, file, prefix)


def _is_dict(value: Any) -> bool:
    return isinstance(value, Mapping) and len(value) > 0


def _chosen(whole: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
    """`prefix` may leave out "module.", or start with the key of one of several state dicts."""
    key, _, rest = prefix.partition(".")
    options = [(_unwrapped(whole), prefix), (_unwrapped(whole), _PARALLEL + prefix)]
    if _is_dict(whole.get(key)):
        options += [(_unwrapped(whole[key]), each + rest) for each in ("", _PARALLEL)]
    for state, start in options:
        start = start.replace(_COMPILED, "")
        named = {str(name).replace(_COMPILED, ""): value for name, value in state.items()}
        if chosen := {k.removeprefix(start): v for k, v in named.items() if k.startswith(start)}:
            break
    else:
        raise ValueError(f"checkpoint: has no name that starts with prefix={prefix!r}.")
    _refuse_unless_it_is_one_state(chosen)
    if all(name.startswith(_PARALLEL) for name in chosen):
        return {name.removeprefix(_PARALLEL): value for name, value in chosen.items()}
    return chosen


def _unwrapped(state: Mapping[Any, Any]) -> Mapping[Any, Any]:
    for _ in range(2):
        state = next((state[key] for key in _WRAPPERS if _is_dict(state.get(key))), state)
    return state


def _refuse_unless_it_is_one_state(state: Mapping[str, Any]) -> None:
    if isinstance(whole := state.get("model"), Placeholder) and isinstance(whole.state, dict):
        raise _no_state_dict(whole)
    inner = [key for key, value in state.items() if _is_dict(value)]
    if inner and not any("." in key for key in state):
        raise ValueError(
            f"checkpoint: holds the dicts {inner[:20]}, and none has a usual name for weights. "
            f"Choose one, as in prefix={inner[0] + '.'!r}."
        )


def _no_state_dict(value: Any) -> ValueError:
    return ValueError(
        f"checkpoint: holds a {printable(kind_of(value))} in place of a dict of weights. In "
        "PyTorch, save the model's `state_dict()`."
    )


@contextlib.contextmanager
def _refused_as(fault: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # each layer, from zip to zlib to NumPy, has errors of its own
        reason = printable(str(error)[:200].rstrip("."))
        raise ValueError(f"checkpoint: {printable(fault)}: {reason}.") from None


def _read_pytorch(path: Path, file: IO[bytes], prefix: str) -> dict[str, Any]:
    fault = f"{path} is damaged, or is no PyTorch file"
    with _refused_as(fault):
        opened = PyTorchFile(file)
    if not _is_dict(opened.contents):
        raise _no_state_dict(opened.contents)
    state = _chosen(opened.contents, prefix)
    with _refused_as(fault):
        return {key: opened.resolved(value) for key, value in state.items()}


def _read_archive(path: Path, file: IO[bytes]) -> dict[str, Any]:
    with _refused_as(f"{path} is no archive of arrays"):
        # NumPy would act on an array's header, such as a huge shape, before any checksum.
        if damaged := zipfile.ZipFile(file).testzip():
            raise ValueError(f"its entry {damaged} is damaged")
        file.seek(0)
        return dict(np.load(file, allow_pickle=False))


def _read_safetensors(path: Path) -> dict[str, Any]:
    safetensors = require("safetensors", f"Reading {path.name}", extra="safetensors")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {key: file.get_tensor(key) for key in file.offset_keys()}
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(
            f"checkpoint: {path} is no safetensors file that NumPy can hold: {error}"
        ) from None
