"""The files of `torch.save`: a pickle, and the storages that its tensors are views of.

Since PyTorch 1.6 they are entries of a zip archive. Before, they followed each other.
"""

import io
import math
import os
import re
import zipfile
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import tensorflow as tf

from ._pickle import REFERENCE, Placeholder, kind_of, read_pickle

_MAGIC = 0x1950A86A20F9469CFC6C
_MOST_AXES = 32
# PyTorch compresses nothing, but reads archives that were packed again. Weights shrink little.
_MOST_COMPRESSION, _ANY_COMPRESSION_BELOW = 32, 2**20
_DTYPES = {
    name: np.dtype(kind)
    for kind, names in {
        "f8": "DoubleStorage",
        "f4": "FloatStorage",
        "f2": "HalfStorage",
        tf.bfloat16.as_numpy_dtype: "BFloat16Storage",
        "i8": "LongStorage",
        "i4": "IntStorage QInt32Storage",
        "i2": "ShortStorage",
        "i1": "CharStorage QInt8Storage",
        "u1": "ByteStorage UntypedStorage QUInt8Storage QUInt4x2Storage QUInt2x4Storage",
        "?": "BoolStorage",
        "c8": "ComplexFloatStorage",
        "c16": "ComplexDoubleStorage",
    }.items()
    for name in names.split()
}


class PyTorchFile:
    """Only the storages that are asked for are read, so an optimizer's state costs no memory.

    Attributes:
        contents: Plain values, with a `Placeholder` for each tensor and any other object.
    """

    def __init__(self, file: IO[bytes]) -> None:
        start, size = file.read(24), file.seek(0, os.SEEK_END)
        file.seek(0)
        self._source: _Archive | _Stream
        if start.startswith(b"PK\x03\x04"):
            self._source = _Archive(file, size)
        elif _MAGIC.to_bytes(10, "little") in start:
            self._source = _Stream(file, size)
        else:
            raise ValueError(f"it starts with {start!r}")
        self.contents = self._source.contents
        # Many arrays may share each of these, which must not be copied for every one.
        self._storages: dict[str, bytes] = {}
        self._encoded: dict[int, bytes] = {}

    def resolved(self, value: Any) -> Any:
        """A part of `contents` as an array or a number, or else as an empty placeholder."""
        match value:
            case int() | float():
                return value
            case Placeholder(name=name, arguments=arguments, state=state):
                found = self._tensor(name, arguments)
                found = self._numpy(name, arguments, state) if found is None else found
                if found is not None:
                    return found
        return Placeholder(kind_of(value))

    def _tensor(self, name: str, arguments: Sequence[Any]) -> np.ndarray | None:
        for _ in range(2):  # a tensor of a subclass or with attributes, within a parameter
            if name.startswith("torch._utils._rebuild_parameter"):
                name, arguments = arguments[0].name, arguments[0].arguments
            elif name.startswith("torch._tensor._rebuild_from_type"):
                name, arguments = arguments[0].name, arguments[2]
        if name not in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
            return None
        storage, offset, shape, strides, *others = arguments[:7]
        if others[2:] and others[2]:  # a view that is still to be negated or conjugated
            return None
        if kind_of(storage) != REFERENCE:
            raise ValueError("a tensor has no storage")
        key, dtype, count, start = _storage(storage.arguments[0])
        if key not in self._storages:
            self._storages[key] = self._source.read(key, dtype)
        if len(self._storages[key]) != count * dtype.itemsize:
            raise ValueError(f"its storage {key} does not have the size that it declares")
        values = np.frombuffer(self._storages[key], dtype)
        return _view(values[start:], _sizes([offset])[0], _sizes(shape), _sizes(strides))

    def _numpy(self, name: str, arguments: Sequence[Any], state: Any) -> np.ndarray | None:
        match re.sub(r"^numpy\._?core\.", "", name), arguments, state:
            case "multiarray.scalar", [kind, data], _:
                shape, order = (), False
            case "multiarray._reconstruct", _, [_, shape, kind, order, data]:
                pass
            case "numeric._frombuffer", [data, kind, shape, order], _:
                pass
            case _:
                return None
        match kind:
            case Placeholder(arguments=[str(code), *_], state=[_, "<" | ">" | "|" as end, *_]):
                if re.fullmatch(r"f[248]|[iu][1248]", code):
                    values = np.frombuffer(self._bytes(data), end + code)
                    return values.reshape(_sizes(shape), order="F" if order in (1, "F") else "C")
        return None

    def _bytes(self, data: Any) -> bytes:
        """The protocol that PyTorch uses has no bytes, so they are written as text."""
        if isinstance(data, Placeholder):
            data = data.arguments[0] if data.arguments else b""
        if not isinstance(data, str):
            return data
        if id(data) not in self._encoded:
            self._encoded[id(data)] = data.encode("latin-1")
        return self._encoded[id(data)]


