"""Reading point files."""

import sys

import numpy as np
import point_files
import pytest
from helpers import DATA, needs_data
from numpy.testing import assert_array_equal

import tf_sparseconv as sc
from tf_sparseconv.io import _columns, _text
from tf_sparseconv.io._formats import is_point_file, read_chunks

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def records(rng):
    positions = rng.normal(size=(3, 40)) + np.array([[770_500], [6_277_500], [0]])
    positions[1, 7] = np.nan
    others = rng.random(40, np.float32), rng.integers(-1, 300, 40, np.int32)
    return np.rec.fromarrays([*positions, *others], names="x,y,z,intensity,label")


@needs_data
@pytest.mark.parametrize(
    ("pattern", "count", "dropped", "attribute"),
    [
        ("aerial/*.laz", 417_106, 0, "intensity"),
        ("scans/*.bin", 124_668, 0, "intensity"),
        ("scans/pcl_office1.pcd", 307_200 - 52_744, 52_744, "red"),
        ("formats/lamppost_ascii.pcd", 1_771, 0, None),
        ("formats/colored_cloud_binary.pcd", 1_000, 0, "blue"),
        ("formats/lambert93_las14.las", 21_172, 0, "intensity"),
        ("formats/autzen_trim_feet.laz", 110_000, 0, "red"),
        ("formats/single_point.laz", 1, 0, "intensity"),
        ("formats/empty.las", 0, 0, "intensity"),
        ("formats/b9_training_binary_double.ply", 22_300, 0, "label"),
        ("formats/kitten_normals.xyz", 5_210, 0, "column_6"),
    ],
)
def test_real_files(pattern, count, dropped, attribute):
    clouds = [sc.io.read_points(path) for path in DATA.glob(pattern)]
    assert clouds
    assert sum(len(points.positions) for points in clouds) == count
    for points in clouds:
        assert (points.positions.dtype, points.positions.shape[1]) == (np.float64, 3)
        assert points.dropped == dropped
        assert attribute is None or len(points.attributes[attribute]) == len(points.positions)


@pytest.mark.parametrize(("suffix", "encoding"), point_files.FORMS)
def test_every_value_is_read_exactly(tmp_path, records, suffix, encoding):
    path = point_files.write(tmp_path / f"a{suffix}", records, encoding)
    points, kept = sc.io.read_points(path), np.delete(records, 7)
    assert_array_equal(points.positions, np.column_stack([kept.x, kept.y, kept.z]))
    assert (list(points.attributes), points.dropped) == (["intensity", "label"], 1)
    for name, values in points.attributes.items():
        assert values.dtype.isnative
        assert_array_equal(values, kept[name])


@pytest.mark.parametrize(("suffix", "encoding"), point_files.FORMS[:-1])
def test_no_points_one_point_and_truncation(tmp_path, records, suffix, encoding):
    path = tmp_path / f"a{suffix}"
    point_files.write(path, records[:1], encoding)
    assert sc.io.read_points(path).positions.tolist() == [list(records[0])[:3]]
    point_files.write(path, records[:0], encoding)
    assert sc.io.read_points(path).positions.shape == (0, 3)
    content = point_files.write(path, records, encoding).read_bytes()
    for length in (len(content) // 2, len(content) - 28 * 3, content.rindex(b"\n", 0, -99) + 1):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=f"a{suffix}: is truncated"):
            sc.io.read_points(path)


@pytest.mark.parametrize("rows", [16, 20])
@pytest.mark.parametrize(("suffix", "encoding"), point_files.FORMS)
def test_files_come_in_chunks(tmp_path, records, monkeypatch, suffix, encoding, rows):
    monkeypatch.setattr(_columns, "CHUNK_ROWS", rows)
    path = point_files.write(tmp_path / f"a{suffix}", records, encoding)
    if encoding == "ascii":
        path.write_bytes(path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    pieces = [columns["x"].tolist() for columns in read_chunks(path)]
    assert pieces == [records.x[start : start + rows].tolist() for start in range(0, 40, rows)]


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"element face 1\nproperty list uchar int vertex_indices\n", b"", "more than the 40"),
        (b"double x", b"double u", "named x, y and z"),
        (b"double x", b"quad x", "'property quad x' in its header"),
        (b"format", b"comment", "no format line"),
    ],
)
def test_ply_that_contradicts_its_header(tmp_path, records, encoding, old, new, message):
    (tmp_path / "a.ply").write_bytes(point_files.ply(records, encoding).replace(old, new))
    with pytest.raises(ValueError, match=message):
        sc.io.read_points(tmp_path / "a.ply")


