"""Results as text."""

from collections.abc import Sequence

import numpy as np

from .._toolkit import printable
from ..scans import FileResult, Scores
from ..scans._toolkit import assumption


def written(result: FileResult) -> str:
    counts = result.counts.items()
    rest = (("left as they were", result.kept), ("without a position", result.unplaced))
    parts = [f"{count:,} {name}" for name, count in (*counts, *(each for each in rest if each[1]))]
    unit = result.assumed_unit
    note = f". It states no unit, so the {unit} was assumed." if unit else ""
    return f"Wrote {result.output}: {', '.join(parts)}{note}"


def evaluation(scores: Scores) -> list[str]:
    """The lines of the scores, the confusion matrix, and the IoU of each file."""
    matrix = zip(scores.names, scores.confusion, strict=True)
    confusion = [[name, *(f"{count:,}" for count in row)] for name, row in matrix]
    files = [
        [path, *("-" if np.isnan(x) else f"{x:.3f}" for x in (*each.iou.values(), each.mean_iou))]
        for path, each in scores.by_file.items()
    ]
    tables = (
        [["true \\ predicted", *scores.names], *confusion],
        [["file", *scores.names, "mean IoU"], *files],
    )
    parts = [str(scores), *map(_table, tables)]
    if scores.assumed_unit:
        unstated = [path for path, each in scores.by_file.items() if each.assumed_unit]
        parts.append(assumption(unstated, scores.assumed_unit))
    return "\n\n".join(parts).splitlines()


def _table(rows: Sequence[Sequence[str]]) -> str:
    rows = [list(map(printable, row)) for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)
    return "\n".join(lines)
