"""Files that PyTorch wrote, read without it. The script beside them says what they hold."""

import io
import os
import pickle
import pickletools
import struct
import sys
import tracemalloc
import zipfile

import keras
import numpy as np
import pytest
from helpers import ROOT, assert_close

import tf_sparseconv as sc
from tf_sparseconv.convert._checkpoint import read_state

FOLDER = ROOT / "tests/reference/pytorch"
EXPECTED = dict(np.load(FOLDER / "expected.npz"))
STATE = {key: value for key, value in EXPECTED.items() if key not in ("rows", "outputs")}
FUZZ_CASES = int(os.environ.get("TFSC_FUZZ_CASES", "150"))


def entries_of(name):
    with zipfile.ZipFile(FOLDER / name) as archive:
        return {each.partition("/")[2]: archive.read(each) for each in archive.namelist()}


def zipped(entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(whole := io.BytesIO(), "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(f"archive/{name}", data)
    return whole.getvalue()


def with_pickle(data):
    return zipped({"data.pkl": data, "data/0": np.float32([1, 2, 3]).tobytes()})


def one_tensor(count=3, offset=0, shape=(3,), strides=(1,)):
    def pickled(value):
        return pickletools.optimize(pickle.dumps(value, 2))[2:-1]

    storage = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\n" + pickled(count) + b"tQ"
    view = b"".join(map(pickled, (offset, shape, strides)))
    return b"}Vw\nctorch._utils\n_rebuild_tensor_v2\n(" + storage + view + b"\x89}tRs."


@pytest.fixture
def read(tmp_path):
    def of_bytes(data, prefix=""):
        (tmp_path / "model.pth").write_bytes(data)
        return read_state(tmp_path / "model.pth", prefix)

    return of_bytes


@pytest.fixture
def model():
    return keras.Sequential(
        [keras.Input([3]), keras.layers.Dense(4), sc.layers.BatchNormalization()]
    )


def assert_is_the_state(state):
    assert state.keys() == STATE.keys()
    for key, values in STATE.items():
        found = state[key].astype("f4") if key == "as.bfloat16" else state[key]
        np.testing.assert_array_equal(found, values, key, strict=True)


@pytest.mark.parametrize("name", ["zipped", "older", "protocol_5_unchecked"])
def test_every_kind_of_tensor(name):
    assert_is_the_state(read_state(FOLDER / f"{name}.pth", ""))


def test_an_archive_that_was_packed_again_or_is_big_endian(read):
    assert_is_the_state(read(zipped(entries_of("zipped.pth"), zipfile.ZIP_DEFLATED)))
    entries = {"data.pkl": one_tensor(), "byteorder": b"big", "data/0": struct.pack(">3f", 1, 2, 3)}
    assert read(zipped(entries))["w"].tolist() == [1, 2, 3]


def test_the_ordered_dict_of_python_2(read):
    assert read(with_pickle(b"ccollections\nOrderedDict\n]](U\x01wK\x07ea\x85R.")) == {"w": 7}


def test_a_checkpoint_with_a_scheduler_and_numpy_scalars(model):
    sc.convert.load(model, FOLDER / "training.pth")
    assert_close(model(EXPECTED["rows"]), EXPECTED["outputs"], 1e-5)
    assert "torch" not in sys.modules


def test_nothing_that_a_file_names_is_imported_or_called(read, tmp_path, monkeypatch, model):
    (tmp_path / "named_by_the_file.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    folder = f"V{tmp_path}/made\n".encode()
    calls = [
        b"cos\nmkdir\n(%btR" % folder,
        b"(%bios\nmkdir\n" % folder,
        b"(cos\nmkdir\n%bo" % folder,
        b"Vos\nVmkdir\n\x93(%bt\x81" % folder,
        b"cnamed_by_the_file\nanything\n)R}b",
    ]
    for call in calls:
        assert read(with_pickle(b"}V0.weight\n" + call + b"s.")).keys() == {"0.weight"}
    assert not (tmp_path / "made").exists() and "named_by_the_file" not in sys.modules
    with pytest.raises(ValueError, match="but got named_by_the_file.anything"):
        sc.convert.load(model, tmp_path / "model.pth")


def test_files_without_a_state_dict_are_refused_with_the_cure(read):
    with pytest.raises(ValueError, match=r"holds a torch.nn.*Sequential .* `state_dict\(\)`"):
        read_state(FOLDER / "module.pth", "")
    with pytest.raises(ValueError, match="no PyTorch file: it starts with b'version https"):
        read(b"version https://git-lfs.github.com/spec/v1")
    two = with_pickle(pickle.dumps({"student": {"a.w": 1}, "teacher": {"a.w": 2}, "epoch": 3}))
    with pytest.raises(ValueError, match="'student', 'teacher'.* prefix='student.'"):
        read(two)
    assert read(two, "teacher.") == {"a.w": 2}


DOUBLED = b")" + b"2\x86" * 200  # a tuple with 2**200 leaves
OLDER = (FOLDER / "older.pth").read_bytes()
HUGE = {
    "storage": lambda: with_pickle(one_tensor(count=2**40, shape=(2**40,))),
    "shape": lambda: with_pickle(one_tensor(shape=(2**40,))),
    "offset": lambda: with_pickle(one_tensor(offset=1)),
    "stride": lambda: with_pickle(one_tensor(strides=(2**61,))),
    "negative stride": lambda: with_pickle(one_tensor(strides=(-1,))),
    "repeated value": lambda: with_pickle(
        one_tensor(shape=(2**20, 2**20), strides=(0, 0)).replace(b"Vw", b"V0.weight")
    ),
    "bytes": lambda: OLDER[:15] + b"\x8e" + struct.pack("<Q", 2**33),
    "older storage": lambda: OLDER[:-16] + struct.pack("<Q", 2**33) + OLDER[-8:],
    "memo": lambda: with_pickle(b"}r\xff\xff\xff\x7f."),
    "key": lambda: with_pickle(b"}" + DOUBLED + b"Ns."),
    "value": lambda: with_pickle(b"}V0.weight\n" + DOUBLED + b"s."),
    "nesting": lambda: with_pickle(b"}V0.weight\n)" + b"\x85" * 20_000 + b"s."),
    "compression": lambda: zipped({"data.pkl": b"}" * 2**23}, zipfile.ZIP_DEFLATED),
}


@pytest.mark.parametrize("name", HUGE)
def test_what_a_file_declares_takes_no_memory(tmp_path, model, name):
    (tmp_path / "model.pth").write_bytes(HUGE[name]())
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="^(checkpoint|names): "):
            sc.convert.load(model, tmp_path / "model.pth")
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def changed(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        place, other, length = *rng.integers(len(data), size=2), rng.integers(1, 12)
        match rng.integers(4):
            case 0:
                data[place] = rng.integers(256)
            case 1:
                data[place] = ord(rng.choice(pickletools.opcodes).code)
            case 2:
                del data[place : place + length]
            case 3:
                data[place:place] = data[other : other + length]
    return bytes(data)


@pytest.mark.filterwarnings("ignore:.*invalid .*escape:DeprecationWarning")
@pytest.mark.parametrize("part", ["archive", "zipped.pth", "training.pth", "older"])
def test_changed_files_are_read_or_refused(read, rng, part):
    """A change within an archive's pickle gets a right checksum, so that it reaches the reader."""
    whole, refused = (FOLDER / "zipped.pth").read_bytes(), 0
    entries = entries_of(part) if part.endswith(".pth") else {}
    for _ in range(FUZZ_CASES):
        if entries:
            data = zipped(entries | {"data.pkl": changed(entries["data.pkl"], rng)})
        else:
            data = changed(OLDER if part == "older" else whole, rng)
        try:
            state = read(data)
        except ValueError as error:
            assert str(error).startswith("checkpoint: ") and str(error).isprintable()
            refused += 1
            continue
        if part == "archive":
            assert_is_the_state(state)
        for value in state.values():  # a view beyond its storage would crash here
            np.array(value) if np.size(value) < 10**6 else None
    assert FUZZ_CASES / 2 < refused < FUZZ_CASES


def test_a_file_that_is_cut_anywhere_is_refused(read):
    for whole in (OLDER, (FOLDER / "zipped.pth").read_bytes()):
        for length in [*range(0, len(whole), 23), len(whole) - 1]:
            with pytest.raises(ValueError, match="model.pth is damaged"):
                read(whole[:length])
