"""The units that a LAS file states, as GeoTIFF keys or as WKT."""

import dataclasses
import functools
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from .._extras import require
from ._faults import parsing
from ._las_layout import KIND, Layout, read_layout
from ._units import Unit, Units, length_unit

_PROJECTION = b"LASF_Projection"
_WKT, _KEYS, _KEY_DOUBLES = 2112, 34735, 34736  # its records
# GeoTIFF's keys, and the values of the first.
_MODEL, _PROJECTED_MODEL, _GEOGRAPHIC_MODEL, _GEOCENTRIC_MODEL = 1024, 1, 2, 3
_GEODETIC_SYSTEM, _PROJECTED_SYSTEM, _VERTICAL_SYSTEM = 2048, 3072, 4096
_LINEAR_UNIT, _LINEAR_UNIT_SIZE, _VERTICAL_UNIT = 3076, 3077, 4099
_PROJECTION_KEYS = range(3072, 4096)
_WKT_LENGTH = re.compile(r'UNIT\[\s*"([^"]*)"\s*,\s*(\d*\.?\d+)')
_BROKEN = "its coordinate system is damaged or cut short, so its unit is unknown"
_BROKEN_WITH_HEIGHTS = f"{_BROKEN}, and so is that of its heights"


def units(path: Path) -> Units:
    """Where a file has both forms, its header says which one counts. The other fills the gaps."""
    with path.open("rb") as file, parsing(path, KIND):
        layout = read_layout(file)
        wkt, keys, doubles = (
            layout.content(file, (_PROJECTION, number)) for number in (_WKT, _KEYS, _KEY_DOUBLES)
        )
    try:
        return _combined(layout, _of_wkt(wkt), _of_keys(_key_values(keys, doubles)))
    except ImportError as error:  # the points can be read all the same
        return Units(fault=str(error).rstrip("."))


def stretch(units: Units, x: float, y: float) -> float:
    """How many times as long as on the ground a length is on the map, in its worst direction."""
    if not (units.projection and units.horizontal and units.horizontal.metres):
        return 1.0
    pyproj = _pyproj()
    try:
        system = pyproj.CRS(units.projection)
        to_own_unit = units.horizontal.metres / system.axis_info[0].unit_conversion_factor
        projection = pyproj.Proj(system)
        longitude, latitude = projection(x * to_own_unit, y * to_own_unit, inverse=True)
        factors = projection.get_factors(longitude, latitude)
    except pyproj.exceptions.ProjError:
        return 1.0
    worst = max(factors.tissot_semimajor, factors.tissot_semiminor, key=lambda each: abs(each - 1))
    if not 0 < worst < math.inf:
        return 1.0
    # Points far outside a system's region are local ones, which only carry its name.
    area = system.area_of_use or ((code := system.to_epsg()) and pyproj.CRS(code).area_of_use)
    west, south, east, north = area.bounds if area else (-180, -90, 180, 90)
    width = (east - west) % 360 or 360
    return worst if south <= latitude <= north and (longitude - west) % 360 <= width else 1.0


def _combined(layout: Layout, wkt: Units, keys: Units) -> Units:
    first, second = (wkt, keys) if layout.prefers_wkt else (keys, wkt)
    across = first if first.horizontal or first.geocentric else second
    up = first if first.vertical else second
    # The keys can stand in for broken WKT only if they say all that it set out to say.
    is_whole = keys.horizontal and (keys.vertical or wkt.fault != _BROKEN_WITH_HEIGHTS)
    fault = None if is_whole else wkt.fault
    return dataclasses.replace(across, vertical=up.vertical, is_depth=up.is_depth, fault=fault)


def _pyproj() -> Any:
    return require("pyproj", "Reading a coordinate system")


@functools.lru_cache(64)  # a survey's tiles share one, and PROJ is slow
def _of_system(definition: str) -> Units | None:
    pyproj = _pyproj()
    try:
        system = pyproj.CRS(definition)
    except pyproj.exceptions.CRSError:
        return None
    horizontal = vertical = None
    for axis in system.axis_info:
        unit = length_unit(axis.unit_name, axis.unit_conversion_factor)
        if axis.direction in ("up", "down"):
            vertical = unit
        else:
            horizontal = Unit(axis.unit_name.lower(), None) if system.is_geographic else unit
    is_depth = any(axis.direction == "down" for axis in system.axis_info)
    flat = system.sub_crs_list[0] if system.is_compound else system
    projection = flat.to_wkt() if flat.is_projected else None
    return Units(horizontal, vertical, system.is_geocentric, is_depth, projection)


def _of_wkt(content: bytes) -> Units:
    text = content.partition(b"\0")[0].decode(errors="replace").strip()
    if not text:
        return Units()
    if (stated := _of_system(text)) is None:
        fault = _BROKEN_WITH_HEIGHTS if re.match(r"COMP|.*VERT", text) else _BROKEN
        return Units(fault=fault if "[" in text else None)  # some write '' for no system
    # Some programs put the vertical system inside the projected one, where PROJ overlooks it.
    inner = re.split(r"VERT_?CS\[", text)[1:]
    if inner and not stated.vertical and (match := _WKT_LENGTH.search(inner[0])):
        return dataclasses.replace(stated, vertical=length_unit(match[1], float(match[2])))
    return stated


def _key_values(directory: bytes, doubles: bytes) -> dict[int, float]:
    rows = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:].tolist()
    numbers = np.frombuffer(doubles, "<f8", len(doubles) // 8).tolist()
    values = {key: value for key, place, _, value in rows if key and place == 0}
    for key, place, _, index in rows:
        if place == _KEY_DOUBLES and index < len(numbers):
            values[key] = numbers[index]
    return values


def _of_keys(keys: dict[int, float]) -> Units:
    """A key for a unit overrides the unit of the system that another key names."""

    def system(key: int) -> Units:
        return (_of_system(f"EPSG:{keys[key]}") if keys.get(key) else None) or Units()

    def unit(key: int) -> Unit | None:
        if not keys.get(key):
            return None
        known = _pyproj().get_units_map("EPSG", "linear").values()
        found = (each for each in known if each.code == str(keys[key]))
        return next((length_unit(each.name, each.conv_factor) for each in found), None)

    model, named = keys.get(_MODEL), system(_PROJECTED_SYSTEM)
    if not named.horizontal:
        base = system(_GEODETIC_SYSTEM)  # a projection's degrees are not those of the points
        is_projected = model == _PROJECTED_MODEL or (
            model != _GEOGRAPHIC_MODEL and any(key in keys for key in _PROJECTION_KEYS)
        )
        named = Units() if base.is_angular and is_projected else base
    up = system(_VERTICAL_SYSTEM)
    vertical = unit(_VERTICAL_UNIT) or up.vertical or named.vertical
    if named.is_angular or (model == _GEOGRAPHIC_MODEL and not named.horizontal):
        return Units(named.horizontal or Unit("degree", None), vertical)
    own_unit = length_unit("unknown", keys.get(_LINEAR_UNIT_SIZE, 0))
    horizontal = unit(_LINEAR_UNIT) or own_unit or named.horizontal
    geocentric = named.geocentric or model == _GEOCENTRIC_MODEL
    return Units(horizontal, vertical, geocentric, up.is_depth, named.projection)
