"""The rows of a PLY file's elements, in text or binary, and edits to them."""

import dataclasses
import itertools
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from ._ascii import filled_lines, spelled, with_cells
from ._changes import widened
from ._columns import chunk_sizes
from ._faults import Fault
from ._ply_header import Element


def _truncated(element: Element) -> Fault:
    return Fault(
        f"is truncated: it has fewer than the {element.count} {element.name} rows declared"
    )


@dataclasses.dataclass
class TextRows:
    element: Element
    lines: list[bytes]

    def __len__(self) -> int:
        return len(self.lines)

    def _places(self) -> np.ndarray:
        """For each row, the cell at which each property starts, and last the number of cells."""
        properties = self.element.properties
        if not self.element.has_lists:
            return np.broadcast_to(np.arange(len(properties) + 1), (len(self), len(properties) + 1))
        places = np.zeros((len(self), len(properties) + 1), np.int64)
        for row, line in zip(places, self.lines, strict=True):
            cells = line.split()
            for index, each in enumerate(properties):
                is_list = each.length is not None and row[index] < len(cells)
                length = int(float(cells[row[index]])) if is_list else 0
                row[index + 1] = row[index] + 1 + max(length, 0)
        return places

    def check_last(self) -> None:
        """A cut in the middle of a line leaves the number of lines right."""
        last = TextRows(self.element, self.lines[-1:])
        if last.lines and len(last.lines[0].split()) < last._places()[0, -1]:
            raise _truncated(self.element)

    def values(self) -> dict[int, np.ndarray]:
        """Each single value by its property's index, as float64: writers put 2.0 for an integer."""
        singles = [at for at, each in enumerate(self.element.properties) if each.length is None]
        lines = self.lines
        if self.element.has_lists:
            lines = []
            for cells, row in zip(
                map(bytes.split, self.lines), self._places().tolist(), strict=True
            ):
                if len(cells) < row[-1]:
                    raise Fault(f"has a {self.element.name} with {len(cells)} of {row[-1]} values")
                lines.append(b" ".join(cells[row[at]] for at in singles))
        table = np.zeros((len(lines), len(singles)))
        if table.size:
            table = np.loadtxt(lines, ndmin=2, comments=(" #", " {"))
        if table.shape != (len(lines), len(singles)):
            raise Fault(f"has rows that are not the {len(singles)} numbers that it declares")
        return dict(zip(singles, table.T, strict=True))

    def edited(self, replaced: dict[int, np.ndarray], added: list[np.ndarray]) -> bytes:
        lines, places = self.lines, self._places()
        for index, values in replaced.items():
            lines = with_cells(lines, places[:, index].tolist(), spelled(values, False), False)
        for values in reversed(added):
            lines = with_cells(lines, places[:, -1].tolist(), spelled(values, True), True)
        return b"".join(lines)


@dataclasses.dataclass
class BinaryRows:
    """Rows of one size are `records`. Otherwise `places` says where their values are.

    Attributes:
        places: For each row, the byte at which each property starts, and last its end.
    """

    element: Element
    content: bytes
    records: np.ndarray | None = None
    places: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))

    def __len__(self) -> int:
        return len(self.places if self.records is None else self.records)

    def _bytes_of(self, index: int) -> np.ndarray:
        return self.places[:, index, None] + np.arange(self.element.properties[index].kind.itemsize)

    def values(self) -> dict[int, np.ndarray]:
        """By each property's index. Lists are left out, unless all rows have the same size."""
        properties, content = self.element.properties, np.frombuffer(self.content, np.uint8)
        if self.records is not None:
            return {index: self.records[f"f{index}"] for index in range(len(properties))}
        return {
            index: content[self._bytes_of(index)].view(each.kind)[:, 0]
            for index, each in enumerate(properties)
            if each.length is None
        }

    def edited(self, replaced: dict[int, np.ndarray], added: list[np.ndarray]) -> bytes:
        """The arrays have the file's types and byte order."""
        tails = [np.ma.filled(values, 0)[:, None].view(np.uint8) for values in added]
        tail = np.hstack([np.zeros((len(self), 0), np.uint8), *tails])
        if self.records is not None:
            wide = np.dtype([("old", self.records.dtype), ("new", np.uint8, (tail.shape[1],))])
            rows = widened(self.records, wide)
            rows["new"] = tail
            for index, values in replaced.items():
                rows["old"][f"f{index}"][~np.ma.getmaskarray(values)] = np.ma.compressed(values)
            return rows.tobytes()
        content = np.frombuffer(self.content, np.uint8).copy()
        for index, values in replaced.items():
            given = self._bytes_of(index)[~np.ma.getmaskarray(values)]
            content[given] = np.ma.compressed(values)[:, None].view(np.uint8)
        return np.insert(content, self.places[:, -1].repeat(tail.shape[1]), tail.ravel()).tobytes()


