"""From the codes in a file to the labels that a network learns."""

from collections.abc import Callable, Mapping

import numpy as np

from .._arguments import INT32_MAX, integer, one_of

_SEMANTIC_KITTI = {  # codes from 252 are those of moving things
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (13, 16, 20, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other-ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic-sign": (81,),
}
SEMANTIC_KITTI_CLASSES = tuple(_SEMANTIC_KITTI)
"""The names of the labels that `label_map="semantickitti"` gives, in their order."""

Relabelling = Callable[[np.ndarray], np.ndarray]


def relabelling(label_map: Mapping[int, int] | str) -> Relabelling:
    if isinstance(label_map, str):
        one_of(label_map, ["semantickitti"], "label_map")
        groups = enumerate(_SEMANTIC_KITTI.values())
        label_map = {code: label for label, codes in groups for code in codes}
    if not isinstance(label_map, Mapping) or not label_map:
        raise TypeError(f"label_map: expected a dict from codes to labels, but got {label_map!r}.")
    pairs = [[integer(x, "label_map", -INT32_MAX - 1) for x in pair] for pair in label_map.items()]
    codes, labels = np.array(sorted(pairs), np.int32).T

    def searched(values: np.ndarray) -> np.ndarray:
        at = np.searchsorted(codes[:-1], values)
        return np.where(codes[at] == values, labels[at], np.int32(-1))

    def relabelled(values: np.ndarray) -> np.ndarray:
        if len(values) and values.min() >= 0 and (most := values.max()) < len(values):
            return searched(np.arange(most + 1)).take(values)  # several times as fast
        return searched(values)

    return relabelled
