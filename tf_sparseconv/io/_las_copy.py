"""Copies of LAS and LAZ files, in which every byte stays that can."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._extras import require
from ._changes import Changes, check_fit, check_range, widened
from ._faults import parsing
from ._las import as_points, parsed_header, record_chunks
from ._las_extra import LONGEST_NAME, describe
from ._las_layout import KIND, LASZIP, Layout, Vlr, read_layout

_COMPRESSED_BIT = 0x80
_BLOCK = 1 << 22


def check_values(path: Path, values: Mapping[str, np.ndarray]) -> None:
    with path.open("rb") as file:
        _, _, _, header = _plan(path, file, {name: each.dtype for name, each in values.items()})
    for name, each in values.items():
        _set(path, as_points(np.zeros(len(each), header.point_format.dtype()), header), name, each)


def copy(source: Path, target: Path, output: BinaryIO, changes: Changes) -> None:
    with source.open("rb") as file:
        old, old_header, new, header = _plan(source, file, changes.types)
        compressed, channels = target.suffix.lower() == ".laz", set()
        _set_compression(new, header.point_format, compressed)
        output.write(new.before_points())
        with (
            contextlib.closing(record_chunks(source, old, old_header)) as chunks,
            _point_writer(output, new) as write,
        ):
            for records in chunks:
                points = as_points(widened(records, header.point_format.dtype()), header)
                if compressed and header.point_format.id in (9, 10):
                    channels.update(np.unique(points.scanner_channel).tolist())
                if len(channels) > 1:  # they come back changed from lazrs
                    raise ValueError(
                        f"{source}: has waveforms from several scanner channels, which LAZ would "
                        "not keep. Write a .las file."
                    )
                for name, values in changes.take(len(records)).items():
                    _set(source, points, name, values)
                write(points.array.view(np.uint8))
        _copy_rest(file, output, old, new)
    output.seek(0)
    output.write(new.header)


def _plan(
    path: Path, file: BinaryIO, types: Mapping[str, np.dtype]
) -> tuple[Layout, Any, Layout, Any]:
    """The layout of the source and laspy's view of it, then the same for the copy."""
    with parsing(path, KIND):
        old = read_layout(file)
        header = parsed_header(old, file)
    present = set(header.point_format.dimension_names)
    added = {name: kind for name, kind in types.items() if name not in present}
    for name in added:
        if not 0 < len(name.encode()) <= LONGEST_NAME or name in ("x", "y", "z"):
            raise ValueError(
                f"{path}: cannot get a dimension named {name!r}. Choose a name of 1 to "
                f"{LONGEST_NAME} bytes, other than x, y and z."
            )
    new = old.copy()
    # COPC's index points into the source's compressed bytes, so it cannot carry over.
    new.vlrs = [each for each in new.vlrs if each.key[0] != b"copc"]
    new.evlrs = [each for each in new.evlrs if each.key[0] != b"copc"]
    new["point_count"] = old.count
    with parsing(path, KIND):
        if set(types) - set(header.point_format.standard_dimension_names):
            describe(new, file, header.point_format.num_extra_bytes, present & set(types), added)
        return old, header, new, parsed_header(new, file)


def _set(path: Path, points: Any, name: str, values: np.ndarray) -> None:
    dimension, given = points.point_format.dimension_by_name(name), ~np.ma.getmaskarray(values)
    values = np.ma.compressed(values)
    if dimension.num_bits < 8:  # it shares a byte with others
        cure = " Convert it to LAS 1.4 with point format 6 or above." * (name == "classification")
        check_range(path, name, values, 0, dimension.max, cure)
        check_fit(path, name, values, np.dtype(np.uint8))
        whole = np.array(points[name])
        whole[given] = values
        points[name] = whole
        return
    stored = points.array.dtype[name]
    if dimension.scales is not None and not stored.shape:
        values = (values - dimension.offsets[0]) / dimension.scales[0]
        values = values if stored.kind == "f" else np.round(values)
    check_fit(path, name, values, stored)
    points.array[name][given] = values


def _set_compression(layout: Layout, point_format: Any, compressed: bool) -> None:
    old = layout.vlr(LASZIP)
    place = layout.vlrs.index(old) if old else len(layout.vlrs)
    layout.vlrs = [each for each in layout.vlrs if each.key != LASZIP]
    layout["point_format"] = point_format.id | _COMPRESSED_BIT * compressed
    if not compressed:
        return
    describe_items = require("lazrs", "LAZ").LazVlr.new_for_compression
    content = bytes(describe_items(point_format.id, point_format.num_extra_bytes).record_data())
    vlr = old or Vlr(b"", *LASZIP, b"http://laszip.org", b"")
    if vlr.content[:4] + vlr.content[12:] != content[:4] + content[12:]:  # between is a version
        vlr = dataclasses.replace(vlr, content=content)
    layout.vlrs.insert(place, vlr)


@contextlib.contextmanager
def _point_writer(output: BinaryIO, layout: Layout) -> Iterator[Callable[[Any], object]]:
    if (vlr := layout.vlr(LASZIP)) is None:
        yield output.write
        return
    lazrs = require("lazrs", "LAZ")
    compressor = lazrs.ParLasZipCompressor(output, lazrs.LazVlr(vlr.content))
    compressor.reserve_offset_to_chunk_table()
    yield compressor.compress_many
    compressor.done()
    output.seek(0, os.SEEK_END)


def _copy_rest(file: BinaryIO, output: BinaryIO, old: Layout, new: Layout) -> None:
    """Copies what follows the points, and makes the new header point to it."""
    size, waveforms = os.fstat(file.fileno()).st_size, old["waveforms_start"]
    start = old["points_start"] + old.count * old["point_size"]
    if old.is_compressed:  # only the header's pointers say where something else begins
        start = old.points_end(size)
    dropped = [each for each in old.evlrs if each not in new.evlrs]
    first = output.tell()

    def moved(place: int) -> int:
        gone = sum(each.end - each.start for each in dropped if each.end <= place)
        return place - start - gone + first

    edges = [start, *(edge for each in dropped for edge in (each.start, each.end)), size]
    for begin, end in zip(edges[::2], edges[1::2], strict=True):
        for block in range(file.seek(begin), end, _BLOCK):
            output.write(file.read(min(_BLOCK, end - block)))
    new["evlr_count"] = len(new.evlrs)
    if new.evlrs:
        new["evlrs_start"] = moved(new.evlrs[0].start)
    elif old["evlr_count"]:
        new["evlrs_start"] = 0
    elif old["evlrs_start"] >= start:
        new["evlrs_start"] = moved(min(old["evlrs_start"], size))
    if start <= waveforms <= size:
        new["waveforms_start"] = moved(waveforms)
