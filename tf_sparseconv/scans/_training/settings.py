"""From the arguments of `train` and its scans to the network's settings."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from ...io._toolkit import Unit, candidates
from .._classes import as_classes, by_name
from .._features.by_network import FEATURES
from .._features.of_points import COLOURS, USUAL_ATTRIBUTES
from .._networks import POINT_PLANES, ScanPointClassifier
from .._reading import tiles, unit_conversion
from .._reading.scan import CLASS_FIELDS, Needs, Scan
from .._reading.scratch import Cloud
from .._reading.summary import Summary, spread

_DEFAULT_VOXEL = 0.5  # metres
_SHORT_NAMES = {"rgb": COLOURS[:3], "colour": COLOURS[:3], "color": COLOURS[:3], "none": ()}


def needs_and_voxel_size(
    scans: Sequence[Scan],
    start: ScanPointClassifier | None,
    classes: Any,
    voxel_size: Any,
    attributes: Any,
    class_field: str | None,
) -> tuple[Needs, float]:
    """What is to be read from the scans, and the voxel size."""
    unit: Unit | None = next((x.units.horizontal for x in scans if x.units.horizontal), None)
    if start:
        unit = unit_conversion.of_model(start) or unit
    if voxel_size is None:
        voxel_size = start.voxel_size if start else _DEFAULT_VOXEL / ((unit and unit.metres) or 1)
    if not (isinstance(voxel_size, Real) and 0 < float(voxel_size) < math.inf):
        raise ValueError(
            f"voxel_size: expected a positive number such as 0.5, but got {voxel_size!r}."
        )
    if attributes is not None:
        required = names = _attribute_names(attributes, class_field)
    else:
        names = [each["name"] for each in start.attributes] if start else list(USUAL_ATTRIBUTES)
        required = [name for name in names if name not in USUAL_ATTRIBUTES]
    named = as_classes(by_name(start.classes) if start and classes is None else classes)
    return Needs(names, required, unit, named), float(voxel_size)


def _attribute_names(given: Any, class_field: str | None) -> list[str]:
    """In our spelling, for those that we know."""
    words = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(word, str) and word for word in words):
        raise ValueError(f"attributes: expected names such as intensity, but got {given!r}.")
    names: list[str] = []
    for word in (name for each in words for name in _SHORT_NAMES.get(each.lower(), [each])):
        if candidates([word], [class_field] if class_field else CLASS_FIELDS):
            raise ValueError(f"attributes: {word} holds the classes that are to be learnt.")
        if candidates(["x", "y", "z", "density"], [word]):
            raise ValueError(f"attributes: the network always sees {word}. Leave it out.")
        if not candidates(names, [word], notes=False):
            names += candidates((*USUAL_ATTRIBUTES, *COLOURS), [word]) or [word]
    return names


def network_config(
    clouds: Sequence[Cloud], needs: Needs, voxel_size: float, start: ScanPointClassifier | None
) -> dict[str, Any]:
    """The network's arguments. An attribute that never varies can teach nothing."""
    summaries = [cloud.summary for cloud in clouds]
    spreads = {name: spread(summaries, name) for name in needs.attributes}
    if constant := [name for name in needs.required if not spreads[name][1]]:
        raise ValueError(f"attributes: {constant[0]} is the same for every training point.")
    used = [name for name in spreads if spreads[name][1] and all(name in x for x in summaries)]
    means = {name: _means(summaries, name) for name in used}
    means["density"] = [tiles.density(cloud, voxel_size) for cloud in clouds]
    # The starting weights expect an attribute on the scale on which they learnt it.
    known = {each["name"]: dict(each) for each in start.attributes} if start else {}
    names = FEATURES[type(start) if start else ScanPointClassifier].names_for(used)
    return {
        **(_shape_of(start) if start else {"planes": list(POINT_PLANES)}),
        "voxel_size": voxel_size,
        "features": [{"name": name} for name in names],
        "classes": needs.classes,
        "attributes": [
            known.get(name, {"name": name, "mean": mean, "deviation": deviation})
            for name, (mean, deviation) in spreads.items()
        ],
        "ranges": {name: [min(values), max(values)] for name, values in means.items() if values},
        "unit": needs.unit and needs.unit.name,
        "unit_length": needs.unit and needs.unit.metres,
    }


def _means(summaries: Sequence[Summary], name: str) -> list[float]:
    """A scan that has only zeros stands for one that lacks the attribute."""
    spreads = [spread([each], name) for each in summaries]
    return [mean for mean, deviation in spreads if mean or deviation]


def _shape_of(model: ScanPointClassifier) -> dict[str, Any]:
    config = model.get_config()
    return {key: config[key] for key in ("planes", "overview_planes", "cube_size") if key in config}
