"""The text that PLY and PCD share: lines of a header, and lines of numbers between spaces."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from ._faults import Fault

_LONGEST_LINE = 1 << 20
_SMALLEST_FLOAT32 = 2.0**-149
_FAR = 8192  # from here on, the steps of float32 are a millimetre or more


def header_line(file: BinaryIO) -> bytes:
    """Empty at the end of the file."""
    line = file.readline(_LONGEST_LINE)
    if line.count(b"\r") > 3 and line.isascii() and b"\n" not in line:
        raise Fault("ends its lines with CR alone. Save it with LF or CRLF")
    return line


def filled_lines(file: BinaryIO) -> Iterator[bytes]:
    return filter(bytes.strip, file)


def as_float32(values: np.ndarray) -> np.ndarray:
    """Exact even on TensorFlow's threads, where the processor flushes subnormal floats to zero.

    Those matter: a colour packed into a float is subnormal whenever its red is below 128.
    """
    with np.errstate(over="ignore"):
        single, tiny = values.astype(np.float32), np.abs(values) < 2**23 * _SMALLEST_FLOAT32
    steps = np.rint(np.abs(values[tiny]) / _SMALLEST_FLOAT32).astype(np.uint32)
    single.view(np.uint32)[tiny] = steps | np.signbit(values[tiny]).astype(np.uint32) << 31
    return single


def as_position(values: np.ndarray) -> np.ndarray:
    """Programs declare survey coordinates as float32, and then write more digits than that has."""
    return np.where(np.abs(values) < _FAR, as_float32(values), values)


def spelled(values: np.ndarray, is_new: bool) -> list[str]:
    """The shortest text for each value. A masked one is "", or "0" in a new column."""
    texts = np.ma.getdata(values).astype(str)
    return np.where(np.ma.getmaskarray(values), "0" if is_new else "", texts).tolist()


def with_cells(
    lines: list[bytes], places: Iterable[int], texts: list[str], is_new: bool
) -> list[bytes]:
    """Sets or inserts one cell in each line. An empty text leaves its line as it is."""
    changed = []
    for line, place, text in zip(lines, places, texts, strict=False):
        if text:
            cells = line.partition(b"#")[0].split()
            ending = line[len(line.partition(b"#")[0].rstrip()) :]
            cells[place : place + (not is_new)] = [text.encode()]
            line = b" ".join(cells) + ending
        changed.append(line)
    return changed
