"""NumPy's files: a matrix with a row for each point, or records."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ._changes import Changes, check_fit, merged
from ._column_names import has_axes, units_of_axes
from ._columns import Columns, chunk_slices, numbered, of_records, row_type
from ._faults import Fault, parsing
from ._units import Units


def _open(path: Path) -> np.ndarray:
    with parsing(path, "a .npy file of numbers"):
        try:
            return np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            if "greater than file size" in str(error):
                raise Fault("is truncated: it is shorter than its header says") from None
            raise


def _is_matrix(array: np.ndarray) -> bool:
    return array.ndim == 2 and array.shape[1] >= 3 and array.dtype.kind in "fiu"


def _load(path: Path) -> np.ndarray:
    array = _open(path)
    if not _is_matrix(array) and not (array.ndim == 1 and array.dtype.names):
        raise ValueError(
            f"{path}: expected numbers of shape [N, 3 or more], or N records with fields x, y and "
            f"z, but got {array.dtype} of shape {array.shape}."
        )
    return array


def holds_points(path: Path) -> bool:
    try:
        array = _open(path)
    except ValueError as error:
        return "Python objects" not in str(error)
    return _is_matrix(array) or has_axes(array.dtype.names or ())


def units(path: Path) -> Units:
    return units_of_axes(path, _load(path).dtype.names or ())


def _pieces(path: Path) -> Iterator[np.ndarray]:
    """The file is mapped anew for each, so that those already read leave memory."""
    for rows in chunk_slices(len(_load(path))):
        yield np.array(_load(path)[rows])


def _columns(array: np.ndarray) -> Columns:
    if array.dtype.names:
        return of_records(array)
    columns = (column.astype(array.dtype.newbyteorder("=")) for column in array.T)
    return dict(zip(numbered(array.shape[1]), columns, strict=True))


def chunks(path: Path) -> Iterator[Columns]:
    return map(_columns, _pieces(path))


def check_values(path: Path, values: Mapping[str, np.ndarray]) -> None:
    for name, old in _columns(np.array(_load(path)[:0])).items():
        if name in values:
            check_fit(path, name, values[name], row_type(old))


def _changed(path: Path, array: np.ndarray, values: Columns) -> np.ndarray:
    names = list(array.dtype.names or numbered(array.shape[1]))
    added = {name: each.dtype for name, each in values.items() if name not in names}
    if array.dtype.names:
        copy = np.zeros(
            len(array), [*((name, array.dtype[name]) for name in names), *added.items()]
        )
        copy[names] = array
        columns = {name: copy[name] for name in values}
    else:  # a matrix has one type, which must hold the new columns too
        holds_all = all(np.can_cast(kind, array.dtype) for kind in added.values())
        kind = array.dtype if holds_all else np.result_type(array.dtype, *added.values())
        copy = np.zeros((len(array), len(names) + len(added)), kind)
        copy[:, : len(names)] = array
        columns = dict(zip([*names, *added], copy.T, strict=True))
    for name, each in values.items():
        columns[name][:] = merged(path, name, columns[name], each)
    return copy


def copy(source: Path, target: Path, output: BinaryIO, changes: Changes) -> None:
    for piece in _pieces(source):
        changed = _changed(source, piece, changes.take(len(piece)))
        if not output.tell():
            header = np.lib.format.header_data_from_array_1_0(changed)
            header["shape"] = (len(_load(source)), *changed.shape[1:])
            try:
                np.lib.format.write_array_header_1_0(output, header)
            except UnicodeEncodeError:
                raise ValueError(f"{source}: a copy can have only Latin-1 column names.") from None
        output.write(changed.tobytes())
