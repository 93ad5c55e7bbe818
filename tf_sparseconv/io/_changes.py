"""The columns that a copy replaces or adds."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ._columns import Columns, row_type


class Changes:
    """Hands out new values in whatever runs of rows a format asks for.

    Attributes:
        types: The dtype of each column's values.
    """

    def __init__(self, path: Path, parts: Iterable[Mapping[str, np.ndarray]]) -> None:
        self._path, self._parts = path, iter(parts)
        self._left = dict(next(self._parts, {}))
        if not self._left:
            raise ValueError("changes: expected at least one column.")
        self.types = {name: values.dtype for name, values in self._left.items()}

    def take(self, count: int) -> Columns:
        """The next `count` rows, as masked arrays."""
        parts = [self._left]
        while sum(map(self._rows, parts)) < count:
            if (part := next(self._parts, None)) is None:
                raise ValueError(f"{self._path}: has more points than there are new values.")
            parts.append(dict(part))
        whole = parts[0]
        if len(parts) > 1:
            whole = {name: np.ma.concatenate([each[name] for each in parts]) for name in self.types}
        self._left = {name: values[count:] for name, values in whole.items()}
        return {name: np.ma.asarray(values[:count]) for name, values in whole.items()}

    def finish(self) -> None:
        if any(map(self._rows, itertools.chain([self._left], self._parts))):
            raise ValueError(f"{self._path}: has fewer points than there are new values.")

    def _rows(self, part: Mapping[str, np.ndarray]) -> int:
        shapes = {name: values.shape for name, values in part.items()}
        rows = len(next(iter(part.values()), ()))
        if shapes != dict.fromkeys(self.types, (rows,)):
            raise ValueError(f"changes: expected as many rows of {list(self.types)}, got {shapes}.")
        return rows


def check_range(
    path: Path, name: str, values: np.ndarray, least: float, most: float, cure: str = ""
) -> None:
    given = np.ma.compressed(values)
    for value in (given.min().item(), given.max().item()) if len(given) else ():
        if not least <= value <= most:
            limit = f"down to {least}" if value < least else f"up to {most}"
            raise ValueError(
                f"{path}: its {name} holds codes {limit}, but {value} is to be written.{cure}"
            )


def check_fit(path: Path, name: str, values: np.ndarray, column: np.dtype) -> None:
    """Refuses values that a column of this type would change by more than a float's rounding."""
    if column.kind not in "fiu":  # also for a column with several values for each point
        raise ValueError(f"{path}: expected {name} to hold one number for each point.")
    if column.kind == "f":
        return
    if values.dtype.kind == "f" and np.any(np.ma.compressed(values) % 1 != 0):
        raise ValueError(
            f"{path}: its {name} holds whole numbers, but fractions are to be written."
        )
    check_range(path, name, values, np.iinfo(column).min, np.iinfo(column).max)


def merged(path: Path, name: str, old: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values` in the type of `old`, which fills the masked rows."""
    check_fit(path, name, values, row_type(old))
    return np.where(np.ma.getmaskarray(values), old, np.ma.filled(values, 0).astype(old.dtype))


def widened(records: np.ndarray, record: np.dtype) -> np.ndarray:
    """A copy of the records' bytes, with zeros after each to make it a `record`."""
    wide, width = np.zeros((len(records), record.itemsize), np.uint8), records.dtype.itemsize
    wide[:, :width] = np.ascontiguousarray(records).view(np.uint8).reshape(-1, width)
    return wide.reshape(-1).view(record)


def check_word(path: Path, name: str) -> None:
    """For the formats whose headers separate names by spaces."""
    if name.split() != [name] or not name[0].isalnum():
        raise ValueError(
            f"{path}: cannot get a column named {name!r}. Choose a name that starts with a letter "
            "and has no spaces."
        )
