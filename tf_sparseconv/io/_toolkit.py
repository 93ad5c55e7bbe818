"""What `scans` and `cli` may use of `io`, besides its public names.

It reads in chunks, copies, finds columns and knows units. None of it is promised to users.
"""

from ._column_names import axes_among, candidates, find, units_of_axes
from ._columns import Columns, chunk_slices, split
from ._formats import (
    FORMATS,
    check_copy,
    check_copyable,
    copy_name,
    copy_with,
    is_point_file,
    read_chunks,
    stated_units,
)
from ._las_units import stretch
from ._units import METRE, Unit, Units, named_unit

__all__ = [
    "FORMATS",
    "METRE",
    "Columns",
    "Unit",
    "Units",
    "axes_among",
    "candidates",
    "check_copy",
    "check_copyable",
    "chunk_slices",
    "copy_name",
    "copy_with",
    "find",
    "is_point_file",
    "named_unit",
    "read_chunks",
    "split",
    "stated_units",
    "stretch",
    "units_of_axes",
]
