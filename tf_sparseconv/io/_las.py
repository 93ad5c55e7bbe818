"""Reading LAS and LAZ. laspy says what the bytes of a point mean."""

import dataclasses
import io
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._extras import require
from . import _laz
from ._columns import Columns, chunk_sizes
from ._faults import Fault, parsing
from ._las_doubts import Doubts
from ._las_layout import DESCRIPTOR_SIZE, EXTRA_BYTES, KIND, Layout, read_layout

_DESCRIPTION = slice(160, 192)  # in the descriptor of an extra dimension


def parsed_header(layout: Layout) -> Any:
    """laspy gets no text to stumble on, and only the record that it needs."""
    laspy, bare = require("laspy", "LAS and LAZ"), Layout(layout.header.copy())
    if vlr := layout.vlr(EXTRA_BYTES):
        content = bytearray(vlr.content)
        if len(content) % DESCRIPTOR_SIZE == 0:
            np.frombuffer(content, np.uint8).reshape(-1, DESCRIPTOR_SIZE)[:, _DESCRIPTION] = 0
        bare.vlrs.append(dataclasses.replace(vlr, content=bytes(content)))
    try:
        header = laspy.LasHeader.read_from(io.BytesIO(bare.before_points()))
    except laspy.errors.PointFormatNotSupported as error:
        raise Fault(f"has point format {error}, but LAS defines only 0 to 10") from None
    try:
        header.point_format.dtype()
    except ValueError:
        names = list(header.point_format.dimension_names)
        if repeated := [name for name in names if names.count(name) > 1]:
            raise Fault(f"has two dimensions named {repeated[0]!r}. Rename or remove one") from None
        raise
    return header


def as_points(records: np.ndarray, header: Any) -> Any:
    """A view of the records, through which dimensions are got and set by name."""
    record = require("laspy", "LAS and LAZ").ScaleAwarePointRecord
    return record(records, header.point_format, header.scales, header.offsets)


def record_chunks(path: Path, layout: Layout, header: Any) -> Generator[np.ndarray, None, None]:
    with path.open("rb") as file, parsing(path, KIND):
        record = header.point_format.dtype()
        if layout.is_compressed and layout.count:
            for content in _laz.decoded(path, layout):
                yield np.frombuffer(content, record)
            return
        file.seek(layout["points_start"])
        for rows in chunk_sizes(layout.count):
            yield np.fromfile(file, record, rows)


def chunks(path: Path) -> Iterator[Columns]:
    with path.open("rb") as file, parsing(path, KIND):
        layout = read_layout(file)
        header = parsed_header(layout)
        doubts = Doubts(path, file, layout, header)
    names = [name for name in header.point_format.dimension_names if name not in ("X", "Y", "Z")]
    for records in record_chunks(path, layout, header):
        with parsing(path, KIND):
            points = as_points(records, header)
            columns = {name: np.array(points[name]) for name in ("x", "y", "z", *names)}
            doubts.look_at(columns)
        yield columns
    doubts.finish()
