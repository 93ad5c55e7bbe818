"""PLY. Its vertices are the points. Its other elements are checked for length, and copied."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ._ascii import as_float32, as_position, filled_lines
from ._changes import Changes, check_fit, check_word
from ._column_names import axes_among
from ._columns import Columns
from ._faults import Fault, parsing
from ._ply_body import BinaryRows, TextRows, binary_rows, text_rows
from ._ply_header import Header, read_header

_BLOCK = 1 << 22


def _pieces(path: Path) -> Iterator[tuple[Header, TextRows | BinaryRows | bytes]]:
    """The whole body in order: the vertices as rows, and everything else as bytes."""
    with path.open("rb") as file, parsing(path, "PLY"):
        header = read_header(file)
        for element in header.elements:
            if element.fault:  # it follows the vertices, so only its length goes unchecked
                break
            if not element.properties:
                continue
            rows: TextRows | BinaryRows
            for rows in binary_rows(file, element) if header.order else text_rows(file, element):
                if element is header.vertices:
                    yield header, rows
                else:
                    yield (
                        header,
                        b"".join(rows.lines) if isinstance(rows, TextRows) else rows.content,
                    )
        end = file.tell()
        if header.elements[-1] is header.vertices and next(filled_lines(file), None):
            raise Fault(f"has more than the {header.vertices.count} vertices that it declares")
        file.seek(end)
        while block := file.read(_BLOCK):
            yield header, block


def _typed(name: str, values: np.ndarray, kind: np.dtype, is_axis: bool) -> np.ndarray:
    """The numbers of a text file, in the type that its header declares."""
    if kind == np.float32:
        return as_position(values) if is_axis else as_float32(values)
    with np.errstate(invalid="ignore", over="ignore"):
        typed = values.astype(kind)
    if kind.kind != "f" and len(unfit := values[typed != values]):
        raise Fault(
            f"has {unfit[0]:g} for {name}, which its header declares as {kind}. Change that type "
            "to double"
        )
    return typed


def chunks(path: Path) -> Iterator[Columns]:
    for header, rows in _pieces(path):
        if isinstance(rows, bytes):
            continue
        columns: Columns = {}
        axes = axes_among(path, (each.name for each in header.vertices.properties))
        with parsing(path, "PLY"):
            for index, values in rows.values().items():
                name, kind, _ = header.vertices.properties[index]
                values = values if header.order else _typed(name, values, kind, name in axes)
                columns[name] = values.astype(values.dtype.newbyteorder("="))
        yield columns


def copy(source: Path, target: Path, output: BinaryIO, changes: Changes) -> None:
    for header, rows in _pieces(source):
        vertices = header.vertices
        present = [each.name for each in vertices.properties]
        new_types = {name: kind for name, kind in changes.types.items() if name not in present}
        if not output.tell():
            for name in new_types:
                check_word(source, name)
            output.write(header.with_properties(new_types))
        if isinstance(rows, bytes):
            output.write(rows)
            continue
        replaced, added = {}, []
        for name, values in changes.take(len(rows)).items():
            if name in new_types:
                check_fit(source, name, values, new_types[name])
                added.append(values.astype(new_types[name].newbyteorder(header.order or "=")))
                continue
            _, kind, length = vertices.properties[present.index(name)]
            check_fit(source, name, values, kind if length is None else np.dtype(object))
            replaced[present.index(name)] = values.astype(kind)
        output.write(rows.edited(replaced, added))
