"""Statistics of a scan's attributes and classes, gathered piece by piece."""

from collections.abc import Mapping, Sequence

import numpy as np


class Summary:
    def __init__(self, classes: int) -> None:
        self.class_counts = np.zeros(classes, np.int64)
        self._moments: dict[str, list[tuple[float, float, float]]] = {}

    def add(self, attributes: Mapping[str, np.ndarray], labels: np.ndarray) -> None:
        self.class_counts += np.bincount(labels[labels >= 0], minlength=len(self.class_counts))
        for name, values in attributes.items() if len(labels) else ():
            wide = values.astype(np.float64)
            self._moments.setdefault(name, []).append((len(wide), wide.mean(), wide.var()))

    def __contains__(self, name: str) -> bool:
        return name in self._moments


def spread(summaries: Sequence[Summary], name: str) -> tuple[float, float]:
    """An attribute's mean and standard deviation over the scans that have it, or zeros."""
    parts = [part for each in summaries for part in each._moments.get(name, ())]
    if not parts:
        return 0.0, 0.0
    counts, means, variances = np.transpose(parts)
    mean = np.average(means, weights=counts)
    deviation = np.sqrt(np.average(variances + (means - mean) ** 2, weights=counts))
    return float(mean), float(deviation if deviation > 1e-9 * abs(mean) else 0)
