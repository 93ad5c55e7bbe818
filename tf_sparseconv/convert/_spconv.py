"""The orders in which spconv's versions hold the axes of a filter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

# That of 2.2 and later; that of version 1; and that of 2.0 and of 2.1 on a CPU.
LAYOUTS = ("out,kernel,in", "kernel,in,out", "kernel,out,in")


class Filter(NamedTuple):
    sizes: tuple[int, ...]
    channels: Any
    filters: Any
    is_matrix: bool = False  # of size 1 and stride 1, which every version reads alike

    def shape(self, layout: str) -> tuple[Any, ...]:
        parts = {"kernel": self.sizes, "in": (self.channels,), "out": (self.filters,)}
        return tuple(size for name in layout.split(",") for size in parts[name])


def axes_of(layout: str, rank: int) -> np.ndarray:
    """Where the kernel's axes, the input channels and the output channels lie."""
    return np.argsort(Filter(tuple(range(rank)), rank, rank + 1).shape(layout))


def layout_of(found: Sequence[tuple[Filter, tuple[int, ...]]]) -> str:
    """One version wrote all of a file's filters, which are given with the shapes that they have."""
    fits = {x: sum(each.shape(x) == shape for each, shape in found) for x in LAYOUTS}
    best = [layout for layout in LAYOUTS if fits[layout] == max(fits.values())]
    matters = not all(each.is_matrix for each, _ in found)
    if matters and len(best) > 1 and fits[best[0]] == len(found):
        raise ValueError(
            f"layout: is needed, because every filter's shape fits each of {best}. spconv 2.2 and "
            "later write {!r}, spconv 1 writes {!r}, and 2.0 writes {!r}.".format(*LAYOUTS)
        )
    return best[0]
