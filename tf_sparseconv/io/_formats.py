"""The table of formats, and all that is done through it: reading, copying and asking for units."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._atomic import writing
from . import (
    _las,
    _las_copy,
    _las_units,
    _npy,
    _pcd,
    _ply,
    _sweeps,
    _text,
    _text_copy,
    _text_layout,
)
from ._changes import Changes, check_fit, check_word
from ._columns import Columns, row_type
from ._units import Units

Values = Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Format:
    """What the package can do with one kind of file.

    Attributes:
        name: For messages.
        chunks: Gives all of a file's rows, in at least one chunk.
        copy_suffixes: What a copy's name may end in. Empty if the format can hold no more columns.
        copy: Given the source, the target's name and its open file, writes the copy.
        check_values: Refuses names and values that a copy of the file could not hold.
        units: Those that a file states.
        holds_points: Tells point files, even damaged ones, from others with the same suffix.
    """

    name: str
    chunks: Callable[[Path], Iterator[Columns]]
    copy_suffixes: tuple[str, ...] = ()
    copy: Callable[[Path, Path, BinaryIO, Changes], None] | None = None
    check_values: Callable[[Path, Values], None] = lambda path, values: _check_values(path, values)
    units: Callable[[Path], Units] = lambda path: Units()
    holds_points: Callable[[Path], bool] = lambda path: True


_LAS = Format(
    "LAS", _las.chunks, (".las", ".laz"), _las_copy.copy, _las_copy.check_values, _las_units.units
)

FORMATS = {
    ".las": _LAS,
    ".laz": _LAS,
    ".ply": Format("PLY", _ply.chunks, (".ply",), _ply.copy),
    ".pcd": Format("PCD", _pcd.chunks, (".pcd",), _pcd.copy),
    ".bin": Format("KITTI", _sweeps.chunks),
    ".npy": Format(
        "NumPy",
        _npy.chunks,
        (".npy",),
        _npy.copy,
        _npy.check_values,
        _npy.units,
        _npy.holds_points,
    ),
    **{
        suffix: Format(
            "text",
            _text.chunks,
            (suffix,),
            _text_copy.copy,
            _text_copy.check_values,
            _text_layout.units,
            _text_layout.holds_points,
        )
        for suffix in (".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc")
    },
}

_COPC = ".copc.laz"


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"{path}: expected a name that ends in {', '.join(FORMATS)}.")
    return FORMATS[path.suffix.lower()]


def is_point_file(path: Path) -> bool:
    """False for a file of another kind, such as `readme.txt`. A damaged point file still is one."""
    try:
        return path.suffix.lower() in FORMATS and format_of(path).holds_points(path)
    except OSError:  # reading it will say why
        return True


def read_chunks(path: Path) -> Iterator[Columns]:
    """All rows, with or without a finite position, in at least one chunk."""
    return format_of(path).chunks(path)


def stated_units(path: Path) -> Units:
    return format_of(path).units(path)


def copy_name(source: Path) -> str:
    """The name for a copy in another folder. A copy of a COPC file is plain LAZ."""
    name = source.name
    while name.lower().endswith(_COPC):
        name = name[: -len(_COPC)] + source.suffix
    return name


def check_copy(source: Path, target: Path, values: Values) -> None:
    """Refuses, before any work is done, a copy that could not hold `values` or have this name."""
    _check_names(source, target)
    format_of(source).check_values(source, values)


def copy_with(source: Path, target: Path, changes: Iterable[Values], replace: bool = True) -> None:
    """Copies a file with some columns replaced or added. The copy appears whole or not at all.

    Args:
        source: Any file whose format has `copy_suffixes`.
        target: Ends in one of those.
        changes: Dicts with the same names, whose arrays together have a value for each row of
            `read_chunks`. They may be cut anywhere. A column that the file has keeps its type, and
            a new one gets its array's. A masked row keeps its value, or is 0 in a new column.
        replace: Whether a file that has the name `target` may be lost.
    """
    _check_names(source, target)
    copy, values = format_of(source).copy, Changes(source, changes)
    assert copy is not None
    with writing(target, replace) as file:
        copy(source, target, file, values)
        values.finish()


def check_copyable(source: Path) -> None:
    if not format_of(source).copy_suffixes:
        able = ", ".join(suffix for suffix, each in FORMATS.items() if each.copy_suffixes)
        raise ValueError(f"{source}: expected a format that can hold classes: {able}.")


def _check_names(source: Path, target: Path) -> None:
    check_copyable(source)
    suffixes = format_of(source).copy_suffixes
    if target.suffix.lower() not in suffixes:
        raise ValueError(f"{target}: expected a name that ends in {' or '.join(suffixes)}.")
    if copy_name(target) != target.name:
        raise ValueError(
            f"{target}: would be plain LAZ, without COPC's index, and other programs would refuse "
            f"it under this name. Name it {copy_name(target)}."
        )


def _check_values(path: Path, values: Values) -> None:
    columns = next(read_chunks(path))
    for name, new in values.items():
        if name in columns:
            check_fit(path, name, new, row_type(columns[name]))
        else:
            check_word(path, name)
