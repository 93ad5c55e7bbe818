"""Scans, in files or in memory, read piece by piece."""

import dataclasses
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._toolkit import require
from ...io import Points
from ...io._toolkit import (
    Columns,
    Unit,
    Units,
    axes_among,
    candidates,
    check_copyable,
    chunk_slices,
    find,
    read_chunks,
    split,
    stated_units,
    units_of_axes,
)
from .._classes import NOISE, Classes, all_codes
from . import unit_conversion
from .scratch import Piece

CLASS_FIELDS = ("classification", "class", "label")
_OTHER_NAMES = {"nir": ("infrared",)}  # PDAL's


@dataclasses.dataclass(frozen=True)
class Needs:
    """What a model wants of a scan. `required` are those of `attributes` that it must have."""

    attributes: Sequence[str]
    required: Sequence[str]
    unit: Unit | None
    classes: Classes


class Scan:
    """A path, or points in memory in any of the forms that `Classifier.predict` takes.

    Args:
        source: The path or the points.
        class_field: The user's name for the column of classes.
        name: For messages about points in memory.
        unit: What the user says the units are.
        is_copied: Whether the column of classes is to be written, in a copy.

    Attributes:
        name: For messages.
        fields: The scan's own names for its columns but the axes, once a piece has been read.
    """

    def __init__(
        self,
        source: Any,
        class_field: str | None = None,
        name: str = "points",
        unit: Units | None = None,
        is_copied: bool = False,
    ) -> None:
        self._class_field, self._is_copied = class_field, is_copied
        self.fields: list[str] = []
        if is_path(source):
            self._source: Path | Columns = Path(source)
            self.name, stated = str(source), _units_of_file(Path(source))
        else:
            self._source = _columns_in_memory(source, name)
            self.name, stated = name, _units_in_memory(source) or units_of_axes(name, self._source)
        self.units = unit_conversion.settled(self.name, stated, unit)

    def class_field(self) -> str | None:
        """The column that the classes are in, or are to be written to, if the scan has it."""
        if self._class_field:  # `class (manual)` must not be overwritten when `class` is asked for
            return find(self.name, self.fields, [self._class_field], notes=not self._is_copied)
        return find(self.name, self.fields, CLASS_FIELDS)

    def pieces(
        self, needs: Needs, classified: bool = False, unseen: Collection[int] | None = None
    ) -> Iterator[Piece]:
        """All rows, finite or not. With `classified`, the scan must have classes.

        `unseen` are the codes that the network is not to see: by default, noise that has no class.
        """
        factors, placed = unit_conversion.factors(self.name, self.units, needs.unit), 0
        unseen = sorted(set(NOISE) - set(all_codes(needs.classes)) if unseen is None else unseen)
        for columns in self._chunks():
            positions, others = split(columns, Path(self.name))
            self.fields = list(others)
            if self._is_copied:
                self._check_class_field(columns, needs)
            seen = np.isfinite(positions).all(axis=1)
            if not placed and seen.any():
                unit_conversion.refuse_false_lengths(self.name, self.units, positions[seen])
            placed += int(seen.sum())
            if field := find(self.name, others, ["withheld"]):
                seen &= self._numbers(others, field) == 0
            if field := self._usual(others, CLASS_FIELDS[:1]):  # only that name implies LAS's codes
                seen &= ~np.isin(self._numbers(others, field), unseen)
            attributes = self._attributes(columns, needs, seen)
            yield Piece(positions * factors, attributes, self._codes(columns, classified), seen)
        if not placed and isinstance(self._source, Path):
            raise ValueError(f"{self.name}: is empty: it has no points.")

    def _usual(self, columns: Columns, wanted: Sequence[str]) -> str | None:
        """A column of numbers. Of several that fit, only the one that the user chose counts."""
        found = [name for name in candidates(columns, wanted) if columns[name].dtype.kind in "bfiu"]
        chosen = [each for each in found if len(found) == 1 or each == self.class_field()]
        return chosen[0] if chosen else None

    def _check_class_field(self, columns: Columns, needs: Needs) -> None:
        """Refuses to write the classes over values of another kind, or in place of them."""
        old, cure = self.class_field(), "Choose another with class_field or --class-field."
        field = old or self._class_field or CLASS_FIELDS[0]
        axes, axes_of_copy = (axes_among(self.name, x) for x in (columns, [*columns, field]))
        if candidates(axes, [field], notes=False) or axes != axes_of_copy:
            raise ValueError(f"{self.name}: {field} names an axis of its positions. {cure}")
        if old and old in [self._attribute_field(name) for name in needs.attributes]:
            raise ValueError(f"{self.name}: {field} is a column that the model reads. {cure}")
        values = self._numbers(columns, old) if old else np.zeros(0)
        if len(odd := values[(values > 255) | (values > np.floor(values))]):
            raise ValueError(
                f"{self.name}: its {field} holds {odd[0]:g}, which is not a class's code. {cure}"
            )

    def _attribute_field(self, name: str) -> str | None:
        return find(self.name, self.fields, [name, *_OTHER_NAMES.get(name, ())])

    def _chunks(self) -> Iterator[Columns]:
        if isinstance(self._source, Path):
            yield from read_chunks(self._source)
            return
        for rows in chunk_slices(len(next(iter(self._source.values())))):
            yield {name: values[rows] for name, values in self._source.items()}

    def _attributes(self, columns: Columns, needs: Needs, seen: np.ndarray) -> Columns:
        found = {}
        for name in needs.attributes:
            if field := self._attribute_field(name):
                found[name] = self._numbers(columns, field)
                if not (np.abs(found[name][seen], dtype=float) < 1e38).all():
                    raise ValueError(f"{self.name}: a point has no finite value for {field}.")
            elif name in needs.required:
                raise ValueError(
                    f"{self.name}: has no {name}, which the model needs. It has "
                    f"{', '.join(columns)}. Name that column, or train on files like this one."
                )
        return found

    def _codes(self, columns: Columns, classified: bool) -> np.ndarray | None:
        if field := self.class_field():
            return self._numbers(columns, field)
        if classified:
            wanted = self._class_field or " or ".join(CLASS_FIELDS)
            raise ValueError(
                f"{self.name}: has no column named {wanted}. "
                f"Choose one with class_field or --class-field. It has {', '.join(columns)}."
            )
        # A new column takes the classes that are kept from the usual one.
        field = self._usual(columns, CLASS_FIELDS)
        return self._numbers(columns, field) if field else None

    def _numbers(self, columns: Columns, name: str) -> np.ndarray:
        values = columns[name]
        if values.ndim != 1 or values.dtype.kind not in "bfiu":
            raise ValueError(f"{self.name}: expected {name} to hold one number for each point.")
        return values


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _units_of_file(path: Path) -> Units:
    path.open("rb").close()  # also says why a folder could not be listed
    check_copyable(path)
    return stated_units(path)