def _sizes(values: Any) -> tuple[int, ...]:
    fits = isinstance(values, tuple | list) and len(values) <= _MOST_AXES
    if not (fits and all(isinstance(each, int) and 0 <= each < 2**62 for each in values)):
        raise ValueError("an array has an impossible size")
    return tuple(values)


def _view(values: np.ndarray, offset: int, shape: Any, strides: Any) -> np.ndarray:
    if math.prod(shape) == 0:
        return np.empty(shape, values.dtype)
    last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    if last >= len(values):
        raise ValueError("a tensor reaches beyond its storage")
    steps = [step * values.itemsize for step in strides]
    return np.lib.stride_tricks.as_strided(values[offset:], shape, steps, writeable=False)


def _storage(reference: Any) -> tuple[str, np.dtype, int, int]:
    """Its key, type and length, and where the part that is meant starts."""
    match reference[:6]:
        case ["storage", Placeholder(name=name), str(key), _, count, *view] if len(key) < 100:
            dtype = _DTYPES.get(name.rpartition(".")[2])
            if dtype is None:
                raise ValueError(f"it has a storage of the unknown type {name}")
            start = view[0][1] if view and view[0] else 0  # before PyTorch 0.4.1
            count, start = _sizes([count, start])
            return key, dtype, count, start
    raise ValueError("a storage is not described as PyTorch does it")


class _Archive:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self._archive = zipfile.ZipFile(file)
        entries = self._archive.infolist()
        unpacked = sum(each.file_size for each in entries)
        if sum(each.compress_size for each in entries) > size or unpacked > max(
            size * _MOST_COMPRESSION, _ANY_COMPRESSION_BELOW
        ):
            raise ValueError(f"it has {size:,} bytes, but declares {unpacked:,}")
        # All lie in one folder, which is named as the file was at first.
        self._entries = {each.filename.partition("/")[2]: each for each in entries}
        self._is_swapped = "byteorder" in self._entries and self._entry("byteorder") == b"big"
        self.contents, _ = read_pickle(io.BytesIO(self._entry("data.pkl")))

    def read(self, key: str, dtype: np.dtype) -> bytes:
        data = self._entry(f"data/{key}")
        if not self._is_swapped:
            return data
        width = dtype.itemsize // (2 if dtype.kind == "c" else 1)
        return np.frombuffer(data, f"u{width}").byteswap().tobytes()

    def _entry(self, name: str) -> bytes:
        if name not in self._entries:
            raise ValueError(f"it has no entry {name}")
        entry = self._entries[name]
        # zipfile sets no limit to what the other methods unpack.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"its entry {name} is compressed in an unknown way")
        if getattr(entry, "CRC", None) == 0:  # PyTorch can be told to leave out the checksums
            del entry.CRC
        with self._archive.open(entry) as stream:
            return stream.read(entry.file_size)


class _Stream:
    def __init__(self, file: IO[bytes], size: int) -> None:
        for _ in ("magic number", "version", "description of the machine"):
            read_pickle(file)
        self.contents, references = read_pickle(file)
        # The other references are to the source code of modules.
        storages = [_storage(each) for each in references if each[0] == "storage"]
        dtypes = {key: dtype for key, dtype, _, _ in storages}
        self._file, self._places = file, {}
        for key in read_pickle(file)[0]:
            if not isinstance(key, str) or key not in dtypes:
                raise ValueError("it lists a storage that it does not describe")
            length = int.from_bytes(file.read(8), "little") * dtypes.pop(key).itemsize
            if file.tell() + length > size:
                raise ValueError("it is cut short")
            self._places[key] = file.tell(), length
            file.seek(length, os.SEEK_CUR)

    def read(self, key: str, dtype: np.dtype) -> bytes:
        if key not in self._places:
            raise ValueError(f"it lacks the storage {key}")
        start, length = self._places[key]
        self._file.seek(start)
        return self._file.read(length)
