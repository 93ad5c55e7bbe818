"""Warnings about scans that are unlike a model's training data."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._features.of_points import COLOURS, USUAL_ATTRIBUTES
from .._features.shrinking import DENSITY_COLUMN
from .._reading.scratch import Cloud
from .._reading.summary import spread
from .._warnings import warn

_FEWEST_POINTS = 1000  # for statistics that mean anything
_DENSITY_FACTOR, _FACTOR, _DEVIATIONS = 10, 4, 3  # how far out a scan may lie
_ALONE = 1.1  # points to a column: however sparse a scan is, its density is measured as at least 1


def warn_if_unlike(
    scan: str, cloud: Cloud, density: float, model: Any, ranges: Mapping[str, Sequence[float]]
) -> None:
    for name, (low, high) in ranges.items():
        if name != "density" and name not in cloud.summary:
            warn(f"{scan}: has no {name}, unlike the training data. It is classified without.")
        elif len(cloud) >= _FEWEST_POINTS and (
            doubt := _doubt(cloud, density, model, name, low, high)
        ):
            warn(f"{scan}: its {name} is unlike the training data's: {doubt}")


def _doubt(
    cloud: Cloud, density: float, model: Any, name: str, low: float, high: float
) -> str | None:
    trained = f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
    if name == "density":
        alone = min(low, _ALONE / (DENSITY_COLUMN * model.voxel_size) ** 2)
        if max(low / _DENSITY_FACTOR, alone) <= density <= high * _DENSITY_FACTOR:
            return None
        return (
            f"{density:.3g} points to the square {model.unit or 'unit'}, against {trained}. "
            "Check its unit, or fine-tune the model with a voxel size that suits it."
        )
    mean, deviation = spread([cloud.summary], name)
    if not deviation:
        return f"it is {mean:g} everywhere. Check the result."
    if name in (*USUAL_ATTRIBUTES, *COLOURS):
        if not low * high > 0 or min(abs(low), abs(high)) / _FACTOR <= abs(mean) <= _FACTOR * max(
            abs(low), abs(high)
        ):
            return None
        return (
            f"its mean is {mean:.4g}, against {trained}, as from another sensor. Check the result."
        )
    (usual,) = (each["deviation"] for each in model.attributes if each["name"] == name)
    if not low - _DEVIATIONS * usual <= mean <= high + _DEVIATIONS * usual:
        return f"its mean is {mean:.4g}, against {trained}. Convert it to the same scale."
    if not usual / _FACTOR**2 <= deviation <= usual * _FACTOR:
        return f"it varies by {deviation:.4g}, against {usual:.4g}. Convert it to the same scale."
    return None