def text_rows(file: BinaryIO, element: Element) -> Iterator[TextRows]:
    for count in chunk_sizes(element.count):
        rows = TextRows(element, list(itertools.islice(filled_lines(file), count)))
        if len(rows) < count:
            raise _truncated(element)
        rows.check_last()
        yield rows


def binary_rows(file: BinaryIO, element: Element) -> Iterator[BinaryRows]:
    """Most files have lists of one length, such as triangles, and NumPy reads those at once."""
    size = os.fstat(file.fileno()).st_size
    for count in chunk_sizes(element.count):
        start = file.tell()
        record = _record(element, _places(file, element, min(count, 1), size))
        file.seek(start)
        if count * record.itemsize <= min(size - start, 1 << 30):
            content = file.read(count * record.itemsize)
            records = np.frombuffer(content, record)
            lists = [records[key] for key in record.names or () if record[key].names]
            if all(np.all(each["f0"] == each["f1"].shape[1]) for each in lists):
                yield BinaryRows(element, content, records)
                continue
        elif not element.has_lists and count * record.itemsize > size - start:
            raise _truncated(element)
        file.seek(start)
        places = _places(file, element, count, size)
        file.seek(start)
        yield BinaryRows(element, file.read(places[-1, -1]), places=places)


def _record(element: Element, places: np.ndarray) -> np.dtype:
    """The type of the first row. A list is a pair of its length and its values."""
    sizes = np.diff(places[0]).tolist() if len(places) else [0] * len(element.properties)
    types = []
    for each, size in zip(element.properties, sizes, strict=True):
        if each.length is None:
            types.append(each.kind)
        else:
            length = max(size - each.length.itemsize, 0) // each.kind.itemsize
            types.append(np.dtype([("f0", each.length), ("f1", each.kind, (length,))]))
    return np.dtype([(f"f{index}", kind) for index, kind in enumerate(types)])


def _places(file: BinaryIO, element: Element, count: int, size: int) -> np.ndarray:
    """Walks through rows one by one, from where `file` stands."""
    steps = [(each.kind.itemsize, _unpacker(each.length)) for each in element.properties]
    start, place, places = file.tell(), 0, []
    for _ in range(count):
        for item_size, unpacker in steps:
            places.append(place)
            if unpacker is None:
                place += item_size
                continue
            if start + place + unpacker.size > size:
                raise _truncated(element)
            file.seek(start + place)
            if (length := int(unpacker.unpack(file.read(unpacker.size))[0])) < 0:
                raise Fault(f"is damaged: a {element.name} has a list of length {length}")
            place += unpacker.size + length * item_size
        places.append(place)
    if start + place > size:
        raise _truncated(element)
    return np.array(places, np.int64).reshape(count, len(steps) + 1)


def _unpacker(kind: np.dtype | None) -> struct.Struct | None:
    if kind is None:
        return None
    return struct.Struct(
        kind.str[0].replace("|", "<") + {"l": "q", "L": "Q"}.get(kind.char, kind.char)
    )
