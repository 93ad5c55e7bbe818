"""Signs that a LAS file is damaged. It has no checksum, so wrong bytes become wrong points."""

import os
from typing import Any, BinaryIO

import numpy as np

from ._columns import Columns
from ._faults import Fault
from ._las_layout import Layout
from ._laz import UNCOUNTED, table_start

_BLOCK = 1 << 22
_FEWEST_ZEROS, _FEWEST_COMPRESSED_ZEROS = 128, 2048  # identical points compress to shorter runs
_EMPTY_LAZ = 128  # more bytes than the table of chunks of a file without points can take
_MOST_GROWTH = 10


def check_bytes(file: BinaryIO, layout: Layout) -> None:
    first, size = layout["points_start"], layout["point_size"]
    room = layout.points_end(os.fstat(file.fileno()).st_size)
    if layout.is_compressed:  # its decoder looks for uncounted points, if it has any to decode
        end, has_more = table_start(file, layout), not layout.count and room - first > _EMPTY_LAZ
    else:
        end = first + layout.count * size
        has_more = room - end >= size and any(os.pread(file.fileno(), size, end))  # not padding
    if has_more:
        raise Fault(UNCOUNTED.format(layout.count))
    # A compressed chunk starts with a raw point and the size of each layer, which may all be 0.
    zeros = bytes(5 * size + (_FEWEST_COMPRESSED_ZEROS if layout.is_compressed else _FEWEST_ZEROS))
    for start in range(first, min(end, room), _BLOCK):
        block = os.pread(file.fileno(), min(_BLOCK + len(zeros), end - start), start)
        if (found := block.find(zeros)) >= 0:
            raise Fault(
                f"is damaged: its points have a run of zeros at byte {start + found}, such as a "
                "failed download or disk leaves. Copy or download it again"
            )


class Extent:
    """Many programs move points and leave the header's bounds. Wrong bytes scatter them widely."""

    def __init__(self, header: Any) -> None:
        self._stated = max(
            abs(high - low) for low, high in zip(header.mins, header.maxs, strict=True)
        )
        self._ends = np.array([[np.inf] * 3, [-np.inf] * 3])

    def add(self, columns: Columns) -> None:
        low, high = self._ends
        np.minimum(low, [columns[axis].min(initial=np.inf) for axis in "xyz"], out=low)
        np.maximum(high, [columns[axis].max(initial=-np.inf) for axis in "xyz"], out=high)
        if 0 < _MOST_GROWTH * self._stated < (found := np.max(high - low)):
            raise Fault(
                f"is damaged: its points spread over {found:.6g} units, but its header says "
                f"{self._stated:.6g}. Copy it again, or if the points are right, renew the header "
                "with laspy.read(IN).write(OUT)"
            )
