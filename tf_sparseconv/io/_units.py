"""The units of a file's positions."""

import dataclasses
import math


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
    """

    horizontal: Unit | None = None
    vertical: Unit | None = None
    geocentric: bool = False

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
