"""Damaged LAS and LAZ files, and the decoder's own process."""

import io
import struct
import subprocess
import sys
from pathlib import Path

import laspy
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from point_files import extra_dimensions, las, las_record, las_rows

import tf_sparseconv as sc
from tf_sparseconv.io import _columns, _laz
from tf_sparseconv.io._formats import copy_with, read_chunks

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def compressed(content):
    data = laspy.read(io.BytesIO(content))
    data.header.system_identifier = ""  # laspy writes only ASCII
    data.write(stream := io.BytesIO(), do_compress=True)
    return bytearray(stream.getvalue())


def table_start(content):
    return struct.unpack_from("<q", content, struct.unpack_from("<I", content, 96)[0])[0]


@pytest.fixture
def read(tmp_path):
    def read(content, suffix=".laz"):
        (tmp_path / f"a{suffix}").write_bytes(content)
        return sc.io.read_points(tmp_path / f"a{suffix}").positions

    return read


def test_a_flipped_byte_in_the_table_of_chunks(read, rng, capfd):
    whole = compressed(las(las_rows(rng)))
    wanted, refused = read(whole), 0
    for place in range(table_start(whole), len(whole)):
        content = whole.copy()
        content[place] ^= 0xFF
        try:
            assert_array_equal(read(content), wanted)
        except ValueError as error:
            assert "a.laz: is damaged: its points cannot be decompressed" in str(error)
            refused += 1
    assert refused and capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import os; os.abort()", r"is damaged: .*\(the decoder crashed\)"),
        ("import os; os.kill(os.getpid(), 9)", "could not be read: its decoder was killed"),
        ("import gone", "could not be read: its decoder did not start .*'gone'"),
    ],
)
def test_a_decoder_that_dies(read, rng, tmp_path, monkeypatch, code, message):
    monkeypatch.chdir(tmp_path)  # for a core file
    monkeypatch.setattr(_laz, "_DECODER", tmp_path / "decoder.py")
    _laz._DECODER.write_text(code)
    with pytest.raises(ValueError, match=f"a.laz: {message}"):
        read(compressed(las(las_rows(rng))))


def test_a_laz_from_before_there_were_chunks(read, rng):
    content = compressed(las(las_rows(rng, size=20), 2, 0))
    wanted, end, (start,) = (
        read(content),
        table_start(content),
        struct.unpack_from("<I", content, 96),
    )
    content[content.index(b"laszip encoded") + 52] = 1  # the kind of compressor
    assert_array_equal(read(content[:start] + content[start + 8 : end]), wanted)


def test_the_decoder_ends_with_its_reader(tmp_path, rng, monkeypatch):
    (tmp_path / "a.laz").write_bytes(compressed(las(las_rows(rng, 9000))))
    started, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[0]
    )
    monkeypatch.setattr(_columns, "CHUNK_ROWS", 10)
    chunks = read_chunks(tmp_path / "a.laz")
    assert len(next(chunks)["x"]) == 10 and started[0].poll() is None
    del chunks
    assert started[0].returncode is not None


SCRIPT = """
import multiprocessing, sys, types
print("started", flush=True)
package = sys.modules["tf_sparseconv"] = types.ModuleType("tf_sparseconv")  # spares TensorFlow
package.__path__ = [sys.argv[1]]
from tf_sparseconv.io import read_points

def count():
    print(len(read_points("a.laz").positions), flush=True)

worker = multiprocessing.get_context("fork").Process(target=count, daemon=True)
worker.start()
worker.join()
count()
"""


def test_from_a_script_with_no_guard_and_from_a_daemon(tmp_path, rng):
    (tmp_path / "a.laz").write_bytes(compressed(las(las_rows(rng))))
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", Path(sc.__file__).parent]
    assert subprocess.check_output(command, cwd=tmp_path).split() == [b"started", b"50", b"50"]


@pytest.mark.parametrize(("point_format", "size"), [(1, 28), (6, 30)])
def test_a_zeroed_block_never_passes_in_silence(read, rng, point_format, size):
    """Format 6 compresses each attribute apart, so the positions can be right and others wrong."""
    whole = compressed(plain := las(las_rows(rng, 2000, size), 4, point_format))
    for start in np.linspace(1000, table_start(whole) - 4096, 4, dtype=int):
        with pytest.raises(ValueError, match="a.laz: .*damaged"):
            read(whole[:start] + bytes(4096) + whole[start + 4096 :])
    small = las(las_rows(rng, 40, size), 4, point_format)
    for content in (
        plain[:1000] + bytes(4096) + plain[5096:],
        small[: -20 * size] + bytes(20 * size),
    ):
        with pytest.raises(ValueError, match="a.las: is damaged: its points have a run of zeros"):
            read(content, ".las")


def test_identical_points_are_no_sign_of_damage(read):
    assert len(read(compressed(las(np.zeros((60_000, 34), np.uint8), 2, 3)))) == 60_000


