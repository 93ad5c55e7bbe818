"""Bringing a scan's positions into a model's unit."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._toolkit import printable
from ...io._toolkit import METRE, Unit, Units, named_unit, stretch
from .._warnings import warn

_MOST_STRETCH = 1.1  # training scales its crops by more than this
_REPROJECT = (
    "Reproject it to a system in metres, such as its UTM zone: "
    "pdal translate IN OUT reprojection --filters.reprojection.out_srs=EPSG:CODE"
)


def of_model(model: Any) -> Unit | None:
    if model.unit_length:
        return Unit(model.unit, model.unit_length)
    return named_unit(model.unit or "")


def as_units(given: Any) -> Units | None:
    """From what users give: one unit's name, or those of the horizontal and the vertical one."""
    if given is None:
        return None
    names = given if isinstance(given, tuple | list) else str(given).split(",")
    units = [named_unit(str(name)) for name in names]
    if len(units) not in (1, 2) or None in units:
        raise ValueError(
            "unit: expected metre, foot, centimetre or millimetre, or a pair for across and up "
            f"such as metre,foot, but got {given!r}."
        )
    return Units(units[0], units[-1])


def settled(scan: str, stated: Units, given: Units | None) -> Units:
    """The user's word counts for more than the file's, which may be wrong."""
    if given:
        agrees = np.allclose(_metres(stated, given), _metres(given, given), rtol=1e-4)
        if not agrees:
            warn(f"{scan}: states another unit than the one that was given, which is used.")
        projection = stated.projection if agrees else None
        return dataclasses.replace(given, is_depth=stated.is_depth, projection=projection)
    if stated.fault:
        raise ValueError(f"{scan}: {stated.fault}. State its unit with `unit` or --unit.")
    if stated.is_angular:
        raise ValueError(f"{scan}: its x and y are in degrees, not lengths. {_REPROJECT}")
    if stated.geocentric:
        raise ValueError(f"{scan}: is geocentric, so its z does not point up. {_REPROJECT}")
    return stated


def refuse_false_lengths(scan: str, units: Units, positions: np.ndarray) -> None:
    """From some of a scan's points. In degrees, a landscape is far taller than it is wide."""
    if units.projection:
        factor = stretch(units, *np.median(positions[:, :2], axis=0))
        if not 1 / _MOST_STRETCH <= factor <= _MOST_STRETCH:
            raise ValueError(
                f"{scan}: its map projection makes lengths there {factor:.2f} times as long as "
                f"they are on the ground. {_REPROJECT}"
            )
    if not units.horizontal and len(positions) >= 100 and (np.abs(positions[:, :2]) <= 360).all():
        *across, up = np.ptp(positions, axis=0)
        if min(across) > 0 and max(across) < min(0.5, up / 200):
            raise ValueError(f"{scan}: its x and y seem to be in degrees. {_REPROJECT}")


def assumed(units: Units, wanted: Unit | None) -> str | None:
    """The name of the unit that a scan is taken to be in, if it states none."""
    if units.horizontal:
        return None
    return wanted.name if wanted else "unit of the training files"


def assumption(scans: Sequence[str], unit: str) -> str:
    others = f" and {len(scans) - 1:,} more" * (len(scans) > 1)
    return f"The {unit} was assumed for {printable(scans[0])}{others}, where no unit is stated."


def factors(scan: str, units: Units, wanted: Unit | None) -> np.ndarray:
    """For x, y and z. A scan that states no unit is taken to be in the wanted one."""
    target = Units(wanted or METRE)
    ratios = _metres(units, target) / _metres(target, target)
    # Surveyors' feet differ by parts in a million, which is not worth moving a point for.
    across, up = (1.0 if math.isclose(each, 1, rel_tol=1e-4) else each for each in ratios)
    if wanted is None and units.horizontal and across != 1:
        warn(
            f"{scan}: is converted from the {units.horizontal.name} to the metre, which was "
            "assumed for the training files. If they were in another unit, train with --unit."
        )
    return np.array([across, across, -up if units.is_depth else up])


def _metres(units: Units, otherwise: Units) -> np.ndarray:
    """The lengths of the units across and up. That of an angle is NaN."""
    across = units.horizontal or otherwise.horizontal or METRE
    up = units.vertical or units.horizontal or otherwise.vertical or across
    return np.array([across.metres, up.metres], float)
