"""PLY and PCD files as other programs write them."""

import struct

import numpy as np
import point_files
import pytest
from numpy.testing import assert_array_equal
from pdal import needs_pdal, run_pdal

import tf_sparseconv as sc
from tf_sparseconv.io import _columns
from tf_sparseconv.io._formats import copy_with

ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
CODES = {"uchar": "B", "short": "h", "int": "i", "float": "f"}


def ply(encoding, **elements):
    """Each element is its properties, such as "list uchar int a", and its rows."""
    header, body = f"ply\nformat {encoding} 1.0\n", b""
    for name, (properties, rows) in elements.items():
        header += f"element {name} {len(rows)}\n" + "".join(f"property {p}\n" for p in properties)
        for row in rows:
            codes, cells = ">" if "big" in encoding else "<", []
            for words, value in zip(map(str.split, properties), row, strict=True):
                is_list = words[0] == "list"
                codes += CODES[words[is_list]] + (CODES[words[2]] * len(value) if is_list else "")
                cells += [len(value), *value] if is_list else [value]
            line = " ".join(map(str, cells)).encode() + b"\n"
            body += line if encoding == "ascii" else struct.pack(codes, *cells)
    return header.encode() + b"end_header\n" + body


def read(path, content):
    path.write_bytes(content)
    points = sc.io.read_points(path)
    return points.positions.tolist(), {k: v.tolist() for k, v in points.attributes.items()}


@pytest.mark.parametrize("chunk_rows", [2, 100])
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("lengths", [(2, 3, 5), (3, 2, 4, 3), (0, 1, 0), (2, 2, 3, 3), (9, 0, 0)])
def test_vertices_with_lists(tmp_path, monkeypatch, encoding, lengths, chunk_rows):
    monkeypatch.setattr(_columns, "CHUNK_ROWS", chunk_rows)
    rows = list(range(len(lengths)))

    def content(labels, *more):
        properties = ["float x", "list short int views", "float y", "float z", "short label"]
        vertices = [(i, [7] * lengths[i], i + 0.5, -i, labels[i], *more) for i in rows]
        faces = ["list uchar int corners"], [([0, 1, 2],), ([0, 1, 2, 0],)]
        properties += ["float c"] * len(more)
        return ply(encoding, face=faces, vertex=(properties, vertices), edge=faces)

    positions, attributes = read(tmp_path / "a.ply", content(rows))
    assert (positions, attributes) == ([[i, i + 0.5, -i] for i in rows], {"label": rows})
    labels = np.ma.masked_equal(np.array(rows) + 300, 301)
    changes = {"label": labels, "c": np.full(len(rows), 0.25, np.float32)}
    copy_with(tmp_path / "a.ply", tmp_path / "b.ply", [changes])
    assert (tmp_path / "b.ply").read_bytes() == content(labels.filled(1).tolist(), 0.25)


def test_binary_lists_of_one_length_are_a_column(tmp_path):
    vertices = ["float x", "float y", "float z", "list uchar int a"], [(1, 2, 3, [4, 5])] * 2
    (tmp_path / "a.ply").write_bytes(ply(ENCODINGS[2], vertex=vertices))
    assert sc.io.read_points(tmp_path / "a.ply").attributes["a"]["f1"].tolist() == [[4, 5]] * 2


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("corners", [3, 4])
def test_a_ply_cut_anywhere_is_refused(tmp_path, encoding, corners):
    vertices = ["float x", "float y", "float z"], [(1, 2, 3), (4, 5, 6)]
    faces = ["list uchar int corners"], [([0, 1, 0],), ([1] * corners,)]
    content = ply(encoding, vertex=vertices, face=faces)
    assert read(tmp_path / "a.ply", content)[0] == [[1, 2, 3], [4, 5, 6]]
    for length in range(4, len(content) - (encoding == "ascii")):
        with pytest.raises(ValueError, match="a.ply: is truncated"):
            read(tmp_path / "a.ply", content[:length])


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        (b"element", b"comment Donn\xe9es\nobj_info \xff end_header\nelement", "a"),
        (b"float x", b"float32 X", "a"),
        (b"uchar a", b"unsigned char a", "a"),
        (b"uchar a", b"uint8 Scan Angle", "Scan Angle"),
        (b"end_header", b"element face 0\nend_header", "a"),
        (b"end_header", b"element note 0\nproperty string text\nend_header", "a"),
    ],
)
def test_ply_headers(tmp_path, encoding, old, new, name):
    vertices = ["float x", "float y", "float z", "uchar a"], [(1, 2, 3, 4)]
    content = ply(encoding, vertex=vertices).replace(old, new)
    assert read(tmp_path / "a.ply", content) == ([[1, 2, 3]], {name: [4]})
    copy_with(tmp_path / "a.ply", tmp_path / "b.ply", [{name: np.array([4])}])
    assert (tmp_path / "b.ply").read_bytes() == content


