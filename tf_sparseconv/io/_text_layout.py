"""How a text file is laid out: its separator, its names, and which of its lines are points."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from ._column_names import axes_among, has_axes, repeated, units_of_axes
from ._columns import numbered
from ._units import Units

_SEPARATORS = (";", "\t", "|", ",", " ")  # a comma may be a decimal mark, and spaces may be padding
_COMMENT = re.compile(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))")  # but not a spreadsheet's #DIV/0!
_GROUPED = re.compile(r"\d[,.'\xa0\u202f ]\d{3}[,.]\d")
_COUNT = re.compile(r"\s*(\d{1,18})[\s,;]*")  # of the points that follow, in a .pts file
_MOST_TITLE_LINES = 100
_LONGEST_LINE = 1 << 17  # the most that the module `csv` takes for a cell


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
        """Each point's line, with its number. In a .pts file, each scan follows its own count."""
        declared, count = self.declared_rows, 0
        for number, line in itertools.islice(numbered_lines(self.path), self.first_line - 1, None):
            # Looking for a decimal point is far quicker than a match that fails.
            if declared is not None and "." not in line and (next_scan := _COUNT.fullmatch(line)):
                self._check_count(count, declared)
                declared, count = int(next_scan[1]), 0
            elif line[0].isdigit() or _holds_values(line):
                count += 1
                yield number, line
            else:
                self.refuse_hidden_point(number, line)
        self._check_count(count, declared)

    def _check_count(self, count: int, declared: int | None) -> None:
        if declared is not None and count != declared:
            cause = "is truncated" if count < declared else "has a wrong count"
            raise ValueError(f"{self.path}: {cause}: a scan has {count} of {declared} points.")

    def refuse_hidden_point(self, number: int, line: str) -> None:
        """A comment is no point, unless its # could be part of a first value that is no axis."""
        cells = split_cells(line, self.separator)
        if len(cells) >= len(self.names) and not any(cells[len(self.names) :]):
            values = dict(zip(self.names, cells, strict=False))
            if all(is_number(values[axis]) for axis in self.axes):
                self.fail(
                    number,
                    f"could be a comment, or a point whose {self.names[0]} is {cells[0][:60]!r}. "
                    "Delete the line, or put that value in quotes",
                )

    def cells(self, number: int, line: str) -> list[str]:
        width = len(self.names)
        self.refuse_open_quote(number, line)
        cells = split_cells(line, self.separator)
        if len(cells) < width or any(cells[width:]):
            self.fail(number, f"has {len(cells)} values, but there are {width} columns")
        return cells[:width]

    def refuse_open_quote(self, number: int, line: str) -> None:
        if line.count('"') % 2 and re.search(rf'(^|[{self.separator}]) *"[^"]*$', line):
            self.fail(number, "has a line break inside quotes. Keep each row on one line")

    def fail(self, line: int, problem: str) -> NoReturn:
        raise ValueError(f"{self.path}: line {line} {problem}.")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE:
                    raise ValueError(
                        f"{path}: line {number} has {_LONGEST_LINE:,} characters or more, which is "
                        "too long for a point."
                    )
                yield number, line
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
    last, cure = titles[-1][1] if titles else "", ""
    if _COMMENT.match(last):
        cure = " That is a comment, unless its first value is put in quotes."
    elif _GROUPED.search(last):
        cure = " Save it without grouping thousands."
    raise ValueError(
        f"{path}: is empty or has no points: expected three numbers a line{example}.{cure}"
    )


def _layout_from(
    path: Path, separator: str, titles: Sequence[tuple[int, str]], first_line: int, first: str
) -> Layout:
    width = len(_names_in(first, separator))
    names, header_line, declared = numbered(width), None, None
    for number, line in titles:
        if has_axes(_names_in(line, separator)) and not _numbers_in(line, separator):
            names, header_line = _names_in(line, separator), number
        elif line.lower().split()[0] == "ncols":
            raise ValueError(f"{path}: is an Esri grid, not a list of points.")
        elif path.suffix.lower() == ".pts" and (count := _COUNT.fullmatch(line)):
            declared = int(count[1])
    layout = Layout(
        path, separator, names, axes_among(path, names), header_line, first_line, declared
    )
    if twice := repeated(names):
        layout.fail(header_line or first_line, f"names the column {twice} twice")
    widths = range(width, len(split_cells(first, separator)) + 1)  # its last cells may be empty
    # What looks like a point or a header must not be passed over as a title.
    for number, line in titles:
        cells = split_cells(line, separator)
        if number == header_line:
            layout.refuse_open_quote(number, line)
        if number <= (header_line or 0) or (declared is not None and _COUNT.fullmatch(line)):
            continue
        if _COMMENT.match(line):
            layout.refuse_hidden_point(number, line)
            continue
        if len(cells) > 1 and (is_number(cells[0]) or _numbers_in(line, separator) > 1):
            layout.fail(number, f"has fewer than three numbers: {line.strip()[:60]!r}")
        if header_line is None and len(_names_in(line, separator)) in widths:
            layout.fail(number, f"names columns, but not x, y and z: {line.strip()[:60]!r}")
    return layout


def units(path: Path) -> Units:
    return units_of_axes(path, read_layout(path).names)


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
    if not lines or any(has_axes(row[:4]) for row in rows[:1]):
        return True
    numeric = [row for row in rows if sum(map(is_number, row)) >= max(2, len(row) / 2)]
    return 2 * len(numeric) >= max(len(rows), 1)
