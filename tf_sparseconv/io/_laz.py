"""The compressed points of a LAZ file, decoded in a process of their own."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .._extras import require
from ._columns import chunk_sizes
from ._faults import Fault
from ._las_layout import LASZIP, Layout
from ._laz_decoder import BAD_INPUT, MORE_POINTS

UNCOUNTED = (
    "holds more than the {:,} points that its header counts, as if its writer had been stopped. "
    "Write it again, or correct the count with lasinfo -repair_counters"
)

_DECODER = Path(__file__).with_name("_laz_decoder.py")


def decoded(path: Path, layout: Layout) -> Iterator[bytearray]:
    """The point records of each chunk. The decoder works ahead while the caller uses one."""
    lazrs, vlr = require("lazrs", "LAZ"), layout.vlr(LASZIP)
    if vlr is None:
        raise Fault("is damaged: its points are compressed, but no record says how")
    if (size := _record_size(vlr.content)) != layout["point_size"]:
        raise Fault(f"is damaged: its points have both {layout['point_size']} and {size} bytes")
    library_folder = Path(lazrs.__file__ or "").parents[1]
    arguments = library_folder, vlr.content.hex(), layout["points_start"], layout.count
    # Not multiprocessing, which imports the caller's program again, and fails in a daemon.
    command = [sys.executable, "-S", str(_DECODER), *map(str, arguments)]
    with (
        path.open("rb") as source,
        tempfile.TemporaryFile() as log,
        contextlib.ExitStack() as stack,
    ):
        decoder = subprocess.Popen(
            command, stdin=source, stdout=subprocess.PIPE, stderr=log, start_new_session=True
        )
        stack.enter_context(decoder)
        stack.callback(decoder.kill)
        for rows in chunk_sizes(layout.count):
            records = bytearray(rows * size)
            if decoder.stdout.readinto(records) < len(records):  # type: ignore[union-attr]
                raise _failure(decoder.wait(), log, source, layout)
            yield records


def _record_size(description: bytes) -> int:
    """The sum over the items that end the description, each a type, a size and a version."""
    starts = range(34, 34 + 6 * int.from_bytes(description[32:34], "little"), 6)
    return sum(int.from_bytes(description[at + 2 : at + 4], "little") for at in starts)


def table_start(file: IO[bytes], layout: Layout) -> int:
    """Of the table of chunks, which follows them. It is -1 if the writer could not seek."""
    return int.from_bytes(os.pread(file.fileno(), 8, layout["points_start"]), "little", signed=True)


def _failure(status: int, log: IO[bytes], file: IO[bytes], layout: Layout) -> Fault:
    size = os.fstat(file.fileno()).st_size
    if status == MORE_POINTS:
        return Fault(UNCOUNTED.format(layout.count))
    if size < (needed := max(table_start(file, layout), layout["points_start"]) + 8):
        return Fault(f"is truncated: its points need {needed} bytes, but it has {size}")
    if status in (-signal.SIGKILL, -signal.SIGTERM):
        return Fault("could not be read: its decoder was killed, perhaps for lack of memory")
    log.seek(0)
    lines = log.read().decode(errors="replace").strip().splitlines()
    reason = lines[-1] if lines and status > 0 else "the decoder crashed"
    if status > 0 and status != BAD_INPUT:
        return Fault(f"could not be read: its decoder did not start ({reason})")
    return Fault(f"is damaged: its points cannot be decompressed ({reason})")
