"""The clouds to measure on."""

from pathlib import Path

import numpy as np

NAMES = ("kitti", "office", "aerial", "generated")


def save_cloud(name: str, data: Path, path: Path, most_voxels: int | None = None) -> None:
    import tf_sparseconv as sc
    from tf_sparseconv.cli._scene import generate_scene

    if name == "kitti":
        size, points = 0.05, sc.io.read_points(data / "scans/semantickitti_00_000000.bin").positions
    elif name == "office":
        size, points = 0.02, sc.io.read_points(data / "scans/pcl_office1.pcd").positions
    elif name == "aerial":
        tiles = sorted(data.glob("aerial/*.laz"))
        size, points = 0.25, np.concatenate([sc.io.read_points(t).positions for t in tiles])
    else:
        size, points = 0.25, generate_scene(0, side=100).positions
    positions = points / size
    corner = np.floor(positions.min(axis=0) / 16) * 16  # for spconv; keeps the stride cells
    positions -= corner
    voxels = sc.data.quantize(positions, 1.0)
    if most_voxels:
        distances = np.linalg.norm(voxels.coordinates - voxels.coordinates[0], axis=1)
        positions = positions[np.isin(voxels.inverse, np.argsort(distances)[:most_voxels])]
        voxels = sc.data.quantize(positions, 1.0)
    coordinates = np.pad(voxels.coordinates, [(0, 0), (1, 0)])
    sensor = -corner if name == "kitti" else np.median(positions, axis=0)
    points = {"positions": positions, "point_rows": voxels.inverse, "sensor": sensor}
    np.savez(path, coordinates=coordinates, size=size, **points)
