"""A file with a changed header is read and copied, or refused by name. Nothing else may happen.

`TFSC_FUZZ_CASES=50000 pytest tests/io/test_fuzzed_headers.py` tries many more.
"""

import datetime
import io
import os
import re

import laspy
import numpy as np
import point_files
import pyproj
import pytest
from point_files import extra_dimensions, geo_keys, las, las_record, las_rows

import tf_sparseconv as sc
from tf_sparseconv.io._formats import copy_with, is_point_file
from tf_sparseconv.io._las_units import stretch

pytestmark = pytest.mark.filterwarnings("error")

CASES = int(os.environ.get("TFSC_FUZZ_CASES", "150"))
RECORDS = np.rec.fromarrays(np.arange(20).reshape(4, 5) + 0.5, names="x,y,z,a")
WORDS = [b"", b"0", b"-1", b"1e999", b"nan", b"9" * 20, b"4294967295", b"9" * 5000, "²".encode()]
WORDS += [b"\n", b"\r", b"\0", b"\xff", b'"', b"#", b",", b";", b"\t", b"(", b"list", b"x", b"_"]


def las_file(minor, point_format, size):
    system = pyproj.CRS("EPSG:2992+6360").to_wkt("WKT1_GDAL").encode()
    vlrs = [extra_dimensions((b"a", 3, 24), (b"raw", 0, 8)), geo_keys((1024, 1), (3072, 3857))]
    evlrs = [las_record(b"LASF_Projection", 2112, system, True)] * (minor == 4)
    rows = las_rows(np.random.default_rng(0), 5, size + 10)
    return las(rows, minor, point_format, vlrs, evlrs)


def laz_file():
    data = laspy.create(point_format=3)
    data.x, data.y, data.z = RECORDS.x, RECORDS.y, RECORDS.z
    data.header.creation_date = datetime.date(2020, 1, 1)
    data.write(stream := io.BytesIO(), do_compress=True)
    return stream.getvalue()


SEEDS = {
    ".las": lambda: [las_file(2, 1, 28), las_file(4, 6, 30)],
    ".laz": lambda: [laz_file()],
    ".ply": lambda: [point_files.ply(RECORDS, x) for x in ("ascii", "binary_big_endian")],
    ".pcd": lambda: [point_files.pcd(RECORDS, x) for x in ("ascii", "binary", "binary_compressed")],
    ".csv": lambda: [b'Title\nid,X (ft),Y (ft),z,a\n"p, 1",1.5,2,3,\n# note\nq,4,5,6,7\n'],
    ".pts": lambda: [b"2\n1 2 3,5 7\n4 5 6 8\n1\n7 8 9 9\n"],
}


def changed(content, rng):
    """Bytes, words and lines are replaced, repeated or removed."""
    for _ in range(rng.integers(1, 4)):
        kind = rng.integers(2 if content.startswith(b"LASF") else 5)
        if kind < 2:
            at = rng.integers(min(len(content), 400) if kind else len(content))
            new = [rng.bytes(1), rng.bytes(1), b"\0" * 4, b"\xff" * 4, b"\x7f"][rng.integers(5)]
            content = content[:at] + new + content[at + len(new) :]
            continue
        parts = content.splitlines(True) if kind == 2 else re.split(rb"([\s,])", content)
        others = WORDS if kind == 3 else [b"", *parts]
        at = rng.integers(len(parts))
        parts[at : at + rng.integers(2)] = [others[rng.integers(len(others))]]
        content = b"".join(parts) or b"\n"
    return content[: rng.integers(len(content))] if rng.random() < 0.05 else content


def read_and_copy(path, target):
    is_point_file(path)
    try:
        points = sc.io.read_points(path)
        codes = np.full(len(points.positions) + points.dropped, 2, np.uint8)
        copy_with(path, target, [{"new": codes}])
    except ValueError as error:
        assert str(error).startswith(f"{path}: "), error
        return False
    assert stretch(points.units, 1e5, 1e6) > 0
    copy = sc.io.read_points(target)
    np.testing.assert_equal(copy.positions, points.positions)
    for name in points.attributes.keys() - {"ExtraBytes"}:  # LAS's unnamed bytes get new names
        np.testing.assert_equal(copy.attributes[name], points.attributes[name])
    np.testing.assert_equal(list(copy.attributes.values())[-1], codes[: len(copy.positions)])
    return True


@pytest.mark.parametrize("suffix", SEEDS)
def test_changed_files(tmp_path, suffix):
    seeds, path, outcomes = SEEDS[suffix](), tmp_path / f"a{suffix}", set()
    for case in range(CASES // 10 if suffix == ".laz" else CASES):  # its decoder is a process
        rng = np.random.default_rng(case)
        path.write_bytes(changed(bytes(seeds[case % len(seeds)]), rng))
        try:
            outcomes.add(read_and_copy(path, tmp_path / f"b{suffix}"))
        except Exception as error:
            raise AssertionError(f"case {case}, which is in {path}") from error
        (tmp_path / f"b{suffix}").unlink(missing_ok=True)
    assert outcomes == {True, False}