def test_text_pcd_with_more_points_than_it_declares(tmp_path, records):
    (tmp_path / "a.pcd").write_bytes(point_files.pcd(records, "ascii") + b"1 2 3 4 5\n")
    with pytest.raises(ValueError, match="more than the 40 points"):
        sc.io.read_points(tmp_path / "a.pcd")


@pytest.mark.parametrize("write", [point_files.ply, point_files.pcd])
def test_text_ply_and_pcd_as_windows_saves_them(tmp_path, records, write):
    path = tmp_path / f"a.{write.__name__}"
    path.write_bytes(b"\xef\xbb\xbf" + write(records, "ascii").replace(b"\n", b" \r\n\r\n"))
    assert_array_equal(sc.io.read_points(path).attributes["label"], np.delete(records.label, 7))
    path.write_bytes(write(records, "ascii").replace(b"\n", b"\r"))
    with pytest.raises(ValueError, match="CR alone"):
        sc.io.read_points(path)


@pytest.mark.parametrize("encoding", ["binary", "binary_compressed"])
def test_pcd_colours_and_vectors(tmp_path, encoding):
    records = np.zeros(2, [*((axis, "f4") for axis in "xyz"), ("rgb", "f4"), ("shape", "i2", 3)])
    records["rgb"] = np.array([0x010203, 0xFF8000], np.uint32).view(np.float32)
    records["shape"] = [[1, 2, 3], [4, 5, 6]]
    points = sc.io.read_points(point_files.write(tmp_path / "a.pcd", records, encoding))
    assert {name: values.tolist() for name, values in points.attributes.items()} == {
        "red": [1, 255],
        "green": [2, 128],
        "blue": [3, 0],
        "shape": [[1, 2, 3], [4, 5, 6]],
    }


def test_plain_arrays(tmp_path, rng):
    values = rng.random((20, 5), np.float32)  # the size would suit a KITTI scan too
    values.tofile(tmp_path / "a.pcd.bin")
    np.save(tmp_path / "a.npy", values)
    for name, last in (("a.pcd.bin", "ring"), ("a.npy", "column_5")):
        points = sc.io.read_points(tmp_path / name)
        assert_array_equal(points.positions, values[:, :3])
        assert_array_equal(points.attributes[last], values[:, 4])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((4, 2)), r"shape \(4, 2\)"),
        (np.zeros(4, "f4,f4,f4"), "named x, y and z"),
        (np.array([{}]), "Python objects"),
    ],
)
def test_arrays_that_are_not_points(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=message):
        sc.io.read_points(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("1.5 -2 3e2 7\n4 5.25 6 8", "column_4"),
        ("  1.5   -2\t300 7 \r\n\r\n4 5.25 6 8\r\n\r\n", "column_4"),
        ("\ufeffX,Y,Z,Class\n1.5, -2, 300, 7\n,,,\n4,5.25,6,8\n", "Class"),
        ("x;y;z;c;\n1,5;-2;300;7;\n4;5,25;6;8;\n", "c"),
        ("1,5 -2 300 7\r4 5,25 6 8\r", "column_4"),
        ("c\tz\tNorthing\tEasting\n7\t300\t-2\t1.5\n8\t6\t5.25\t4\n", "c"),
        ('"x","y","z","a, b"\n"1.5","-2","300","7"\n"4","5.25","6","8"\n', "a, b"),
        ("Survey of 3 May\n\nx|y|z|c\nm|m|m|\n1.5|-2|300|7\n# a note\n4|5.25|6|8\n", "c"),
        ("//X Y Z Scalar_field\n2\n1.5 -2 300 7\n4 5.25 6 8\n", "Scalar_field"),
        ("x (m),y [m],z (m),c\n1.5,-2,300,7\n4,5.25,6,8\n", "c"),
    ],
)
def test_text_as_it_is_saved(tmp_path, text, name):
    (tmp_path / "a.txt").write_bytes(text.encode())
    points = sc.io.read_points(tmp_path / "a.txt")
    assert points.positions.tolist() == [[1.5, -2, 300], [4, 5.25, 6]]
    assert {key: values.tolist() for key, values in points.attributes.items()} == {name: [7, 8]}


