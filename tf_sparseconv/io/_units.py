"""The units of a file's positions."""

import dataclasses
import math
import re


@dataclasses.dataclass(frozen=True)
class Unit:
    """`metres` is its length, or None if it is an angle."""

    name: str
    metres: float | None


@dataclasses.dataclass(frozen=True)
class Units:
    """What a file states. A unit that it does not state is None.

    Attributes:
        horizontal: Of x and y.
        vertical: Of z.
        geocentric: Whether the axes start at the Earth's centre, so that z does not point up.
        is_depth: Whether z grows downward.
        projection: The definition of the map that x and y lie on, for PROJ.
        fault: Why the units that the file means to state cannot be known.
    """

    horizontal: Unit | None = None
    vertical: Unit | None = None
    geocentric: bool = False
    is_depth: bool = False
    projection: str | None = dataclasses.field(default=None, repr=False)
    fault: str | None = None

    @property
    def is_angular(self) -> bool:
        return self.horizontal is not None and self.horizontal.metres is None


def length_unit(name: str, metres: float) -> Unit | None:
    """Programs spell a unit in many ways, so its length decides its name."""
    name = name.lower().replace("meter", "metre")
    if not 0 < metres < math.inf or (metres == 1 and name in ("unknown", "unnamed", "")):
        return None
    if math.isclose(metres, 0.3048, rel_tol=1e-4):  # surveyors' feet differ by parts in a million
        return Unit("foot", metres)
    return Unit("metre" if metres == 1 else name, metres)


METRE = Unit("metre", 1.0)
_SPELLINGS = {
    "m|met(re|er)s?": METRE,
    "cm|centimet(re|er)s?": Unit("centimetre", 0.01),
    "mm|millimet(re|er)s?": Unit("millimetre", 0.001),
    "km|kilomet(re|er)s?": Unit("kilometre", 1000.0),
    "(i|intl|international)?(ft|foot|feet)": Unit("foot", 0.3048),
    "(us|s|ussurvey|survey)(ft|foot|feet)|(ft|foot|feet)us": Unit("foot", 1200 / 3937),
}


def named_unit(text: str) -> Unit | None:
    """From a name or a symbol, as people type them."""
    word = re.sub(r"[\s._-]", "", text.lower())
    return next((unit for each, unit in _SPELLINGS.items() if re.fullmatch(each, word)), None)
