"""The record that describes a LAS file's extra dimensions."""

import dataclasses
import struct
from collections.abc import Collection, Iterator, Mapping
from typing import BinaryIO

import numpy as np

from ._faults import Fault
from ._las_layout import DESCRIPTOR_SIZE, EXTRA_BYTES, Layout, Vlr

LONGEST_NAME = 32

_TYPES = [np.dtype(each) for each in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")]
_DESCRIPTOR = struct.Struct("<2xBB32s156x")  # the type, counted from 1; options; the name
_OPTIONS, _SCALES = 3, 112  # places in a descriptor
_RANGE_BITS, _SCALE_BIT, _OFFSET_BIT = 0b110, 0b1000, 0b10000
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
    content = descriptors(layout, file, extra_bytes)
    for start in range(0, len(content), DESCRIPTOR_SIZE):
        kind, _, name = _DESCRIPTOR.unpack_from(content, start)
        if kind and name.partition(b"\0")[0].decode(errors="replace") in replaced:
            content[start + _OPTIONS] &= ~_RANGE_BITS
    # A dimension's place is the sum of the sizes before it, so unnamed bytes need descriptors too.
    for start in range(_described_bytes(content), extra_bytes, _MOST_RAW_BYTES) if added else ():
        size = min(_MOST_RAW_BYTES, extra_bytes - start)
        content += _DESCRIPTOR.pack(0, size, b"ExtraBytes_%d" % start)
    for column, dtype in added.items():
        content += _DESCRIPTOR.pack(_TYPES.index(dtype) + 1, 0, column.encode())
    if len(content) >= 2**16:
        raise Fault(f"has no room for more than {2**16 // DESCRIPTOR_SIZE} extra dimensions")
    # Other readers look at one record only, so the first takes the place of all.
    old = layout.vlr(EXTRA_BYTES)
    first = old or Vlr(b"", *EXTRA_BYTES, b"Extra Bytes Record", b"")
    place = layout.vlrs.index(old) if old else len(layout.vlrs)
    layout.vlrs = [each for each in layout.vlrs if each.key != EXTRA_BYTES]
    layout.vlrs.insert(place, dataclasses.replace(first, content=bytes(content)))
    layout.evlrs = [each for each in layout.evlrs if each.key != EXTRA_BYTES]
    layout["point_size"] += sum(dtype.itemsize for dtype in added.values())


def descriptors(layout: Layout, file: BinaryIO, extra_bytes: int) -> bytearray:
    """Those of all records, of either kind, in their order."""
    contents = [each.content for each in layout.vlrs if each.key == EXTRA_BYTES]
    contents += [each.content(file) for each in layout.evlrs if each.key == EXTRA_BYTES]
    content = bytearray()
    for each in contents if extra_bytes else ():  # one can be left from dimensions that are gone
        if len(each) % DESCRIPTOR_SIZE == 0 and _described_bytes(content + each) <= extra_bytes:
            content += b"" if each in content else each
    return content


def dimensions(content: bytearray) -> Iterator[tuple[str, np.dtype, dict[str, np.ndarray]]]:
    """Each one's name and type, and its `scales` and `offsets` if it has either."""
    for start in range(0, len(content), DESCRIPTOR_SIZE):
        kind, options, name = _DESCRIPTOR.unpack_from(content, start)
        dtype, scaling = _type_of(kind, options), {}
        if kind and options & (_SCALE_BIT | _OFFSET_BIT):
            count = dtype.itemsize // dtype.base.itemsize
            scales, offsets = np.frombuffer(content, "<f8", 6, start + _SCALES).reshape(2, 3)
            scaling["scales"] = scales[:count] if options & _SCALE_BIT else np.ones(count)
            scaling["offsets"] = offsets[:count] if options & _OFFSET_BIT else np.zeros(count)
        if dtype.itemsize:
            yield name.partition(b"\0")[0].decode(errors="replace"), dtype, scaling


def _type_of(kind: int, options: int) -> np.dtype:
    """Type 0 is raw bytes. Types 11 to 30 are pairs and triples of the first ten."""
    if kind > 3 * len(_TYPES):
        raise Fault(f"has an extra dimension of type {kind}, but LAS defines only 0 to 30")
    base, count = (_TYPES[(kind - 1) % 10], (kind + 9) // 10) if kind else (_TYPES[0], options)
    return base if count == 1 else np.dtype((base, (count,)))


def _described_bytes(content: bytearray) -> int:
    return sum(dtype.itemsize for _, dtype, _ in dimensions(content))
