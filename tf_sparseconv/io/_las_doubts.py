"""Signs that a LAS file is damaged. It has no checksum, so wrong bytes become wrong points."""

import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ._columns import Columns
from ._faults import Fault, warn
from ._las_layout import Layout
from ._laz import table_start

_BLOCK = 1 << 22
_ZEROS = 2048  # even identical points compress to shorter runs


class Doubts:
    """A sound file can show any one of the signs, so that alone is only a warning."""

    def __init__(self, path: Path, file: BinaryIO, layout: Layout, header: Any) -> None:
        self._path, self._layout, self._header = path, layout, header
        self._zeroed = _zeroed_place(file, layout)
        self._has_bounds = bool(np.any(header.mins) or np.any(header.maxs))
        self._strays = 0

    def look_at(self, columns: Columns) -> None:
        if not self._has_bounds:
            return
        header, outside = self._header, np.zeros(len(columns["x"]), bool)
        bounds = zip("xyz", header.mins, header.maxs, header.scales, strict=True)
        for axis, low, high, step in bounds:
            margin = abs(high - low) / 100 + 2 * abs(step)  # writers round the bounds in many ways
            outside |= (columns[axis] < low - margin) | (columns[axis] > high + margin)
        self._strays += int(outside.sum())
        if self._strays and self._zeroed is not None and self._layout.is_compressed:
            raise Fault(
                f"is damaged: it has a run of zeros at byte {self._zeroed}, and points outside the "
                "bounds in its header. Copy or download it again"
            )

    def finish(self) -> None:
        layout = self._layout
        if self._zeroed is not None:
            warn(
                self._path,
                f"its points have a run of zeros at byte {self._zeroed}, so it is probably "
                "damaged, and some values are wrong. Copy or download it again.",
            )
        elif self._strays:
            warn(
                self._path,
                f"{self._strays:,} of its {layout.count:,} points lie outside the bounds in its "
                "header. Either the file is damaged, or its header is out of date.",
            )
        if len(layout.evlrs) < layout["evlr_count"]:
            warn(
                self._path,
                f"has only {len(layout.evlrs)} of the {layout['evlr_count']} extended records that "
                "should follow its points, so it may be truncated.",
            )


def _zeroed_place(file: BinaryIO, layout: Layout) -> int | None:
    """Where the points have a run of zeros, such as a failed download or disk leaves."""
    first, size = layout["points_start"], layout["point_size"]
    end = table_start(file, layout) if layout.is_compressed else first + layout.count * size
    # A compressed chunk starts with a raw point and the size of each layer, which may all be 0.
    zeros = bytes(_ZEROS + 5 * size)
    for start in range(first, min(end, os.fstat(file.fileno()).st_size), _BLOCK):
        block = os.pread(file.fileno(), min(_BLOCK + len(zeros), end - start), start)
        if (found := block.find(zeros)) >= 0:
            return start + found
    return None
