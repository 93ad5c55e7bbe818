"""Which data trains the model, which chooses its settings, and which is only reported.

The paths are patterns within the folder of data. A generated scene belongs to the set that its
first seed names.
"""

from collections.abc import Sequence
from pathlib import Path

# Each inner tuple is one site, whose tiles adjoin.
TRAINING = (
    ("aerial/tile_7705*.laz", "aerial/tile_77060_627760.laz"),
    ("sites/village_2818_*.laz", "sites/village_2819_32247.laz"),
    ("sites/st_barth.laz",),
)
CHOOSING = ("sites/village_2819_32248.laz", "sites/steep_forest.laz")
REPORTED = (
    "aerial/tile_77060_627755.laz",
    "sites/farmland.laz",
    "sites/nebraska_feet.las",
    "sites/sparse_town.laz",
)

# The overview has scenes of its own, so that the second network meets its real mistakes.
OVERVIEW_SEED, DETAIL_SEED, CHOOSING_SEED, REPORTED_SEED = range(4)
HALLS_SEED = 4


def paths(data: Path, patterns: Sequence[str]) -> list[Path]:
    if missing := [each for each in patterns if not any(data.glob(each))]:
        raise FileNotFoundError(f"{data}: has no {missing[0]}.")
    return [path for each in patterns for path in sorted(data.glob(each))]
