"""Where the parts of a LAS file lie. They stay bytes, so that a copy can keep them exactly.

A file has a header, variable-length records (VLRs), any padding, the points, and from version 1.4
extended records (EVLRs).
"""

import dataclasses
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

from ._faults import Fault

KIND = "LAS or LAZ"

Key = tuple[bytes, int]  # a record's user and number
LASZIP: Key = (b"laszip encoded", 22204)
EXTRA_BYTES: Key = (b"LASF_Spec", 4)
DESCRIPTOR_SIZE = 192  # of each extra dimension, in that record

# The header's fields: the offset, the type, and the minor version that brought it.
_FIELDS = {
    "encoding": (6, "<H", 0),
    "header_size": (94, "<H", 0),
    "points_start": (96, "<I", 0),
    "vlr_count": (100, "<I", 0),
    "point_format": (104, "<B", 0),
    "point_size": (105, "<H", 0),
    "legacy_point_count": (107, "<I", 0),
    "waveforms_start": (227, "<Q", 3),
    "evlrs_start": (235, "<Q", 4),
    "evlr_count": (243, "<I", 4),
    "point_count": (247, "<Q", 4),
}
_MINOR_VERSION = 25
_SHORTEST_HEADERS = (227, 227, 227, 235, 375)  # by minor version
_VLR, _EVLR = struct.Struct("<2s16sHH32s"), struct.Struct("<2s16sHQ32s")
_WKT_BIT = 16


@dataclasses.dataclass(frozen=True)
class Vlr:
    reserved: bytes
    user: bytes
    number: int
    description: bytes
    content: bytes

    @property
    def key(self) -> Key:
        return self.user.partition(b"\0")[0], self.number

    def __bytes__(self) -> bytes:
        start = self.reserved, self.user, self.number, len(self.content), self.description
        return _VLR.pack(*start) + self.content


@dataclasses.dataclass(frozen=True)
class Evlr:
    """Only its place in the file, because it may hold gigabytes of waveforms."""

    key: Key
    start: int
    end: int

    def content(self, file: BinaryIO) -> bytes:
        return file.read(self.end - file.seek(self.start + _EVLR.size))


@dataclasses.dataclass
class Layout:
    """Indexing it by a name gets or sets a field of the header. One that its version lacks is 0."""

    header: bytearray
    vlrs: list[Vlr] = dataclasses.field(default_factory=list)
    padding: bytes = b""
    evlrs: list[Evlr] = dataclasses.field(default_factory=list)

    def __getitem__(self, name: str) -> int:
        offset, kind, since = _FIELDS[name]
        return struct.unpack_from(kind, self.header, offset)[0] if self.minor >= since else 0

    def __setitem__(self, name: str, value: int) -> None:
        offset, kind, since = _FIELDS[name]
        if self.minor >= since:
            struct.pack_into(kind, self.header, offset, value)

    @property
    def minor(self) -> int:
        return self.header[_MINOR_VERSION]

    @property
    def count(self) -> int:
        """Some programs write version 1.4, but fill in only the older field."""
        return self["point_count"] or self["legacy_point_count"]

    @property
    def is_compressed(self) -> bool:
        return self["point_format"] >> 6 == 2

    @property
    def prefers_wkt(self) -> bool:
        return bool(self["encoding"] & _WKT_BIT)

    def points_end(self, size: int) -> int:
        """Where the next part that the header points to begins, in a file of this size."""
        pointers = [each.start for each in self.evlrs] + [self["waveforms_start"]]
        return min([size, *(each for each in pointers if each >= self["points_start"])])

    def vlr(self, key: Key) -> Vlr | None:
        return next((each for each in self.vlrs if each.key == key), None)

    def content(self, file: BinaryIO, key: Key) -> bytes:
        """Of the first record of either kind with this key. Empty if there is none."""
        if vlr := self.vlr(key):
            return vlr.content
        return next((each.content(file) for each in self.evlrs if each.key == key), b"")

    def copy(self) -> "Layout":
        return Layout(self.header.copy(), self.vlrs.copy(), self.padding, self.evlrs.copy())

    def before_points(self) -> bytes:
        """Also brings the header's count of VLRs, and its start of the points, up to date."""
        rest = b"".join(map(bytes, self.vlrs)) + self.padding
        self["vlr_count"], self["points_start"] = len(self.vlrs), len(self.header) + len(rest)
        return bytes(self.header) + rest


def read_layout(file: BinaryIO) -> Layout:
    size, start = os.fstat(file.fileno()).st_size, file.read(max(_SHORTEST_HEADERS))
    if not start.startswith(b"LASF"):
        raise Fault(f"is not {KIND}: it does not start with LASF")
    layout = Layout(bytearray(start))
    if size < _SHORTEST_HEADERS[0] or size < layout["header_size"]:
        raise Fault("is truncated: it ends inside its header")
    header_size, needed = layout["header_size"], layout["points_start"]
    if not _SHORTEST_HEADERS[min(layout.minor, 4)] <= header_size <= needed:
        raise Fault(
            f"is damaged: its header has {header_size} bytes, and points from byte {needed}"
        )
    needed += 0 if layout.is_compressed else layout.count * layout["point_size"]
    if size < needed:
        raise Fault(f"is truncated: its header asks for {needed} bytes, but it has {size}")
    file.seek(0)
    layout.header = bytearray(file.read(header_size))
    layout.vlrs = list(_vlrs(file, layout))
    layout.padding = file.read(layout["points_start"] - file.tell())
    layout.evlrs = list(_evlrs(file, layout, needed, size))
    if len(layout.evlrs) < layout["evlr_count"]:  # the coordinate system may be among them
        raise Fault(
            f"is truncated: it has {len(layout.evlrs)} of the {layout['evlr_count']} extended "
            "records that should follow its points. Copy or download it again"
        )
    return layout


def _vlrs(file: BinaryIO, layout: Layout) -> Iterator[Vlr]:
    """Some programs overstate the count or a length, so the start of the points ends them."""
    for _ in range(layout["vlr_count"]):
        if (room := layout["points_start"] - file.tell() - _VLR.size) < 0:
            return
        reserved, user, number, length, description = _VLR.unpack(file.read(_VLR.size))
        yield Vlr(reserved, user, number, description, file.read(min(length, room)))


def _evlrs(file: BinaryIO, layout: Layout, earliest: int, size: int) -> Iterator[Evlr]:
    """Those that are whole."""
    start = layout["evlrs_start"]
    for _ in range(layout["evlr_count"]):
        if not earliest <= start <= size - _EVLR.size:
            return
        file.seek(start)
        _, user, number, length, _ = _EVLR.unpack(file.read(_EVLR.size))
        if (end := start + _EVLR.size + length) > size:
            return
        yield Evlr((user.partition(b"\0")[0], number), start, end)
        start = end