def test_bounds_that_are_out_of_date_are_told_from_wrong_bytes(read, rng, tmp_path):
    rows = las_rows(rng)
    content, wanted = las(rows), rows[:, :12].copy().view("<i4") * 0.01
    for bounds in ([900, 800, 100, 0, 50, 40], [0] * 6):  # before a move; never filled in
        struct.pack_into("<6d", content, 179, *bounds)
        assert_array_equal(read(content, ".las"), wanted)
    content = las(rows).replace(b"caf\xe9", b"cafe")  # laspy writes only ASCII
    content[375 + 30 * 7 + 3] = 0x55
    with pytest.raises(ValueError, match=r"a.las: is damaged: its points spread .*laspy.read"):
        read(content, ".las")
    laspy.read(tmp_path / "a.las").write(tmp_path / "b.las")
    assert len(sc.io.read_points(tmp_path / "b.las").positions) == 50


def counted(content, count):
    content = content.copy()
    struct.pack_into("<I", content, 107, count)
    if content[25] == 4:
        struct.pack_into("<Q", content, 247, count)
    return content


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(("minor", "point_format", "size"), [(2, 0, 20), (4, 6, 30)])
@pytest.mark.parametrize(("count", "stated"), [(400, 100), (400, 399), (400, 0), (50_400, 50_000)])
def test_a_header_that_counts_too_few(read, rng, suffix, minor, point_format, size, count, stated):
    late = [las_record(b"late", 1, bytes(range(200)), extended=True)] * (minor == 4)
    content = las(las_rows(rng, count, size), minor, point_format, evlrs=late)
    content = compressed(content) if suffix == ".laz" else content
    assert len(read(content, suffix)) == count
    with pytest.raises(ValueError, match=f"a{suffix}: holds more than the {stated:,} points"):
        read(counted(content, stated), suffix)


@pytest.mark.parametrize("point_format", [0, 3, 6, 10])
def test_no_points_and_padding_are_not_uncounted_points(read, rng, tmp_path, point_format):
    laspy.create(point_format=point_format).write(tmp_path / "none.laz")
    assert len(read((tmp_path / "none.laz").read_bytes())) == 0
    assert len(read(las(las_rows(rng, size=67), 4, point_format) + bytes(500), ".las")) == 50


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_version_1_4_with_only_the_older_count(read, rng, tmp_path, suffix):
    content = las(las_rows(rng, size=28), 4, 1)
    content = counted(compressed(content) if suffix == ".laz" else content, 50)
    wanted = read(content, suffix)
    struct.pack_into("<Q", content, 247, 0)
    assert_array_equal(read(content, suffix), wanted)
    copy_with(tmp_path / f"a{suffix}", tmp_path / "b.las", [{"classification": np.full(50, 2)}])
    assert_array_equal(laspy.read(tmp_path / "b.las").xyz, wanted)


@pytest.mark.parametrize(
    ("offset", "kind", "value", "message"),
    [
        (0, "4s", b"PK", "is not LAS or LAZ"),
        (94, "<H", 100, "is damaged: its header has 100 bytes"),
        (104, "B", 11, "has point format 11"),
        (104, "B", 0x86, "is damaged: its points are compressed, but no record says how"),
        (105, "<H", 20, "cannot be read as LAS or LAZ: Incoherent point size"),
        (131, "<d", 0, "is damaged: it has the scales"),
        (155, "<d", np.nan, "is damaged: it has the scales"),
        (247, "<Q", 2**60, "is truncated: its header asks for"),
    ],
)
def test_the_real_reason_is_given(read, rng, offset, kind, value, message):
    struct.pack_into(kind, content := las(las_rows(rng)), offset, value)
    with pytest.raises(ValueError, match=f"a.las: {message}"):
        read(content, ".las")


@pytest.mark.parametrize("name", [b"depth", b"intensity"])
def test_a_dimension_named_twice(read, rng, name):
    content = las(las_rows(rng, size=32), vlrs=[extra_dimensions((b"depth", 1, 0), (name, 1, 0))])
    with pytest.raises(ValueError, match=f"a.las: has two dimensions named '{name.decode()}'"):
        read(content, ".las")


def test_a_truncated_laz(read, rng):
    content = compressed(las(las_rows(rng)))
    for length in (100, 400, len(content) // 2):
        with pytest.raises(ValueError, match="a.laz: is truncated"):
            read(content[:length])


def test_counts_of_records_that_are_too_large(read, rng):
    content = las(las_rows(rng), evlrs=[las_record(b"late", 1, b"kept", extended=True)])
    struct.pack_into("<I", content, 100, 2**32 - 1)
    assert len(read(content, ".las")) == 50
    with pytest.raises(ValueError, match="a.las: is truncated: it has 0 of the 1 extended records"):
        read(content[:-1], ".las")
