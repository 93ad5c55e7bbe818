"""Points kept in a scratch file and fetched by place, so that memory need not hold them."""

import dataclasses
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np

from .._classes import Classes, labels_of
from .._features.protocol import CONTEXT_WIDTH
from .summary import Summary

CELL = 32  # the side in voxels of the upright columns by which points are grouped

# The points of one cell that came in one piece, which lie together in the scratch file.
_RUN = np.dtype(
    [("cell", np.int32, 2), ("start", np.int64), ("count", np.uint32), ("labelled", np.uint32)]
)


@dataclasses.dataclass(frozen=True)
class Piece:
    """Successive rows of a scan.

    Attributes:
        positions: In the model's unit.
        attributes: Those of the wanted ones that the scan has.
        codes: The classes that the rows have now, if the scan has any.
        seen: Whether the network is to see a row: it has a position, and is not marked as noise.
    """

    positions: np.ndarray
    attributes: dict[str, np.ndarray]
    codes: np.ndarray | None
    seen: np.ndarray


def _point_type(attributes: int) -> np.dtype:
    return np.dtype(
        [
            ("position", np.float64, 3),
            ("attributes", np.float32, (attributes,)),
            ("context", np.float32, CONTEXT_WIDTH),
            ("row", np.uint32),  # in its piece
            ("confidence", np.float32),
            ("label", np.int16),
            ("predicted", np.int16),
        ]
    )


@dataclasses.dataclass(frozen=True)
class Cloud:
    """One scan's part of a scratch file, which holds only the points that the network is to see.

    Attributes:
        runs: Where each cell's points are.
        spans: For each piece, its first point in the scratch file, its number of points, and its
            number of rows.
        summary: Of the points. An attribute that the scan lacks is stored as 0.
        checksum: Of all that was stored.
    """

    file: IO[bytes]
    dtype: np.dtype
    runs: np.ndarray
    spans: list[tuple[int, int, int]]
    summary: Summary
    checksum: int

    def __len__(self) -> int:
        return int(self.runs["count"].sum())

    def read(self, runs: np.ndarray) -> np.ndarray:
        points = np.empty(runs["count"].sum(), self.dtype)
        for start, part in _parts(points, runs):
            self._fill(part, start)
        return points

    def write(self, runs: np.ndarray, points: np.ndarray) -> None:
        for start, part in _parts(points, runs):
            _write(self.file, part, start)

    def pieces(self) -> Iterator[tuple[np.ndarray, int]]:
        """Each piece's points, in no particular order, and its number of rows."""
        for start, count, rows in self.spans:
            points = np.empty(count, self.dtype)
            self._fill(points, start)
            yield points, rows

    def _fill(self, points: np.ndarray, start: int) -> None:
        left, offset = points.view(np.uint8), start * points.itemsize
        while len(left):  # one call moves at most 2 GB
            if not (done := os.preadv(self.file.fileno(), [left.data], offset)):
                raise OSError("The scratch file has been cut short.")
            left, offset = left[done:], offset + done


def _write(file: IO[bytes], points: np.ndarray, start: int) -> None:
    left, offset = points.view(np.uint8), start * points.itemsize
    while len(left):
        done = os.pwrite(file.fileno(), left.data, offset)
        left, offset = left[done:], offset + done


def _parts(points: np.ndarray, runs: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Runs that adjoin in the file make one part, because a sparse scan has many short ones."""
    starts, ends = runs["start"], runs["start"] + runs["count"]
    is_first, is_last = starts != np.append(-1, ends[:-1]), ends != np.append(starts[1:], -1)
    parts = np.split(points, np.cumsum(runs["count"])[is_last])
    return zip(starts[is_first].tolist(), parts, strict=False)


def store(
    file: IO[bytes],
    pieces: Iterable[Piece],
    voxel_size: float,
    classes: Classes,
    attributes: Sequence[str],
    scan: str = "points",
) -> Cloud:
    """Appends a scan's points to `file`, which may hold other clouds."""
    dtype, summary = _point_type(len(attributes)), Summary(len(classes))
    start = -(-os.fstat(file.fileno()).st_size // dtype.itemsize)
    runs, spans, checksum = [np.empty(0, _RUN)], [], 0
    for piece in pieces:
        rows, cells = _by_cell(piece, voxel_size, scan)
        points = np.zeros(len(rows), dtype)
        points["position"], points["row"] = piece.positions[rows], rows
        points["label"] = -1 if piece.codes is None else labels_of(piece.codes[rows], classes)
        present = {name: values[rows] for name, values in piece.attributes.items()}
        for index, name in enumerate(attributes):
            points["attributes"][:, index] = present.get(name, 0)
        summary.add(present, points["label"])
        _write(file, points, start)
        runs.append(_runs_of(points, cells, start))
        spans.append((start, len(points), len(piece.positions)))
        start, checksum = start + len(points), zlib.crc32(points.view(np.uint8).data, checksum)
    return Cloud(file, dtype, np.concatenate(runs), spans, summary, checksum)


def _by_cell(piece: Piece, voxel_size: float, scan: str) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(piece.seen)
    positions = piece.positions[rows]
    if (farthest := np.abs(positions).max(initial=0)) >= 2**31 * voxel_size:
        raise ValueError(
            f"{scan}: has a point at {farthest:g}, which voxels of {voxel_size:g} put outside "
            "int32. Remove it if it is wrong. Otherwise move the points toward the origin, or use "
            "larger voxels."
        )
    cells = np.floor(positions[:, :2] / voxel_size).astype(np.int32) // CELL
    order = np.lexsort(cells.T)
    return rows[order], cells[order]


def _runs_of(points: np.ndarray, cells: np.ndarray, start: int) -> np.ndarray:
    firsts = np.flatnonzero(np.diff(cells, axis=0, prepend=cells[:1] - 1).any(axis=1))
    runs = np.empty(len(firsts), _RUN)
    runs["cell"], runs["start"] = cells[firsts], start + firsts
    runs["count"] = np.diff(firsts, append=len(points))
    runs["labelled"] = np.add.reduceat(points["label"] >= 0, firsts, dtype=np.uint32)
    return runs