def _columns_in_memory(points: Any, name: str) -> Columns:
    columns: Mapping[str, Any]
    if isinstance(points, Points):
        columns = {**_plain(np.asarray(points.positions), name), **points.attributes}
    elif hasattr(points, "point_format"):  # laspy's data, or a chunk of it
        others = [each for each in points.point_format.dimension_names if each not in tuple("XYZ")]
        columns = {each: points[each] for each in ("x", "y", "z", *others)}
    elif isinstance(points, np.ndarray) and points.dtype.names:
        columns = {each: points[each] for each in points.dtype.names}
    elif isinstance(points, np.ndarray):
        columns = _plain(points, name)
    elif (
        isinstance(points, list)
        and points
        and all(isinstance(x, np.ndarray) and x.dtype.names for x in points)
    ):
        return _columns_in_memory(np.concatenate(points), name)  # a PDAL pipeline's `arrays`
    elif hasattr(points, "keys") and len(points.keys()):
        columns = {str(each): points[each] for each in points}
    else:
        raise TypeError(
            f"{name}: expected a path, sc.io.Points, laspy's data, an array with named fields, a "
            f"dict of columns or an [N, 3] array, but got {type(points).__qualname__}."
        )
    arrays = {each: np.asarray(values) for each, values in columns.items()}
    lengths = {each: values.shape[:1] for each, values in arrays.items()}
    if len(set(lengths.values())) > 1 or () in lengths.values():
        raise ValueError(
            f"{name}: expected a row for each point in all columns, but got {lengths}."
        )
    return arrays


def _plain(positions: np.ndarray, name: str) -> Columns:
    if positions.shape[1:] != (3,):
        raise ValueError(f"{name}: expected positions of shape [N, 3], but got {positions.shape}.")
    return dict(zip("xyz", positions.T, strict=True))


def _units_in_memory(points: Any) -> Units | None:
    if not (hasattr(points, "point_format") and hasattr(points, "header")):
        units = getattr(points, "units", None)
        return units if isinstance(units, Units) else None
    # By way of a file without points, so that the units are read exactly as a file's are.
    with tempfile.TemporaryDirectory() as folder:
        path, header = Path(folder, "header.las"), points.header
        laspy = require("laspy", "LAS and LAZ")
        bare = laspy.LasHeader(version="1.4", point_format=0)
        bare.global_encoding = header.global_encoding
        records = (*header.vlrs, *(header.evlrs or ()))
        bare.vlrs = [each for each in records if each.user_id == "LASF_Projection"]
        laspy.open(path, "w", header=bare, encoding_errors="ignore").close()
        return stated_units(path)