@pytest.mark.parametrize("value", [300, -1, 0.5])
def test_text_that_does_not_fit_its_ply_type(tmp_path, value):
    properties = ["float x", "float y", "float z", "uchar a"]
    assert read(tmp_path / "a.ply", ply("ascii", vertex=(properties, [(1, 2, 3, 2.0)])))[1] == {
        "a": [2]
    }
    with pytest.raises(ValueError, match=f"a.ply: has {value} for a, .* as uint8"):
        read(tmp_path / "a.ply", ply("ascii", vertex=(properties, [(1, 2, 3, value)])))


def test_text_with_more_values_than_properties(tmp_path):
    content = ply("ascii", vertex=(["float x", "float y", "float z"], [(1, 2, 3)]))
    assert read(tmp_path / "a.ply", content.replace(b"2 3", b"2 3 { a note }"))[0] == [[1, 2, 3]]
    with pytest.raises(ValueError, match="a.ply: has rows that are not the 3 numbers"):
        read(tmp_path / "a.ply", content.replace(b"1 2 3", b"0 1 2 3"))


@pytest.mark.filterwarnings("error")
def test_vertices_that_hold_only_a_list(tmp_path):
    with pytest.raises(ValueError, match="a.ply: expected numbers named x, y and z"):
        read(tmp_path / "a.ply", ply("ascii", vertex=(["list uchar int a"], [([1, 2],)])))


def test_a_property_named_twice(tmp_path):
    vertices = ["float x", "float y", "float z", "float z"], [(1, 2, 3, 4)]
    with pytest.raises(ValueError, match="a.ply: has two properties named 'z'"):
        read(tmp_path / "a.ply", ply("ascii", vertex=vertices))


@pytest.mark.parametrize("write", [point_files.ply, point_files.pcd])
def test_text_keeps_the_digits_of_survey_coordinates(tmp_path, write):
    content = write(np.rec.fromarrays(np.float32([[0.1], [77], [3]]), names="x,y,z"), "ascii")
    positions, _ = read(tmp_path / f"a.{write.__name__}", content.replace(b"77.0", b"6277550.21"))
    assert positions == [[float(np.float32(0.1)), 6277550.21, 3]]


