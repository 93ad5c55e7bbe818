"""Reading LAS and LAZ. laspy says what the bytes of a point mean."""

import io
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._extras import require
from . import _las_damage, _laz
from ._column_names import repeated
from ._columns import Columns, chunk_sizes
from ._faults import Fault, parsing
from ._las_extra import descriptors, dimensions
from ._las_layout import KIND, Layout, read_layout


def parsed_header(layout: Layout, file: BinaryIO) -> Any:
    """laspy gets no records: it stumbles on their text, and overlooks some extra dimensions."""
    laspy, bare = require("laspy", "LAS and LAZ"), Layout(layout.header.copy())
    try:
        header = laspy.LasHeader.read_from(io.BytesIO(bare.before_points()))
    except laspy.errors.PointFormatNotSupported as error:
        raise Fault(f"has point format {error}, but LAS defines only 0 to 10") from None
    sizes = np.abs([*header.scales, *header.offsets])
    if layout.count and not (all(header.scales) and all(sizes < 1e30)):
        raise Fault(f"is damaged: it has the scales {header.scales} and offsets {header.offsets}")
    point_format, extra_bytes = header.point_format, header.point_format.num_extra_bytes
    if extra_bytes:
        point_format.dimensions.pop()  # laspy's one for all bytes that have no name
    for name, dtype, scaling in dimensions(descriptors(layout, file, extra_bytes)):
        point_format.add_extra_dimension(laspy.ExtraBytesParams(name, dtype, **scaling))
    if unnamed := extra_bytes - point_format.num_extra_bytes:
        point_format.add_extra_dimension(laspy.ExtraBytesParams("ExtraBytes", f"{unnamed}u1"))
    if twice := repeated([*"xyz", *point_format.dimension_names]):
        raise Fault(f"has two dimensions named {twice!r}. Rename or remove one")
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
        header = parsed_header(layout, file)
        _las_damage.check_bytes(file, layout)
    extent = _las_damage.Extent(header)
    names = [name for name in header.point_format.dimension_names if name not in ("X", "Y", "Z")]
    for records in record_chunks(path, layout, header):
        with parsing(path, KIND), np.errstate(all="ignore"):  # of an extra dimension's scale
            points = as_points(records, header)
            columns = {name: np.array(points[name]) for name in ("x", "y", "z", *names)}
            extent.add(columns)
        yield columns
