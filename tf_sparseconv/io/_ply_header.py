"""The header of a PLY file."""

import codecs
import dataclasses
from collections.abc import Mapping
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from ._ascii import header_line
from ._column_names import repeated
from ._faults import Fault

_CLASSIC = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_CLASSIC |= {"float": "f4", "double": "f8"}
_SIZED = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_TYPES = {name: np.dtype(name) for name in (*_SIZED, "float16", "float32", "float64")}
_TYPES |= {name: np.dtype(code) for name, code in _CLASSIC.items()}
_NAMES = {kind: name for name, kind in _TYPES.items()}  # the classic ones, which come last


class Property(NamedTuple):
    """`length` is the type of a list's length, or None for a single value."""

    name: str
    kind: np.dtype
    length: np.dtype | None = None


@dataclasses.dataclass
class Element:
    """A table, such as the vertices or the faces.

    Attributes:
        last_line: The index in the header of its last property.
        fault: Why its rows cannot be read, if so. That matters only for some elements.
    """

    name: str
    count: int
    last_line: int
    properties: list[Property] = dataclasses.field(default_factory=list)
    fault: str | None = None

    @property
    def has_lists(self) -> bool:
        return any(each.length is not None for each in self.properties)


@dataclasses.dataclass(frozen=True)
class Header:
    """`order` is the byte order of a binary file, or None for text."""

    lines: list[bytes]
    order: Literal["<", ">"] | None
    elements: list[Element]
    vertices: Element

    def with_properties(self, added: Mapping[str, np.dtype]) -> bytes:
        newline = "\r\n" if self.lines[-1].endswith(b"\r\n") else "\n"
        more = [f"property {_NAMES[kind]} {name}{newline}".encode() for name, kind in added.items()]
        end = self.vertices.last_line + 1
        return b"".join([*self.lines[:end], *more, *self.lines[end:]])


def read_header(file: BinaryIO) -> Header:
    lines: list[bytes] = []
    elements: list[Element] = []
    order: Literal["<", ">"] | None = None
    words: list[str] = []
    encoding = ""
    while words[:1] != ["end_header"]:
        lines.append(header_line(file))
        if not lines[-1]:
            raise Fault("is truncated: its header has no end_header line")
        is_first = not words
        found = lines[-1].removeprefix(codecs.BOM_UTF8).decode(errors="replace").split()
        if not found:
            continue
        words = found
        if is_first and "ply" not in " ".join(words).lower():
            raise Fault("is not PLY: it does not start with ply")
        if words[0].lower() == "format":
            encoding = " ".join(words).lower()
            order = None if "ascii" in encoding else ">" if "big" in encoding else "<"
        elif words[0] == "element":
            is_sound = len(words) == 3 and words[2].isdecimal()
            name, count = "".join(words[1:2]), int(words[2]) if is_sound else 0
            fault = None if is_sound else _bad_line(words)
            elements.append(Element(name, count, len(lines) - 1, fault=fault))
        elif words[0] == "property" and elements:
            elements[-1].last_line = len(lines) - 1
            _add_property(elements[-1], words, order or "=")
    if not encoding:
        raise Fault("has no format line in its header")
    vertices = next((each for each in elements if each.name == "vertex"), None)
    if vertices is None or not (vertices.properties or vertices.fault):
        raise Fault("has no vertices with properties in its header")
    for element in elements[: elements.index(vertices) + 1]:
        if element.fault:
            raise Fault(element.fault)
    if twice := repeated(each.name for each in vertices.properties):
        raise Fault(f"has two properties named {twice!r}. Rename or remove one")
    return Header(lines, order, elements, vertices)


def _bad_line(words: list[str]) -> str:
    return f"has {' '.join(words)!r} in its header, which PLY does not define"


def _add_property(element: Element, words: list[str], order: Literal["<", ">", "="]) -> None:
    """Some programs write `unsigned char`, or a name with spaces."""
    parts = " ".join(words[1:]).replace("unsigned ", "u").split()
    is_list = parts[:1] == ["list"]
    kinds, name = parts[is_list : 1 + 2 * is_list], " ".join(parts[1 + 2 * is_list :])
    if not name or not all(kind in _TYPES for kind in kinds):
        element.fault = _bad_line(words)
        return
    types = [_TYPES[kind].newbyteorder(order) for kind in kinds]
    element.properties.append(Property(name, types[-1], types[0] if is_list else None))
