"""Finding a column, and the unit of an axis, by what people and programs call it."""

import re
from collections import Counter
from collections.abc import Iterable

from ._units import Units, named_unit

_AXES = (("x", "easting"), ("y", "northing"), ("z", "elevation", "height", "altitude"))
_NOTE = re.compile(r"[(\[]([^()\[\]]*)[)\]]$")

# How well a name fits "z": as `z`, `Z`, `Z (m)` and `z (std)` do.
_EXACT, _RESPELLED, _WITH_UNIT, _WITH_NOTE, _NOT_AT_ALL = range(5)


def _plain(name: str) -> str:
    """CloudCompare writes the prefix."""
    return re.sub(r"^scalar_|[\W_]", "", name.lower()) or name


def _fit(name: str, wanted: str) -> int:
    if _plain(name) == _plain(wanted):
        return _EXACT if name == wanted else _RESPELLED
    if (note := _NOTE.search(name)) and _plain(name[: note.start()]) == _plain(wanted):
        return _WITH_UNIT if named_unit(note[1]) else _WITH_NOTE
    return _NOT_AT_ALL


def candidates(names: Iterable[str], wanted: Iterable[str], notes: bool = True) -> list[str]:
    """The names that best fit the first possible of `wanted`. Several are equally good.

    Case, spacing and punctuation may differ. With `notes`, a name may also end in brackets.
    """
    names, found = list(names), []
    worst = _WITH_NOTE if notes else _RESPELLED
    for each in wanted:
        fits = {name: fit for name in names if (fit := _fit(name, each)) <= worst}
        best = min(fits.values(), default=_WITH_NOTE)
        found += [name for name, fit in fits.items() if fit == best]
        if best < _WITH_NOTE:  # a note may mean another quantity, so later names are its rivals
            break
    return found


def find(
    owner: object, names: Iterable[str], wanted: Iterable[str], notes: bool = True
) -> str | None:
    """The only one of the `candidates`, if there is any. `owner` is what an error blames."""
    wanted = list(wanted)
    if len(found := candidates(names, wanted, notes)) > 1:
        raise ValueError(
            f"{owner}: either of its columns {found[0]!r} and {found[1]!r} could be "
            f"{wanted[0]!r}. Give the right one exactly that name."
        )
    return found[0] if found else None


def repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def has_axes(names: Iterable[str]) -> bool:
    names = list(names)
    return all(candidates(names, spellings) for spellings in _AXES)


def axes_among(owner: object, names: Iterable[str]) -> list[str]:
    """The names of x, y and z, or of those that there are."""
    names = list(names)
    return [name for spellings in _AXES if (name := find(owner, names, spellings))]


def units_of_axes(owner: object, names: Iterable[str]) -> Units:
    """What names such as `Easting (ft)` state."""
    if len(axes := axes_among(owner, names)) < 3:
        return Units()
    x, y, z = (named_unit(note[1]) if (note := _NOTE.search(axis)) else None for axis in axes)
    if x and y and x != y:
        return Units(fault=f"its x and y are in different units, as {axes[0]!r} and {axes[1]!r}")
    return Units(x or y, z)
