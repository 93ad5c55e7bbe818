"""Bare float32 values with no header, as KITTI and nuScenes store a sweep."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ._columns import Columns, chunk_sizes, numbered, of_records
from ._faults import Fault, parsing

_KITTI = ("x", "y", "z", "intensity")
_WIDTHS = range(3, 17)
_SAMPLE = 20_000


def chunks(path: Path, names: Sequence[str] | None = None) -> Iterator[Columns]:
    """Without `names`, the file's own name must tell the two usual kinds apart."""
    is_nuscenes = path.name.lower().endswith(".pcd.bin")
    kind = "nuScenes sweep" if is_nuscenes else "KITTI scan"
    usual = (*_KITTI, "ring") if is_nuscenes else _KITTI
    record, size = np.dtype([(name, "<f4") for name in names or usual]), path.stat().st_size
    with path.open("rb") as file, parsing(path, f"a {kind}"):
        if size % record.itemsize:
            raise Fault(
                f"is truncated, or its points are not {', '.join(names or usual)} as float32: "
                f"{size} bytes are not a whole number of {record.itemsize}-byte points. State its "
                "columns with columns=[...]"
            )
        if names is None:
            width = _likely_width(np.fromfile(file, "<f4", _SAMPLE), len(usual), size // 4)
            if width != len(usual):
                raise Fault(
                    f"a {kind} has {len(usual)} values for each point, but these repeat their "
                    f"pattern every {width}, so it has other columns. State them, as in "
                    f"columns={numbered(width)}"
                )
        file.seek(0)
        for rows in chunk_sizes(size // record.itemsize):
            yield of_records(np.fromfile(file, record, rows))


def _likely_width(sample: np.ndarray, usual: int, total: int) -> int:
    """At the right width the columns differ from each other. At a wrong one each is a mixture."""
    ranks = [_ranks(sample), _ranks(np.abs(sample))]

    @functools.cache
    def contrast(width: int) -> float:
        """The share of the variance, of values and of their sizes, that lies between columns."""
        whole = (each[: len(each) // width * width] for each in ranks)
        return sum(_between_columns(each, width) / (each.var() or 1) for each in whole) / 2

    best = usual
    for width in _WIDTHS:
        by_chance = 10 * width / len(sample)
        if total % width == 0 and by_chance < 1:
            best = width if contrast(width) > 1.1 * contrast(best) + by_chance + 0.01 else best
    return best


def _ranks(values: np.ndarray) -> np.ndarray:
    """How many of the values are less than each."""
    order, ranks = np.argsort(values), np.empty(len(values))
    ordered = values[order]
    ranks[order] = np.searchsorted(ordered, ordered)
    return ranks


def _between_columns(values: np.ndarray, width: int) -> float:
    """The variance of the columns' means. NumPy is slow along the rows of a narrow table."""
    return float(np.var([values[at::width].mean() for at in range(width)]))
