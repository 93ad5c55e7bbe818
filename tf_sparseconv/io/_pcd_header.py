"""The header of a PCD file."""

import codecs
import dataclasses
import io
import itertools
import re
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np

from ._ascii import header_line
from ._faults import Fault

_TYPES = {"F4", "F8", "U1", "U2", "U4", "U8", "I1", "I2", "I4", "I8"}
_LAYOUT_KEYS = ("FIELDS", "SIZE", "TYPE", "COUNT", "POINTS")
_ENCODINGS = ("ascii", "binary", "binary_compressed", "binaryscompressed")  # the last is pypcd's


@dataclasses.dataclass(frozen=True)
class Header:
    """What the lines before the points say.

    Attributes:
        lines: As they are in the file.
        record: A point. Its fields are numbered, because padding repeats its name.
        keys: The field of `record` for each name, but for padding.
    """

    lines: list[bytes]
    record: np.dtype
    keys: dict[str, str]
    points: int
    encoding: str

    def first_cell(self, name: str) -> int:
        """The place of a field's first value in a line of text."""
        earlier = itertools.takewhile(self.keys[name].__ne__, self.record.names or ())
        return sum(self.record[key].itemsize // self.record[key].base.itemsize for key in earlier)

    def with_fields(self, added: Mapping[str, np.dtype]) -> "Header":
        more: dict[str, list] = {
            "FIELDS": list(added),
            "SIZE": [kind.itemsize for kind in added.values()],
            "TYPE": [kind.kind.upper() for kind in added.values()],
            "COUNT": [1] * len(added),
        }
        count = next(len(values) for key, values in map(_entry, self.lines) if key == "FIELDS")
        lines = []
        for line in self.lines:
            key, values = _entry(line)
            if values and key in more:  # the new ones follow the last that has a field
                end = [word.end() for word in re.finditer(rb"\S+", line)][count]
                text = "".join(f" {each}" for each in more[key])
                line = line[:end] + text.encode() + line[end:]
            lines.append(line)
        return read_header(io.BytesIO(b"".join(lines)))


def _entry(line: bytes) -> tuple[str, list[str]]:
    """A # inside a name, as in CloudCompare's `Scalar_field_#2`, starts no comment."""
    words = re.split(rb"(?<!\S)#", line.removeprefix(codecs.BOM_UTF8))[0].split()
    key, *values = [word.decode(errors="replace") for word in words] or [""]
    return "FIELDS" if key.upper() == "COLUMNS" else key.upper(), values


def read_header(file: BinaryIO) -> Header:
    lines: list[bytes] = []
    entries: dict[str, list[str]] = {}
    while "DATA" not in entries:
        lines.append(header_line(file))
        if not lines[-1] or len(lines) > 10_000:
            cause = "is truncated" if "FIELDS" in entries else "is not PCD"
            raise Fault(f"{cause}: its header has no DATA line")
        key, values = _entry(lines[-1])
        if key in _LAYOUT_KEYS and entries.get(key, values) != values:
            raise Fault(f"has two different {key} lines in its header")
        entries[key] = values
    if not entries.keys() & {"SIZE", "TYPE"}:  # the oldest files have only float32
        count = len(entries.get("FIELDS", ()))
        entries |= {"SIZE": ["4"] * count, "TYPE": ["F"] * count}
    if missing := [key for key in ("FIELDS", "SIZE", "TYPE", "DATA") if not entries.get(key)]:
        raise Fault(f"has no {missing[0]} in its header")
    if (encoding := entries["DATA"][0].lower()) not in _ENCODINGS:
        raise Fault(f"has DATA {encoding}, but expected ascii, binary or binary_compressed")
    if not entries.get("POINTS") and not entries.get("WIDTH"):
        raise Fault("has neither POINTS nor WIDTH in its header")
    if entries.get("POINTS"):
        points = _numbers(entries, "POINTS")[0]
    else:
        points = _numbers(entries, "WIDTH")[0] * (_numbers(entries, "HEIGHT") or [1])[0]
    return Header(lines, *_fields(entries), points, encoding)


def _numbers(entries: Mapping[str, list[str]], key: str) -> list[int]:
    words = entries.get(key, [])
    if not all(word.isdecimal() for word in words):
        raise Fault(f"has {key} {' '.join(words)} in its header, but expected whole numbers")
    return list(map(int, words))


def _fields(entries: Mapping[str, list[str]]) -> tuple[np.dtype, dict[str, str]]:
    names, counts = entries["FIELDS"], _numbers(entries, "COUNT") or [1] * len(entries["FIELDS"])
    for key, values in (("SIZE", entries["SIZE"]), ("TYPE", entries["TYPE"]), ("COUNT", counts)):
        if len(values) < len(names):
            raise Fault(f"has {len(names)} FIELDS in its header, but a {key} for {len(values)}")
    types, keys = {}, {}
    fields = zip(names, entries["TYPE"], entries["SIZE"], counts, strict=False)
    for index, (name, kind, size, count) in enumerate(fields):
        if count == 0:
            continue
        if kind.upper() + size not in _TYPES:
            raise Fault(f"has TYPE {kind} and SIZE {size} for {name}, which PCD does not define")
        if name in keys:
            raise Fault(f"has two fields named {name!r}. Rename or remove one")
        types[f"f{index}"] = np.dtype((f"<{kind.lower()}{size}", (count,) if count > 1 else ()))
        if not name.startswith("_"):
            keys[name] = f"f{index}"
    return np.dtype(list(types.items())), keys
