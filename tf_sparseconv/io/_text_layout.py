"""How a text file is laid out: its separator, its names, and which of its lines are points."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from ._columns import axes_among, numbered

_SEPARATORS = (";", "\t", "|", ",", " ")  # a comma may be a decimal mark, and spaces may be padding
_COMMENT = re.compile(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))")  # but not a spreadsheet's #DIV/0!
_GROUPED = re.compile(r"\d[,.'\xa0\u202f ]\d{3}[,.]\d")
_MOST_TITLE_LINES = 100


@dataclasses.dataclass(frozen=True)
class Layout:
    path: Path
    separator: str
    names: list[str]
    axes: list[str]
    header_line: int | None
    first_line: int
    declared_rows: int | None

    def rows(self) -> Iterator[tuple[int, str]]:
        """Each point's line, with its number."""
        body = itertools.islice(numbered_lines(self.path), self.first_line - 1, None)
        return (each for each in body if each[1][0].isdigit() or _holds_values(each[1]))

    def cells(self, number: int, line: str) -> list[str]:
        width = len(self.names)
        if line.count('"') % 2 and re.search(rf'(^|[{self.separator}]) *"[^"]*$', line):
            self.fail(number, "has a line break inside quotes. Keep each point on one line")
        cells = split_cells(line, self.separator)
        if len(cells) < width or any(cells[width:]):
            self.fail(number, f"has {len(cells)} values, but there are {width} columns")
        return cells[:width]

    def fail(self, line: int, problem: str) -> NoReturn:
        raise ValueError(f"{self.path}: line {line} {problem}.")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from enumerate(file, 1)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None


def _is_empty(line: str) -> bool:
    return not line.strip().strip('";\t|, ')


def _holds_values(line: str) -> bool:
    return not (_is_empty(line) or _COMMENT.match(line))


def split_cells(line: str, separator: str) -> list[str]:
    if '"' in line:
        line = line.strip() if separator == " " else line
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    elif separator == " ":
        return line.split()
    else:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return "_" not in cell


def _numbers_in(line: str, separator: str) -> int:
    return sum(map(is_number, split_cells(line, separator)))


def _names_in(line: str, separator: str) -> list[str]:
    names = split_cells(line.lstrip("#/ "), separator)
    while names and not names[-1]:
        names.pop()
    return [name or f"column_{index}" for index, name in enumerate(names, 1)]


def read_layout(path: Path) -> Layout:
    """The first line with three numbers sets the separator. Names and titles may precede it."""
    filled = (each for each in numbered_lines(path) if not _is_empty(each[1]))
    titles: list[tuple[int, str]] = []
    for number, line in itertools.islice(filled, _MOST_TITLE_LINES):
        if not _COMMENT.match(line):
            for separator in _SEPARATORS:
                if _numbers_in(line, separator) >= 3:
                    return _layout_from(path, separator, titles, number, line)
        titles.append((number, line))
    example = f", but line {titles[-1][0]} is {titles[-1][1].strip()[:60]!r}" if titles else ""
    is_grouped = titles and _GROUPED.search(titles[-1][1])
    cure = " Save it without grouping thousands." if is_grouped else ""
    raise ValueError(
        f"{path}: is empty or has no points: expected three numbers a line{example}.{cure}"
    )


def _layout_from(
    path: Path, separator: str, titles: Sequence[tuple[int, str]], first_line: int, first: str
) -> Layout:
    width = len(_names_in(first, separator))
    names, header_line, declared = numbered(width), None, None
    for number, line in titles:
        if axes_among(_names_in(line, separator)) and not _numbers_in(line, separator):
            names, header_line = _names_in(line, separator), number
        elif line.lower().split()[0] == "ncols":
            raise ValueError(f"{path}: is an Esri grid, not a list of points.")
        elif path.suffix.lower() == ".pts" and line.strip().isdecimal():
            declared = int(line)
    layout = Layout(
        path, separator, names, axes_among(names) or [], header_line, first_line, declared
    )
    if repeated := [name for name in names if names.count(name) > 1]:
        layout.fail(header_line or first_line, f"names the column {repeated[0]} twice")
    # What looks like a point or a header must not be passed over as a title.
    for number, line in titles:
        cells = split_cells(line, separator)
        if number <= (header_line or 0) or _COMMENT.match(line):
            continue
        if len(cells) > 1 and (is_number(cells[0]) or _numbers_in(line, separator) > 1):
            layout.fail(number, f"has fewer than three numbers: {line.strip()[:60]!r}")
        if header_line is None and len(_names_in(line, separator)) == width:
            layout.fail(number, f"names columns, but not x, y and z: {line.strip()[:60]!r}")
    return layout


def holds_points(path: Path) -> bool:
    """Whether the file is meant as points, even if it cannot be read: it is a table of numbers."""
    if path.suffix.lower() in (".xyz", ".pts"):
        return True
    try:
        layout = read_layout(path)
        first = dict(zip(layout.names, layout.cells(*next(layout.rows())), strict=True))
        if all(is_number(first[axis]) for axis in layout.axes):
            return True
    except ValueError:
        pass
    with path.open("rb") as file:  # digits are the same bytes in any encoding, but for zeros
        start = file.read(1 << 16).replace(b"\0", b"").decode("ascii", "ignore")
    lines = [line for line in start.splitlines() if not _is_empty(line)]
    if lines and lines[0].lower().split()[0] == "ncols":
        return False
    rows = [re.findall(r'[^\s;|,"]+', line) for line in lines if _holds_values(line)]
    if not lines or any(axes_among(row[:4]) for row in rows[:1]):
        return True
    numeric = [row for row in rows if sum(map(is_number, row)) >= max(2, len(row) / 2)]
    return 2 * len(numeric) >= max(len(rows), 1)