def test_text_and_empty_cells(tmp_path):
    (tmp_path / "a.csv").write_text('note,x,y,z,w\n"oak, 1.5",1,2,3,\n007,4,5,6,9\n')
    attributes = sc.io.read_points(tmp_path / "a.csv").attributes
    assert attributes["note"].tolist() == ["oak, 1.5", "007"]
    assert_array_equal(attributes["w"], [np.nan, 9])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1 2 3\n\n4 5\n", "line 3 has 2 values, but there are 3"),
        (b"x,y,z\n1,5,2,5,3,5\n", "line 2 has 6 values, but there are 3"),
        (b'1,2,3,"moved from\n4,5,6,here"\n', "line 1 has a line break inside quotes"),
        (b'x,y,z,"a\n1,2,3,4\n', "line 1 has a line break inside quotes"),
        (b"1,2,3\n4,,6\n", "line 2 has '' for y"),
        (b"1 2 3\n4 five 6\n", "line 2 has 'five' for y"),
        (b"1,2,3\n#DIV/0!,5,6\n", "line 2 has '#DIV/0!' for x"),
        (b"ncols 3\nnrows 1\n1 2 3\n", "is an Esri grid"),
        (b"1 two 3\n4 5 6\n", "line 1 has fewer than three numbers"),
        (b"a,b,c\n1,2,3\n", "line 1 names columns, but not x, y and z"),
        (b"id,e,n,up,note\n1,2,3,4,\n", "line 1 names columns, but not x, y and z"),
        (b"x,y,z,z\n1,2,3,4\n", "names the column z twice"),
        (b"1;2;3\n1.234,5;2;3\n", "line 2 has '1.234,5' for x"),
        (b"1,234\t2.5\t3\n", "may group thousands"),
        (b"770.503,1;6.277.501,7;3\n", "without grouping thousands"),
        (b"1 2\n3 4\n", "expected three numbers a line"),
        (b"3\n1 2 3\n4 5 6\n", "has 2 of 3 points"),
        ("1 2 3".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_text_that_would_be_misread(tmp_path, content, message):
    (tmp_path / "a.pts").write_bytes(content)
    with pytest.raises(ValueError, match=f"a.pts: .*{message}"):
        sc.io.read_points(tmp_path / "a.pts")


@pytest.mark.parametrize(
    "suffix", ["bin", "las", "laz", "obj", "pcd.bin", "ply", "pcd", "npy", "xyz"]
)
@pytest.mark.parametrize("content", [b"", b"LASF" + bytes(21)])
def test_files_that_are_not_scans(tmp_path, suffix, content):
    (tmp_path / f"a.{suffix}").write_bytes(content)
    with pytest.raises(ValueError, match=f"a.{suffix}"):
        sc.io.read_points(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("module", "package"), [("laspy", '"laspy'), ("lazrs", "lazrs"), ("lzf", "python-neo-lzf")]
)
def test_a_missing_extra(tmp_path, records, rng, monkeypatch, module, package):
    path = point_files.write(tmp_path / "a.pcd", records, "binary_compressed")
    if module != "lzf":
        content = point_files.las(point_files.las_rows(rng), point_format=0x86)
        (path := tmp_path / "a.laz").write_bytes(content)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"extra `io`: pip install {package}"):
        sc.io.read_points(path)


def sweep(rng, width, count):
    scales = [40, 40, 1, 0.2, 10, 3, 3, 3][:width]
    return np.float32(
        rng.normal(size=(count, width)) * scales + [0, 0, -1, 0.5, 16, 0, 9, 1][:width]
    )


@pytest.mark.parametrize("count", [120, 1200, 30_000])
@pytest.mark.parametrize("width", [3, 5, 6, 7, 8])
def test_a_sweep_with_other_columns(tmp_path, rng, width, count):
    (values := sweep(rng, width, count)).tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match=rf"a.bin: .* every {width}, .*columns=\['x'"):
        sc.io.read_points(tmp_path / "a.bin")
    points = sc.io.read_points(tmp_path / "a.bin", columns=[*"zyxabcde"][:width])
    assert_array_equal(points.positions, values[:, 2::-1])
    assert list(points.attributes) == [*"abcde"][: width - 3]


