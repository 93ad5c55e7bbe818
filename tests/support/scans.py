"""Generated scans, and ways to run the command on them."""

import functools
from pathlib import Path

import keras
import laspy
import numpy as np

from tf_sparseconv import cli
from tf_sparseconv.cli._scene import generate_scene
from tf_sparseconv.scans import _classifier, load
from tf_sparseconv.scans._inference import loading
from tf_sparseconv.scans._training import crops, settings

CLASSES = ["--classes", "ground=2", "vegetation=5,3", "building=6"]
ORIGIN = np.array([770_500, 6_277_500, 0])


def scene(seed, side=30):
    """A dict of columns, with the intensities and returns of a real sensor."""
    points, rng = generate_scene(seed, side), np.random.default_rng(seed)
    codes = points.attributes["classification"]
    in_tree = codes == 5
    returns = np.where(in_tree, rng.integers(1, 4, len(codes)), 1).astype(np.uint8)
    return {
        **dict(zip("xyz", np.round(points.positions + ORIGIN, 2).T, strict=True)),
        "intensity": rng.gamma(16, np.where(in_tree, 40, 80)).astype(np.uint16),
        "return_number": rng.integers(1, returns + 1).astype(np.uint8),
        "number_of_returns": returns,
        "classification": codes,
    }


def write_las(path, columns, point_format=6, crs=None, scale=0.01):
    las = laspy.create(point_format=point_format, file_version="1.4")
    las.add_extra_dim(laspy.ExtraBytesParams("depth", np.float32))
    las.vlrs.append(laspy.VLR("tests", 1, "a note", b"kept"))
    las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("tests", 2, "a late note", b"also kept")])
    if crs:
        las.header.add_crs(crs)
    las.header.offsets = [np.floor(columns[axis].min()) for axis in "xyz"]
    las.header.scales = np.broadcast_to(scale, 3)
    las.x, las.y, las.z = (columns[axis] for axis in "xyz")
    las.key_point, las.depth = np.arange(len(las)) % 2, np.arange(len(las))
    for name in columns.keys() - set("xyz"):
        las[name] = columns[name]
    las.write(path)
    return path


def write_scan(path, seed, point_format=3, side=30, crs=None):
    return write_las(path, scene(seed, side), point_format, crs)


def as_records(columns):
    """For `point_files.write`."""
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def classes_in(path):
    return np.array(laspy.read(path).classification)


@functools.cache
def _aerial_engine():
    return loading.read_engine(Path("aerial"))


def load_aerial_once(patch=setattr):
    """Spares each use of the shipped model the seconds that loading and tracing take."""

    def read(path):
        return _aerial_engine() if str(path) == "aerial" else loading.read_engine(path)

    patch(_classifier, "read_engine", read)
    return load("aerial")


def shrink_training(count, patch=setattr):
    """With its usual epsilon, Adam would magnify rounding, and hide a gradient's scale."""
    patch(settings, "POINT_PLANES", (8, 8))
    patch(crops, "_CROPS", count)
    patch(keras.optimizers, "AdamW", functools.partial(keras.optimizers.AdamW, epsilon=1e-3))


def run(*arguments):
    try:
        return cli.main([str(each) for each in arguments])
    except SystemExit as stop:
        return stop.code
