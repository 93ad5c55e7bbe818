"""Named classes of LAS codes."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

Classes = Sequence[dict[str, Any]]  # as models store them: each has a "name" and "codes"

NOISE = LOW_NOISE, HIGH_NOISE = 7, 18  # LAS's codes


def as_codes(codes: Any, name: str) -> list[int]:
    listed = list(codes) if isinstance(codes, Iterable) else [codes]
    if not all(isinstance(code, Integral) and 0 <= int(code) <= 255 for code in listed):
        raise ValueError(f"{name}: expected codes from 0 to 255, but got {codes!r}.")
    return [int(code) for code in listed]


def kept_codes(learnt: Iterable[int], keep: Any, reclassify: Any) -> list[int]:
    """A model cannot judge a class that it never learnt. 0 and 1 mean that a point has none yet."""
    kept, freed = set(as_codes(keep, "keep")), set(as_codes(reclassify, "reclassify"))
    if both := kept & freed:
        raise ValueError(f"keep and reclassify: both name the code {min(both)}. Choose one.")
    return sorted(kept | (set(range(2, 256)) - set(learnt) - freed))


def as_classes(named: Any) -> Classes:
    """From what users give: each class's codes by its name."""
    if not isinstance(named, Mapping) or len(named) < 2:
        raise ValueError(
            'classes: expected at least two, such as {"other": [1], "ground": [2]}, '
            f"but got {named!r}."
        )
    classes: list[dict[str, Any]] = []
    for name, given in named.items():
        if not (isinstance(name, str) and name and (codes := as_codes(given, "classes"))):
            raise ValueError(f"classes: expected a name and codes, but got {name!r}: {given!r}.")
        classes.append({"name": name, "codes": codes})
    codes = all_codes(classes)
    if repeated := [code for code in codes if codes.count(code) > 1]:
        raise ValueError(f"classes: the code {repeated[0]} is given twice.")
    return classes


def by_name(classes: Classes) -> dict[str, list[int]]:
    return {each["name"]: list(each["codes"]) for each in classes}


def all_codes(classes: Classes) -> list[int]:
    return [code for each in classes for code in each["codes"]]


def first_codes(classes: Classes) -> np.ndarray:
    return np.array([each["codes"][0] for each in classes])


def labels_of(codes: np.ndarray, classes: Classes) -> np.ndarray:
    """Each point's class, or -1."""
    labels = np.full(len(codes), -1, np.int16)
    for label, each in enumerate(classes):
        labels[np.isin(codes, each["codes"])] = label
    return labels
