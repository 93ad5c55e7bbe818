"""Reading point cloud files. Within the package, `_formats` also reads in chunks, and copies."""

from ._read import Points, read_points

__all__ = ["Points", "read_points"]
