"""What `cli` may use of `scans`, besides its public names. None of it is promised to users."""

from ._classes import labels_of
from ._inference.dask_workers import connect
from ._paths import check_output, is_one_to_one
from ._plot import check_plot, draw_points
from ._reading.tiles import DEFAULT_POINTS
from ._reading.unit_conversion import assumption
from ._training.train import DEFAULT_STEPS

__all__ = [
    "DEFAULT_POINTS",
    "DEFAULT_STEPS",
    "assumption",
    "check_output",
    "check_plot",
    "connect",
    "draw_points",
    "is_one_to_one",
    "labels_of",
]
