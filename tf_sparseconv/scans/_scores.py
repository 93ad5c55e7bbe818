"""How well predicted classes agree with a scan's own."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._toolkit import printable
from . import _plot


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts by true and by predicted label. Points with the label -1 are left out."""
    pairs = (truth.astype(np.int64) * classes + predicted)[truth >= 0]
    return np.bincount(pairs, minlength=classes * classes).reshape(classes, classes)


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """What `Classifier.evaluate` gives. Printing it gives a table.

    Attributes:
        names: The classes' names, in the order of `confusion`.
        confusion: Numbers of points, with a row for each true class and a column for each
            predicted one.
        by_file: The scores of each file alone, by its path.
        unscored: How many points were left out, because the model lacks their code, or because
            they are withheld or have no position.
        assumed_unit: The unit that was assumed for the scans that state none, if there are any.
        noise: The names of the classes that `mean_iou` leaves out. Few surveys mark all noise.
    """

    names: tuple[str, ...]
    confusion: np.ndarray
    by_file: dict[str, "Scores"] = dataclasses.field(default_factory=dict, repr=False)
    unscored: int = 0
    assumed_unit: str | None = None
    noise: tuple[str, ...] = ()

    @property
    def iou(self) -> dict[str, float]:
        """Each class's intersection over union; NaN if no point has it or is given it."""
        both = np.diag(self.confusion)
        either = self.confusion.sum(axis=0) + self.confusion.sum(axis=1) - both
        return dict(zip(self.names, map(_ratio, both, either), strict=True))

    @property
    def mean_iou(self) -> float:
        """The mean of the values in `iou` that are not NaN, without those of `noise`."""
        known = [x for name, x in self.iou.items() if not (np.isnan(x) or name in self.noise)]
        return _ratio(sum(known), len(known))

    @property
    def accuracy(self) -> float:
        """The share of the scored points that got their own class."""
        return _ratio(np.trace(self.confusion), self.confusion.sum())

    def as_dict(self) -> dict[str, Any]:
        """All scores as plain values for `json.dump`, with None in place of NaN."""
        by_file = {path: scores.as_dict() for path, scores in self.by_file.items()}
        return {
            "classes": list(self.names),
            "iou": {name: _or_none(value) for name, value in self.iou.items()},
            "mean_iou": _or_none(self.mean_iou),
            "accuracy": _or_none(self.accuracy),
            "confusion": self.confusion.tolist(),
            "unscored": self.unscored,
            "assumed_unit": self.assumed_unit,
            **({"by_file": by_file} if by_file else {}),
        }

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the confusion matrix in a `.png`, `.pdf` or `.svg` file."""
        _plot.check_plot(Path(path))
        title = f"mean IoU {self.mean_iou:.3f}, accuracy {self.accuracy:.3f}"
        _plot.draw_confusion(Path(path), self.confusion, self.iou, title)

    def __str__(self) -> str:
        names = list(map(printable, self.names))
        width = max(len("accuracy"), *map(len, names))
        lines = [f"{'class':<{width}}    IoU     points"]
        for name, value, count in zip(names, self.iou.values(), self.confusion.sum(1), strict=True):
            lines.append(f"{name:<{width}}  {_shown(value)}  {count:>9,}")
        lines.append(f"{'mean IoU':<{width}}  {_shown(self.mean_iou)}")
        lines.append(f"{'accuracy':<{width}}  {_shown(self.accuracy)}")
        if self.unscored:
            lines.append(
                f"{self.unscored:,} of {self.unscored + self.confusion.sum():,} points are not "
                "scored: the model lacks their code, or they are withheld or have no position."
            )
        return "\n".join(lines)


def of_files(by_file: Mapping[str, Scores]) -> Scores:
    parts = list(by_file.values())
    return Scores(
        parts[0].names,
        np.sum([each.confusion for each in parts], axis=0),
        dict(by_file),
        sum(each.unscored for each in parts),
        next((each.assumed_unit for each in parts if each.assumed_unit), None),
        parts[0].noise,
    )


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan


def _or_none(value: float) -> float | None:
    return None if np.isnan(value) else value


def _shown(value: float) -> str:
    return "    -" if np.isnan(value) else f"{value:.3f}"
