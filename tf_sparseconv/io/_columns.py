"""A file's values by name: what the modules for the formats exchange."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ._column_names import axes_among

Columns = dict[str, np.ndarray]

CHUNK_ROWS = 250_000


def numbered(width: int) -> list[str]:
    """Names for columns that have none."""
    return ["x", "y", "z", *(f"column_{index}" for index in range(4, width + 1))]


def split(columns: Columns, path: Path) -> tuple[np.ndarray, Columns]:
    """The float64 positions, and the other columns."""
    axes = axes_among(path, columns)
    if len(axes) < 3 or any(
        columns[axis].ndim != 1 or columns[axis].dtype.kind not in "fiu" for axis in axes
    ):
        raise ValueError(f"{path}: expected numbers named x, y and z, but found {list(columns)}.")
    positions = np.stack([columns[axis] for axis in axes], axis=1, dtype=np.float64)
    return positions, {name: values for name, values in columns.items() if name not in axes}


def of_records(records: np.ndarray) -> Columns:
    """Copies in this machine's byte order, which TensorFlow needs."""
    return {
        name: records[name].astype(records[name].dtype.newbyteorder("="))
        for name in records.dtype.names or ()
    }


def chunk_slices(rows: int) -> Iterator[slice]:
    """A file with no rows has one empty chunk, which still tells the columns."""
    return (slice(at, min(at + CHUNK_ROWS, rows)) for at in range(0, rows or 1, CHUNK_ROWS))


def chunk_sizes(rows: int) -> Iterator[int]:
    return (each.stop - each.start for each in chunk_slices(rows))


def row_type(column: np.ndarray) -> np.dtype:
    """The type of one row, which may hold several values."""
    return np.dtype((column.dtype, column.shape[1:]))


def joined(chunks: Iterable[Columns]) -> Columns:
    """Frees each column's parts as it goes. PLY's lists are kept only if all have one length."""
    parts, columns = list(chunks), {}
    for name, first in list(parts[0].items()):
        values = [part.pop(name) for part in parts if name in part]
        if len(values) == len(parts) and all(_is_like(each, first) for each in values):
            is_whole = len(values) == 1 and first.flags.owndata and first.dtype.isnative
            columns[name] = first if is_whole else np.concatenate(values)
    return columns


def _is_like(values: np.ndarray, other: np.ndarray) -> bool:
    return values.dtype.names is None or values.dtype == other.dtype
