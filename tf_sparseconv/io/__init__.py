"""Reading point cloud files."""

from ._read import Points, read_points

__all__ = ["Points", "read_points"]
