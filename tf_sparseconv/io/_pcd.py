"""The Point Cloud Library's format."""

import itertools
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._extras import require
from ._ascii import as_float32, as_position, filled_lines, spelled, with_cells
from ._changes import Changes, check_fit, check_word, merged, widened
from ._column_names import axes_among
from ._columns import Columns, chunk_sizes, chunk_slices
from ._faults import Fault, parsing
from ._pcd_header import Header, read_header

_SIZES = struct.Struct("<II")  # of a compressed body, and of what it holds

_Piece = tuple[Header, np.ndarray, list[bytes]]  # records, and in a text file their lines


def _pieces(path: Path) -> Iterator[_Piece]:
    """A compressed file is one block, and so one piece."""
    with path.open("rb") as file, parsing(path, "PCD"):
        header = read_header(file)
        if header.encoding == "ascii":
            yield from _text_pieces(file, header)
        elif header.encoding == "binary":
            _check_left(file, header.points * header.record.itemsize)
            for rows in chunk_sizes(header.points):
                yield header, np.fromfile(file, header.record, rows), []
        else:
            yield header, _decompressed(file, header), []


def _check_left(file: BinaryIO, needed: int) -> None:
    if (left := os.fstat(file.fileno()).st_size - file.tell()) < needed:
        raise Fault(f"is truncated: its points need {needed} bytes, but it has {left}")


def _text_pieces(file: BinaryIO, header: Header) -> Iterator[_Piece]:
    """Their float32 fields are still float64."""
    body = (line for line in filled_lines(file) if not line.lstrip().startswith(b"#"))
    types = {key: header.record[key] for key in header.record.names or ()}
    singles = [key for key, kind in types.items() if kind.base == np.float32]
    types |= {key: np.dtype((np.float64, types[key].shape)) for key in singles}
    record = np.dtype(list(types.items()))
    done = 0
    for rows in chunk_sizes(header.points):
        lines = list(itertools.islice(body, rows))
        done += len(lines)
        if len(lines) < rows:
            raise Fault(f"is truncated: it has {done} of {header.points} points")
        records = np.zeros(0, record)
        if rows:
            records = np.loadtxt(lines, record, ndmin=1, encoding="latin-1")
        yield header, records, lines
    if next(body, None):
        raise Fault(f"has more than the {header.points} points that it declares")


def _decompressed(file: BinaryIO, header: Header) -> np.ndarray:
    """The block holds all of the first field, then all of the second, and so on."""
    if not header.points:
        return np.zeros(0, header.record)
    _check_left(file, _SIZES.size)
    packed_size, size = _SIZES.unpack(file.read(_SIZES.size))
    _check_left(file, packed_size)
    if size < (needed := header.points * header.record.itemsize):
        raise Fault(f"is damaged: its points need {needed} bytes, but its block holds {size}")
    try:
        block = require("lzf", "Compressed PCD").decompress(file.read(packed_size), size)
    except ValueError:
        block = None
    if block is None or len(block) != size:
        raise Fault("is damaged: its points cannot be decompressed")
    records, start = np.zeros(header.points, header.record), 0
    for key in header.record.names or ():
        records[key] = np.frombuffer(block, header.record[key], header.points, start)
        start += records[key].nbytes
    return records


def _compressed(records: np.ndarray) -> bytes:
    block = b"".join(records[key].tobytes() for key in records.dtype.names or ())
    room = len(block) + len(block) // 16 + 64  # LZF makes noise a little longer
    packed = require("lzf", "Compressed PCD").compress(block, room) if block else b""
    return _SIZES.pack(len(packed), len(block)) + packed


def _columns(path: Path, header: Header, records: np.ndarray) -> Columns:
    columns: Columns = {}
    axes = axes_among(path, header.keys)
    for name, key in header.keys.items():
        values = records[key].copy()
        if values.dtype != header.record[key].base:
            values = as_position(values) if name in axes else as_float32(values)
        if name in ("rgb", "rgba") and values.ndim == 1 and values.itemsize == 4:
            shifts = {"red": 16, "green": 8, "blue": 0} | ({"alpha": 24} if name == "rgba" else {})
            packed = values.view(np.uint32)
            columns |= {color: (packed >> by).astype(np.uint8) for color, by in shifts.items()}
        else:
            columns[name] = values
    return columns


def chunks(path: Path) -> Iterator[Columns]:
    for header, records, _ in _pieces(path):
        for rows in chunk_slices(len(records)):
            yield _columns(path, header, records[rows])


def copy(source: Path, target: Path, output: BinaryIO, changes: Changes) -> None:
    for old, records, lines in _pieces(source):
        if not output.tell():
            added = {name: kind for name, kind in changes.types.items() if name not in old.keys}
            for name in added:
                check_word(source, name)
            header = old.with_fields(added)
            output.write(b"".join(header.lines))
        values = changes.take(len(records))
        if header.encoding == "ascii":
            for name, each in values.items():
                check_fit(source, name, each, header.record[header.keys[name]])
                places, is_new = itertools.repeat(header.first_cell(name)), name in added
                texts = spelled(each.astype(header.record[header.keys[name]]), is_new)
                lines = with_cells(lines, places, texts, is_new)
            output.writelines(lines)
            continue
        records = widened(records, header.record)
        for name, each in values.items():
            records[header.keys[name]] = merged(source, name, records[header.keys[name]], each)
        output.write(records.tobytes() if header.encoding == "binary" else _compressed(records))