@pytest.mark.parametrize(
    ("encoding", "body"),
    [("ascii", b"1 2 3 0.5\n4 5 6 7\n"), ("binary", struct.pack("<8f", 1, 2, 3, 0.5, 4, 5, 6, 7))],
)
def test_the_oldest_pcd_header(tmp_path, encoding, body):
    content = f"# .PCD v.5\nCOLUMNS x y z a\nPOINTS 2\nDATA {encoding}\n".encode() + body
    positions = [[1, 2, 3], [4, 5, 6]]
    assert read(tmp_path / "a.pcd", content) == (positions, {"a": [0.5, 7]})
    copy_with(tmp_path / "a.pcd", tmp_path / "b.pcd", [{"new": np.uint8([2, 6])}])
    copied = (tmp_path / "b.pcd").read_bytes()
    assert read(tmp_path / "b.pcd", copied) == (positions, {"a": [0.5, 7], "new": [2, 6]})


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
@pytest.mark.parametrize(
    ("edits", "name"),
    [
        ({b" a\n": b" Scalar_field_#2\n"}, "Scalar_field_#2"),
        ({b" a\n": b" Roughness_(0.5)\n"}, "Roughness_(0.5)"),
        ({b" a\n": b" 3d_density # a note\n"}, "3d_density"),
        ({b"COUNT 1 1 1 1\n": b""}, "a"),
        ({b"POINTS 2\n": b"", b"VERSION 0.7": b"# Donn\xe9es\nVERSION .5"}, "a"),
        ({b"S x": b"S _ _ x", b"E 4": b"E 1 1 4", b"E F": b"E U U F", b"T 1 1": b"T 0 0 1 1"}, "a"),
    ],
)
def test_pcd_headers(tmp_path, encoding, edits, name):
    content = point_files.pcd(np.rec.fromarrays(np.eye(4, 2, -2, "f4"), names="x,y,z,a"), encoding)
    for old, new in edits.items():
        assert old in content
        content = content.replace(old, new)
    positions = [[0, 0, 1], [0, 0, 0]]
    assert read(tmp_path / "a.pcd", content) == (positions, {name: [0, 1]})
    changes = {name: np.array([5, 6]), "new": np.uint8([7, 8])}
    copy_with(tmp_path / "a.pcd", tmp_path / "b.pcd", [changes])
    copied = (tmp_path / "b.pcd").read_bytes()
    assert read(tmp_path / "b.pcd", copied) == (positions, {name: [5, 6], "new": [7, 8]})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"SIZE 4 4 4", b"SIZE 4 4", "3 FIELDS in its header, but a SIZE for 2"),
        (b"TYPE F F F\n", b"", "no TYPE"),
        (b"SIZE 4 4 4", b"SIZE 4 4 3", "TYPE F and SIZE 3 for z"),
        (b"POINTS 3", b"POINTS -3", "POINTS -3 in its header"),
        (b"POINTS 3", b"POINTS 4000000000000", "is damaged: its points need"),
        (b"WIDTH", b"SIZE 8 8 8\nWIDTH", "two different SIZE lines"),
        (b"x y z", b"x y y", "two fields named 'y'"),
        (b"binary_compressed", b"zipped", "DATA zipped"),
        (b"\0\0\x1f", b"\0\0\xff", "cannot be decompressed"),
    ],
)
def test_bad_pcd(tmp_path, old, new, message):
    records = np.rec.fromarrays(np.eye(3, dtype="f4"), names="x,y,z")
    with pytest.raises(ValueError, match=f"a.pcd: .*{message}"):
        read(tmp_path / "a.pcd", point_files.pcd(records, "binary_compressed").replace(old, new))


@needs_pdal
@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("a.ply", "--writers.ply.storage_mode=ascii"),
        ("a.ply", "--writers.ply.storage_mode=big endian"),
        ("a.pcd", "--writers.pcd.compression=ascii"),
        ("a.pcd", "--writers.pcd.compression=binary"),
    ],
)
def test_from_pdal_and_back(tmp_path, rng, name, option):
    records = np.rec.fromarrays(rng.integers(0, 400, (3, 20)) / 4, names="X,Y,Z")
    run_pdal("translate", point_files.write(tmp_path / "a.csv", records), tmp_path / name, option)
    assert sc.io.read_points(tmp_path / name).positions.tolist() == [*map(list, records.tolist())]
    changes = {"Predicted": np.arange(20, dtype=np.uint8), "confidence": np.float32(records.X / 2)}
    copy_with(tmp_path / name, tmp_path / f"b{name}", [changes])
    run_pdal("translate", tmp_path / f"b{name}", tmp_path / "b.csv")
    seen = np.genfromtxt(tmp_path / "b.csv", delimiter=",", names=True, case_sensitive="lower")
    for column, values in (changes | {"z": records.Z}).items():
        assert_array_equal(seen[column.lower()], values)
