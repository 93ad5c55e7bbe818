"""Copies of text files, in which no other number or text changes its spelling."""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ._ascii import spelled
from ._changes import Changes
from ._text import blocks, text_columns
from ._text_layout import Layout, is_number, numbered_lines, read_layout


def check_values(path: Path, values: Mapping[str, np.ndarray]) -> None:
    _check_names(read_layout(path), values)


def _check_names(layout: Layout, names: Iterable[str]) -> None:
    texts = text_columns(layout, next(blocks(layout)))
    for name in names:
        if name in texts:
            raise ValueError(f"{layout.path}: expected {name} to hold one number for each point.")
        # A spreadsheet would run =name as a formula, and a number would turn the header into a row.
        is_plain = name[:1].isalnum() and name.isprintable() and not is_number(name)
        if name not in layout.names and not is_plain:
            raise ValueError(
                f"{layout.path}: cannot get a column named {name!r}. Choose a name that starts "
                "with a letter."
            )


def copy(source: Path, target: Path, output: BinaryIO, changes: Changes) -> None:
    layout = read_layout(source)
    _check_names(layout, changes.types)
    added = [name for name in changes.types if name not in layout.names]
    places = [[*layout.names, *added].index(name) for name in changes.types]
    with source.open("rb") as file:
        output.write(codecs.BOM_UTF8 if file.read(3) == codecs.BOM_UTF8 else b"")
    edits = _edits(layout, changes)
    changed, texts = next(edits)
    for number, line in numbered_lines(source):
        if number == layout.header_line:
            start = len(line) - len(line.lstrip("#/ "))
            for place, name in enumerate(added, len(layout.names)):
                cell = _quoted(name, layout.separator)
                line = line[:start] + _with_cell(line[start:], layout.separator, place, cell)
        elif number == changed:
            for place, text in zip(places, texts, strict=True):
                line = _with_cell(line, layout.separator, place, text) if text else line
            changed, texts = next(edits, (0, ()))
        output.write(line.encode())


def _edits(layout: Layout, changes: Changes) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each point's line number, and its new cells."""
    has_fractions = any(kind.kind == "f" for kind in changes.types.values())
    has_commas = has_fractions and _has_decimal_commas(layout)
    for block in blocks(layout):
        columns = []
        for name, values in changes.take(len(block)).items():
            texts = spelled(values, name not in layout.names)
            if has_commas and values.dtype.kind == "f":
                texts = [_quoted(text.replace(".", ","), layout.separator) for text in texts]
            columns.append(texts)
        yield from zip((number for number, _ in block), zip(*columns, strict=True), strict=True)


def _has_decimal_commas(layout: Layout) -> bool:
    """The first number with a mark decides, because a file with both is refused."""
    texts = text_columns(layout, next(blocks(layout)))
    for row in layout.rows():
        for name, cell in zip(layout.names, layout.cells(*row), strict=True):
            if name not in texts and ("." in cell or "," in cell):
                return "," in cell
    return False


def _quoted(text: str, separator: str) -> str:
    return '"' + text.replace('"', '""') + '"' if separator in text or '"' in text else text


def _with_cell(line: str, separator: str, column: int, text: str) -> str:
    content, mark = line.rstrip("\r\n"), re.escape(separator)
    if separator != " " and '"' not in content:
        cells = content.split(separator)
        cells[column : column + 1] = [text]
        return separator.join(cells) + line[len(content) :]
    cell = r'(?:"[^"]*")+|\S+' if separator == " " else rf'(?<![^{mark}])(?: *"[^"]*")*[^{mark}]*'
    spans = [match.span() for match in re.finditer(cell, content)]
    if column < len(spans):
        start, end = spans[column]
        return line[:start] + text + line[end:]
    return content + separator + text + line[len(content) :]
