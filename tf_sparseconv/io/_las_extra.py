"""The record that describes a LAS file's extra dimensions."""

import dataclasses
import struct
from collections.abc import Collection, Mapping
from typing import BinaryIO

import numpy as np

from ._faults import Fault
from ._las_layout import DESCRIPTOR_SIZE, EXTRA_BYTES, Layout, Vlr

LONGEST_NAME = 32

_TYPES = [np.dtype(each) for each in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")]
_DESCRIPTOR = struct.Struct("<2xBB32s156x")  # the type, counted from 1; options; the name
_OPTIONS, _RANGE_BITS = 3, 0b110
_MOST_RAW_BYTES = 7  # their count goes into the options, where laspy takes 8 to mean a scale


def describe(
    layout: Layout,
    file: BinaryIO,
    extra_bytes: int,
    replaced: Collection[str],
    added: Mapping[str, np.dtype],
) -> None:
    """Edits `layout` for a copy that has new values in some dimensions, and more dimensions.

    Args:
        layout: Of `file`.
        file: The source.
        extra_bytes: How many each of its points has.
        replaced: Their stated ranges no longer hold, and are switched off.
        added: They follow all the bytes that a point has now.
    """
    if added:
        _extend(layout, file, extra_bytes, added)
    if vlr := layout.vlr(EXTRA_BYTES):
        content = bytearray(vlr.content)
        for start in range(0, len(content) - DESCRIPTOR_SIZE + 1, DESCRIPTOR_SIZE):
            kind, _, name = _DESCRIPTOR.unpack_from(content, start)
            if kind and name.partition(b"\0")[0].decode(errors="replace") in replaced:
                content[start + _OPTIONS] &= ~_RANGE_BITS
        layout.vlrs[layout.vlrs.index(vlr)] = dataclasses.replace(vlr, content=bytes(content))


def _extend(
    layout: Layout, file: BinaryIO, extra_bytes: int, added: Mapping[str, np.dtype]
) -> None:
    """Readers look at one record only, so several are joined into the first."""
    old = [each for each in layout.vlrs if each.key == EXTRA_BYTES]
    contents = [each.content for each in old]
    contents += [each.content(file) for each in layout.evlrs if each.key == EXTRA_BYTES]
    content = b""
    for each in contents:  # a record can be left over from dimensions that are gone
        if len(each) % DESCRIPTOR_SIZE == 0 and _described_bytes(content + each) <= extra_bytes:
            content += b"" if each in content else each
    # A dimension's place is the sum of the sizes before it, so unnamed bytes need descriptors too.
    for start in range(_described_bytes(content), extra_bytes, _MOST_RAW_BYTES):
        size = min(_MOST_RAW_BYTES, extra_bytes - start)
        content += _DESCRIPTOR.pack(0, size, b"ExtraBytes_%d" % start)
    for name, kind in added.items():
        content += _DESCRIPTOR.pack(_TYPES.index(kind) + 1, 0, name.encode())
    if len(content) >= 2**16:
        raise Fault(f"has no room for more than {2**16 // DESCRIPTOR_SIZE} extra dimensions")
    first = old[0] if old else Vlr(b"", *EXTRA_BYTES, b"Extra Bytes Record", b"")
    place = layout.vlrs.index(first) if old else len(layout.vlrs)
    layout.vlrs = [each for each in layout.vlrs if each.key != EXTRA_BYTES]
    layout.vlrs.insert(place, dataclasses.replace(first, content=content))
    layout.evlrs = [each for each in layout.evlrs if each.key != EXTRA_BYTES]
    layout["point_size"] += sum(kind.itemsize for kind in added.values())


def _described_bytes(content: bytes) -> int:
    """Type 0 is raw bytes. Types 11 to 30 are pairs and triples of the first ten."""
    return sum(
        _TYPES[(kind - 1) % 10].itemsize * ((kind + 9) // 10) if kind else options
        for kind, options, _ in _DESCRIPTOR.iter_unpack(content)
    )
