"""Pictures of classified points, and of scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._toolkit import printable, replacing, require
from ._classes import Classes
from ._paths import check_output

MOST_POINTS = 400_000
_USUAL_COLORS = {1: "#8e6bbf", 2: "#c9b18c", 3: "#9ccb6b", 4: "#64a84f", 5: "#2f7d3b", 6: "#cf4b3f"}
_USUAL_COLORS |= {7: "#222222", 18: "#35b6d9"}


def check_plot(path: Path, inputs: Sequence[Path] = (), overwrite: bool = True) -> None:
    """Finds, before any work is done, what would stop a picture from being drawn."""
    check_output(path, [".png", ".pdf", ".svg"], inputs, overwrite)
    require("matplotlib.figure", "A plot")


def _figure(width: float, height: float) -> Any:
    return require("matplotlib.figure", "A plot").Figure((width, height), layout="constrained")


def _save(figure: Any, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)


def draw_points(
    path: Path, positions: np.ndarray, panels: Mapping[str, np.ndarray], classes: Classes
) -> None:
    """One view from above for each titled array of labels."""
    figure = _figure(6.5 * len(panels), 7)
    shown = np.argsort(positions[:, 2])  # high points on top
    x, y = (positions[shown, :2] - positions[:, :2].min(axis=0)).T
    colors = [_USUAL_COLORS.get(c["codes"][0], f"C{i}") for i, c in enumerate(classes)]
    rgba = require("matplotlib.colors", "A plot").to_rgba_array(colors)  # far faster than names
    size = np.clip(2.5e5 / len(shown), 0.5, 30)
    for axes, (title, labels) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        axes.scatter(x, y, s=size, c=rgba[labels[shown]], linewidths=0)
        axes.set_aspect("equal")
        axes.set_title(printable(title), parse_math=False)
    marks = [axes.scatter([], [], c=color) for color in colors]
    names = [printable(each["name"]) for each in classes]
    legend = figure.legend(marks, names, loc="outside lower center", ncols=min(len(names), 6))
    for text in legend.get_texts():
        text.set_parse_math(False)
    _save(figure, path)


def draw_confusion(path: Path, counts: np.ndarray, iou: Mapping[str, float], title: str) -> None:
    """Each cell is shaded by its share of its true class's points."""
    side = 2.5 + 0.95 * len(counts)
    figure = _figure(side + 0.8, side)
    axes, shares = figure.subplots(), counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        share = shares[row, column]
        color = "white" if share > 0.5 else "black"
        axes.text(column, row, f"{share:.1%}\n{count:,}", ha="center", va="center", color=color)
    iou = {printable(name): value for name, value in iou.items()}
    rows = [name if np.isnan(value) else f"{name}\nIoU {value:.3f}" for name, value in iou.items()]
    axes.set_xticks(range(len(counts)), list(iou), parse_math=False)
    axes.set_yticks(range(len(counts)), rows, parse_math=False)
    axes.set(xlabel="predicted class", ylabel="true class", title=title)
    _save(figure, path)
