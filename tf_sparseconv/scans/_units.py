"""Bringing a scan's positions into a model's unit."""

from typing import Any

import numpy as np

from ..io._units import Unit, Units
from ._warnings import warn

METRE = Unit("metre", 1.0)
_NAMED = {"metre": METRE, "meter": METRE, "foot": Unit("foot", 0.3048)}
_REPROJECT = (
    "Reproject it to a system in metres, such as its UTM zone: "
    "pdal translate IN OUT reprojection --filters.reprojection.out_srs=EPSG:CODE"
)


def of_model(model: Any) -> Unit | None:
    if length := getattr(model, "unit_length", None):
        return Unit(model.unit, length)
    return _NAMED.get(model.unit)


def as_units(given: Any) -> Units:
    """From what users give: one unit's name, or those of the horizontal and the vertical one."""
    names = given if isinstance(given, tuple | list) else [given]
    if len(names) not in (1, 2) or not all(isinstance(x, str) and x in _NAMED for x in names):
        raise ValueError(f'unit: expected "metre", "foot" or a pair of them, but got {given!r}.')
    return Units(_NAMED[names[0]], _NAMED[names[-1]])


def refuse_unprojected(scan: str, units: Units) -> None:
    if units.is_angular:
        raise ValueError(f"{scan}: its x and y are in degrees, not lengths. {_REPROJECT}")
    if units.geocentric:
        raise ValueError(f"{scan}: is geocentric, so its z does not point up. {_REPROJECT}")


def refuse_apparent_degrees(scan: str, positions: np.ndarray) -> None:
    """For scans that state no unit. In degrees, a landscape is far taller than it is wide."""
    if len(positions) >= 100 and (np.abs(positions[:, :2]) <= 360).all():
        *across, up = np.ptp(positions, axis=0)
        if min(across) > 0 and max(across) < min(0.5, up / 200):
            raise ValueError(f"{scan}: its x and y seem to be in degrees. {_REPROJECT}")


def factors(scan: str, units: Units, wanted: Unit | None) -> np.ndarray:
    """For x, y and z. A scan that states no unit is taken to be in the wanted one."""
    target = wanted or METRE

    def factor(unit: Unit | None) -> float:
        if unit is None or unit.name == target.name or not (unit.metres and target.metres):
            return 1.0
        return unit.metres / target.metres

    across, up = factor(units.horizontal), factor(units.vertical or units.horizontal)
    if wanted is None and units.horizontal and across != 1:
        warn(
            f"{scan}: its unit is the {units.horizontal.name}, and the model's is not recorded. "
            "It is converted to metres."
        )
    return np.array([across, across, up])
