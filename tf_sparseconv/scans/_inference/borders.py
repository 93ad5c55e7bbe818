"""Letting a scan see a margin of its neighbours, so that their classes meet without a seam.

Each scan's border is first written to a folder that all workers share. It has the points near the
scan's edge, and for an overview also samples from farther in.
"""

import contextlib
import dataclasses
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from math import ceil
from pathlib import Path

import numpy as np

from ..._toolkit import naming_full_disk
from .._reading import tiles
from .._reading.outline import Outline, grown, keys_at, keys_of, outline_of, rim
from .._reading.scratch import CELL, Cloud, Piece, store
from .engine import Engine, Margin, Stored

_NEAR = 16  # the voxels within which a scan sees all points: at most one cell
_RIM = 2  # the cells that hold those, because an edge may only graze the first
_STEP = 4  # voxels: that margin ends where an overview's cubes usually do
_ROWS = 250_000  # that are read at once
_SAMPLE = np.dtype([("position", np.float64, 3), ("count", np.float32)])
Bounds = np.ndarray | None  # the least and the greatest x and y, if a scan has points


def _point_type(engine: Engine) -> np.dtype:
    width = len(engine.needs.attributes)
    return np.dtype([("position", np.float64, 3), ("attributes", np.float32, (width,))])


def _far(engine: Engine) -> int:
    """The cells within which a scan sees anything."""
    view = engine.features.wide_view
    return max(_RIM, 1 + ceil(view.reach / engine.model.voxel_size / CELL) if view else 0)


def write(engine: Engine, cloud: Cloud, border: Path) -> Bounds:
    """`border` is the name of its files, without their endings."""
    if not len(cloud):
        return None
    outline = outline_of(cloud, _ROWS)

    def within(cells: int) -> np.ndarray:
        return cloud.runs[np.isin(keys_of(cloud.runs["cell"]), rim(outline.keys, cells))]

    with border.with_suffix(".points").open("wb") as file:
        for runs in tiles.parts(within(_RIM), _ROWS):
            file.write(
                cloud.read(runs)[["position", "attributes"]].astype(_point_type(engine)).data
            )
    with border.with_suffix(".samples").open("wb") as file:
        outer = dataclasses.replace(cloud, runs=within(_far(engine)))
        for samples in engine.overviewer.samples(outer, _ROWS) if engine.overviewer else ():
            file.write(np.rec.fromarrays(samples, _SAMPLE).data)
    np.savez(border.with_suffix(".npz"), **dataclasses.asdict(outline))
    return outline.bounds


def write_of(
    engine: Engine, opened: Callable[[], AbstractContextManager[Stored]], border: Path
) -> Bounds:
    """Says nothing of a bad scan, which has its own turn later. A full disk stops all work."""
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore")
        try:
            with naming_full_disk(border.parent):
                stored = stack.enter_context(opened())
        except Exception as error:
            if isinstance(error, OSError) and error.filename == str(border.parent):
                raise
            return None
        return write(engine, stored.cloud, border)


def neighbourhoods(
    engine: Engine, borders: Sequence[Path], bounds: Sequence[Bounds], groups: Sequence[object]
) -> list[tuple[Path, ...]]:
    """For each scan that has neighbours: its own border, and then theirs.

    Those of its own group come first, so that they count where several cover one place.
    """
    boxes = np.array([np.full((2, 2), np.nan) if each is None else each for each in bounds])
    reach, found = _far(engine) * CELL * engine.model.voxel_size, []
    for own, (low, high) in enumerate(boxes):
        is_near = ((boxes[:, 0] < high + reach) & (boxes[:, 1] > low - reach)).all(axis=1)
        near = sorted(
            (i != own, groups[i] != groups[own], i) for i in np.flatnonzero(is_near).tolist()
        )
        found.append(tuple(borders[i] for *_, i in near) if len(near) > 1 else ())
    return found


def margin(engine: Engine, cloud: Cloud, borders: Sequence[Path]) -> Margin | None:
    """Adds the neighbours' points to the cloud's scratch file. No place is seen twice."""
    if not borders:
        return None
    os.utime(borders[0].parent)  # or another machine would take it for abandoned after a day
    size, taken = engine.model.voxel_size, [_outline(borders[0])]
    near, far = (grown(taken[0].keys, cells) for cells in (1, _far(engine)))
    # Each has its border, the cells whose points it gives, and the scans that hide some of it.
    neighbours: list[tuple[Path, np.ndarray, list[Outline]]] = []
    for border in borders[1:]:
        outline = _outline(border)
        if not any(map(outline.is_same_place, taken)):
            cells = np.intersect1d(near, rim(outline.keys, _RIM))
            neighbours.append((border, cells, list(filter(outline.touches, taken))))
            taken.append(outline)

    low, high = (taken[0].bounds / size + [[-_NEAR], [_NEAR]]) // _STEP * _STEP * size

    def rows(suffix: str, dtype: np.dtype, are_near: bool) -> Iterator[np.ndarray]:
        for border, cells, hiding in neighbours:
            if are_near and not len(cells):
                continue
            with border.with_suffix(suffix).open("rb") as file:
                while len(part := np.fromfile(file, dtype, _ROWS)):
                    xy, keys = part["position"][:, :2], keys_at(part["position"], size)
                    is_near = np.isin(keys, cells) & ((xy >= low) & (xy < high)).all(axis=1)
                    is_seen = is_near if are_near else ~is_near & np.isin(keys, far)
                    for each in hiding:
                        is_seen &= ~each.covers(xy, keys)
                    yield part[is_seen]

    def piece(part: np.ndarray) -> Piece:
        attributes = dict(zip(engine.needs.attributes, part["attributes"].T, strict=True))
        return Piece(part["position"], attributes, None, np.ones(len(part), bool))

    pieces = map(piece, rows(".points", _point_type(engine), True))
    samples = ((part["position"], part["count"]) for part in rows(".samples", _SAMPLE, False))
    return Margin(store(cloud.file, pieces, size, (), engine.needs.attributes).runs, samples)


def _outline(border: Path) -> Outline:
    with np.load(border.with_suffix(".npz")) as arrays:
        return Outline(**arrays)


@contextlib.contextmanager
def of_all(
    engine: Engine,
    opened: Sequence[Callable[[], AbstractContextManager[Stored]]],
    names: Sequence[str],
) -> Iterator[list[tuple[Path, ...]]]:
    """The neighbourhoods of scans that this process scores, by way of the temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        borders = [Path(folder, str(number)) for number in range(len(opened))]
        is_alone = len(opened) == 1
        bounds = [
            None if is_alone else write_of(engine, *x) for x in zip(opened, borders, strict=True)
        ]
        yield neighbourhoods(engine, borders, bounds, [Path(name).parent for name in names])
