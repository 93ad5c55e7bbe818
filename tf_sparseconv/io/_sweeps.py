"""Bare float32 values with no header, as KITTI and nuScenes store a sweep."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ._columns import Columns, chunk_sizes, numbered, of_records
from ._faults import Fault, parsing

_KITTI = ("x", "y", "z", "intensity")
_WIDTHS = range(3, 17)
_SAMPLE = 8_000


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
    ranks = np.stack([_ranks(sample), _ranks(np.abs(sample))])
    ranks /= np.maximum(ranks.std(axis=1, keepdims=True), 1e-9)

    @functools.cache
    def contrast(width: int) -> float:
        """The share of the variance, of values and of their sizes, that lies between columns."""
        rows = len(sample) // width
        # NumPy is slow along the rows of a narrow table.
        sums = [ranks[:, at : rows * width : width].sum(axis=1) for at in range(width)]
        return float(np.var(sums, axis=0).mean()) / rows**2

    best = usual
    for width in _WIDTHS:
        by_chance = 10 * width / len(sample)
        if total % width == 0 and by_chance < 1:
            best = width if contrast(width) > 1.1 * contrast(best) + by_chance + 0.01 else best
    return best


def _ranks(values: np.ndarray) -> np.ndarray:
    """How many of the values are less than each."""
    order, ranks = np.argsort(values), np.empty(len(values))
    ordered = np.fmin(values[order], np.inf)  # so that NaNs tie
    is_new = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    ranks[order] = np.maximum.accumulate(np.arange(len(values)) * is_new)
    return ranks
