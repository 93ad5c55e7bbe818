"""One reader for every format."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._printable import printable_errors
from . import _sweeps
from ._column_names import has_axes
from ._columns import joined, split
from ._formats import read_chunks, stated_units
from ._units import Units


@dataclasses.dataclass(frozen=True)
class Points:
    """A cloud as read from a file.

    Attributes:
        positions: float64 `[N, 3]`, in the file's units and order.
        attributes: The file's other values by name, each with a row for each point.
        dropped: How many points were left out for a NaN or infinite position.
        units: What the file states about the unit of `positions`. `sc.scans` converts by it.
    """

    positions: np.ndarray
    attributes: dict[str, np.ndarray]
    dropped: int = 0
    units: Units = dataclasses.field(default_factory=Units)


@printable_errors()
def read_points(path: str | os.PathLike[str], columns: Sequence[str] | None = None) -> Points:
    """Reads a whole file, in the format that the end of its name says.

    The formats are LAS, LAZ, PLY, PCD, KITTI's `.bin`, nuScenes's `.pcd.bin`, NumPy's `.npy`, and
    columns of text in `.xyz`, `.txt`, `.csv`, `.tsv`, `.pts` or `.asc`. LAS, LAZ and compressed
    PCD need the extra `io`.

    Args:
        path: The file.
        columns: For a `.bin` file that is laid out in another way, the names of each point's
            float32 values, such as `["x", "y", "z", "intensity", "time"]`.

    Raises:
        ValueError: If the file is empty, truncated, damaged, ambiguous or not what its name says.
    """
    path = Path(path)
    check_columns(columns)
    if columns is not None and path.suffix.lower() != ".bin":
        raise ValueError(f"columns: is only for .bin files, which have no header, but got {path}.")
    chunks = read_chunks(path) if columns is None else _sweeps.chunks(path, list(columns))
    positions, attributes = split(joined(chunks), path)
    is_finite, units = np.isfinite(positions), stated_units(path)
    if is_finite.all():
        return Points(positions, attributes, 0, units)
    finite = is_finite.all(axis=1)
    kept = {name: values[finite] for name, values in attributes.items()}
    return Points(positions[finite], kept, int(np.count_nonzero(~finite)), units)


def check_columns(columns: Sequence[str] | None) -> None:
    if columns is None:
        return
    if (
        not np.iterable(columns)
        or isinstance(columns, str)
        or not all(isinstance(name, str) for name in columns)
    ):
        raise TypeError(f"columns: expected a list of names, but got {columns!r}.")
    if not has_axes(columns) or len(set(columns)) < len(columns):
        raise ValueError(
            f"columns: expected different names, with x, y and z among them, but got {columns!r}."
        )
