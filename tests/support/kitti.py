"""Generated frames in KITTI's layout."""

import numpy as np

# The camera looks along the LiDAR's x, from 1 m above it.
CALIBRATION = "R0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 1 1 0 0 0\n"
CAMERA = "P2: 700 0 600 0 0 700 180 0 0 0 1 0\n"


def write_frame(folder, name, labels, calibration=CALIBRATION, points=((1, 2, 3, 0.5),)):
    for part in ("velodyne", "label_2", "calib"):
        (folder / part).mkdir(exist_ok=True)
    np.float32(points).tofile(folder / "velodyne" / f"{name}.bin")
    (folder / "label_2" / f"{name}.txt").write_bytes(labels.encode())
    (folder / "calib" / f"{name}.txt").write_bytes(calibration.encode())


def label_line(kind, box):
    x, y, z, length, width, height, heading = box
    values = height, width, length, -y, 1 - z + height / 2, x, -heading - np.pi / 2
    return " ".join(map(str, [kind, *[0] * 7, *values])) + "\n"


def write_street(folder, name, rng):
    """Two cars on a road."""
    boxes = [[x, rng.uniform(-5, 5), -1, 4, 1.7, 1.5, 0] for x in (10, 20)]
    parts = [rng.uniform(-0.5, 0.5, (60, 3)) * box[3:6] + box[:3] for box in boxes]
    road = rng.uniform((0, -9, -1.9), (30, 9, -1.8), (300, 3))
    points = np.pad(np.concatenate([road, *parts]), [(0, 0), (0, 1)], constant_values=0.5)
    labels = "".join(label_line("Car", box) for box in boxes)
    write_frame(folder, name, labels, CALIBRATION + CAMERA, points)