@pytest.mark.parametrize(("name", "width"), [("a.bin", 4), ("a.pcd.bin", 5)])
def test_the_usual_sweeps_are_not_doubted(tmp_path, rng, name, width):
    for count in [*range(1, 130), 1680, 27_720]:
        for values in (sweep(rng, width, count), rng.random((count, width), np.float32)):
            values.tofile(tmp_path / name)
            assert len(sc.io.read_points(tmp_path / name).positions) == count


@pytest.mark.parametrize(
    ("name", "columns", "error", "message"),
    [
        ("a.bin", None, ValueError, r"a.bin: is truncated, or .* columns=\["),
        ("a.bin", "xyz", TypeError, "a list of names"),
        ("a.bin", 5, TypeError, "a list of names"),
        ("a.bin", ["x", "y", "a"], ValueError, "x, y and z among them"),
        ("a.bin", [*"xyzaa"], ValueError, "different names"),
        ("a.ply", [*"xyz"], ValueError, "only for .bin"),
    ],
)
def test_bad_columns(tmp_path, name, columns, error, message):
    (tmp_path / name).write_bytes(bytes(20))
    with pytest.raises(error, match=message):
        sc.io.read_points(tmp_path / name, columns)


@pytest.mark.parametrize(
    "line", ["1.5 2 3 4", "1,5;2;3;4;", '"1.5","2","3","4"', "1.5, 2, 3, oak", "1.5\t2\t3\t4"]
)
def test_usual_text_is_not_parsed_cell_by_cell(tmp_path, monkeypatch, line):
    monkeypatch.delattr(_text, "_cell_by_cell")
    (tmp_path / "a.txt").write_text(f"{line}\n\n# a note\n{line}\n")
    assert sc.io.read_points(tmp_path / "a.txt").positions.tolist() == [[1.5, 2, 3]] * 2


@pytest.mark.parametrize(
    ("name", "content", "wanted"),
    [
        ("readme.txt", b"These tiles are from the survey.\n\nAsk at the office.\n", False),
        ("readme.txt", b"Flown on 3 May 2021 at 900 m by two aircraft\nSee the report\n", False),
        ("readme.txt", b"The columns are x y z\nClasses: 2 5 6 and no others\nThanks\n", False),
        ("readme.txt", "Données du relevé\n".encode("latin-1"), False),
        ("readme.txt", "Notes on the survey\n".encode("utf-16"), False),
        ("tiles.csv", b"name,date\na.laz,2021-05-03\n", False),
        ("ground.asc", b"ncols 3\nnrows 2\n1 2 3\n4 5 6\n7 8 9\n", False),
        ("notes.md", b"1 2 3\n", False),
        ("a.txt", b"A\nlong\ntitle\n1 2 3\n", True),
        ("a.csv", b"x,y,z,a,b,c,d\n1,2,3,oak,old,tall,dead\n", True),
        ("a.csv", b"x,y,z,a,b,c,d\n1,,3,oak,old,tall,dead\n4,5,6,oak,old,tall,dead\n", True),
        ("a.txt", b"1 two 3\n4 5 6\n", True),
        ("a.csv", b"a,b,c\n1,2,3\n", True),
        ("a.csv", b"x,y,z\n", True),
        ("a.txt", "1 2 3\n".encode("utf-16"), True),
        ("a.txt", b"", True),
        ("a.txt", bytes(100), True),
        ("a.xyz", b"<html>Not found</html>", True),
        ("a.laz", b"<html>Not found</html>", True),
        ("a.npy", b"\x93NUM", True),
    ],
)
def test_other_files_are_told_from_damaged_ones(tmp_path, name, content, wanted):
    (tmp_path / name).write_bytes(content)
    assert is_point_file(tmp_path / name) == wanted


def test_other_arrays_are_no_point_files(tmp_path, records):
    for array, wanted in ((records, True), (np.eye(3), True), (np.ones(9), False), ([{}], False)):
        np.save(tmp_path / "a.npy", array)
        assert is_point_file(tmp_path / "a.npy") == wanted
