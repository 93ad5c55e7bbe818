"""Reading columns of text, as scanners, spreadsheets and people write them."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from . import _columns
from ._columns import Columns
from ._text_layout import Layout, is_number, read_layout, split_cells

_MOST_ROWS = 50_000  # fewer than in other formats, because they are held as strings
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_CURE = "Save it with a point as the decimal mark, and no grouping"

_Block = Sequence[tuple[int, str]]  # lines, with their numbers


def blocks(layout: Layout) -> Iterator[_Block]:
    rows = layout.rows()
    while block := list(itertools.islice(rows, min(_MOST_ROWS, _columns.CHUNK_ROWS))):
        yield block


def chunks(path: Path) -> Iterator[Columns]:
    """Numbers become float64. A column whose first value is no number stays text.

    Text is an array of objects, because NumPy's strings would all be as long as the longest.
    """
    layout, texts = read_layout(path), None
    marks: set[str] = set()
    for block in blocks(layout):
        texts = text_columns(layout, block) if texts is None else texts
        columns, found = _at_once(layout, block, texts) or _cell_by_cell(layout, block, texts)
        if len(marks | found) > 1:
            raise ValueError(
                f"{path}: its numbers have both '.' and ',', so one may group thousands. {_CURE}."
            )
        for mark in found - marks:
            _refuse_grouping(layout, block, texts, mark)
        marks |= found
        yield columns


def _refuse_grouping(layout: Layout, block: _Block, texts: set[str], mark: str) -> None:
    """1,000 may be one or a thousand. A single number such as 0,5 or 1234,567 settles it."""
    if mark == "." and layout.separator not in ";\t":  # with which no spreadsheet groups so
        return
    marked: dict[str, tuple[int, str]] = {}
    whole = set()
    for number, line in block:
        for name, cell in zip(layout.names, layout.cells(number, line), strict=True):
            if name in texts:
                continue
            if _THOUSANDS.fullmatch(cell):
                marked.setdefault(name, (number, cell))
            elif mark in cell:
                return
            elif cell.lstrip("+-").isdigit():
                whole.add(name)
    # A point is doubted only beside whole numbers. A comma is unless every position has one.
    if mark == "." or not whole & set(layout.axes):
        marked = {name: place for name, place in marked.items() if name in whole}
    for name, (number, cell) in marked.items():
        layout.fail(number, f"has {cell!r} for {name}, where {mark!r} may group thousands. {_CURE}")


def text_columns(layout: Layout, block: _Block) -> set[str]:
    undecided, texts = set(layout.names) - set(layout.axes), set()
    for row in block:
        for name, cell in zip(layout.names, layout.cells(*row), strict=True):
            if cell and name in undecided:
                undecided.remove(name)
                texts |= set() if is_number(cell) else {name}
        if not undecided:
            break
    return texts


def _at_once(layout: Layout, block: _Block, texts: set[str]) -> tuple[Columns, set[str]] | None:
    """The columns and their decimal marks, if NumPy can parse the lines as they mean."""
    lines, separator = [line for _, line in block], layout.separator
    content = "".join(lines)
    has_commas = separator != "," and "," in content
    has_loose_quotes = '"' in content and (content.count('"') % 2 or ' "' in content)
    if has_loose_quotes or (texts and (has_commas or (separator == " " and '"' in content))):
        return None
    if has_commas:
        lines = [line.replace(",", ".") for line in lines]
    types = [object if name in texts else np.float64 for name in layout.names]
    types += [object] * (len(split_cells(lines[0], separator)) - len(types))  # trailing separators
    record = np.dtype([(f"f{index}", kind) for index, kind in enumerate(types)])
    try:
        table = np.loadtxt(
            lines, record, None, separator.strip(" ") or None, ndmin=1, quotechar='"'
        )
    except ValueError:
        return None
    values = [table[key] for key in record.names or ()]
    if len(table) != len(lines) or any(
        "".join(each).strip() for each in values[len(layout.names) :]
    ):
        return None
    columns = {
        name: np.array(list(map(str.strip, each)), object) if name in texts else each.copy()
        for name, each in zip(layout.names, values, strict=False)
    }
    points_in_texts = sum("".join(columns[name].tolist()).count(".") for name in texts)
    marks = {".": content.count(".") > points_in_texts, ",": has_commas}
    return columns, {mark for mark, is_used in marks.items() if is_used}


def _cell_by_cell(layout: Layout, block: _Block, texts: set[str]) -> tuple[Columns, set[str]]:
    """For what NumPy refuses: this fills empty cells, and names the line and cause of a fault."""
    columns: Columns = {}
    marks: set[str] = set()
    cells = zip(*(layout.cells(*row) for row in block), strict=True)
    for name, column in zip(layout.names, cells, strict=True):
        if name in texts:
            columns[name] = np.array(column, object)
            continue
        missing = "" if name in layout.axes else "nan"
        try:
            columns[name] = np.array([cell.replace(",", ".") or missing for cell in column], float)
        except ValueError:
            row = next(row for row, cell in enumerate(column) if not is_number(cell or missing))
            problem = f"has {column[row]!r} for {name}, which is not a plain number"
            layout.fail(block[row][0], problem)
        characters = "".join(column)
        marks.update(mark for mark in ".," if mark in characters)
    return columns, marks
