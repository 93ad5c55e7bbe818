"""Files and folders appear whole or not at all."""

import contextlib
import errno
import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from point_files import las, las_rows

from tf_sparseconv import _atomic
from tf_sparseconv._atomic import replacing, writing
from tf_sparseconv.io._formats import copy_with


@pytest.fixture(params=["nameless", "named"])
def either_system(request, monkeypatch):
    if request.param == "named":
        monkeypatch.setattr(_atomic, "_nameless_file", lambda _: None)


@contextlib.contextmanager
def room_for(size):
    """Writing past this limit fails as it does on a full disk, but for the error's number."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def test_a_file_appears_at_the_end_with_the_usual_permissions(tmp_path, either_system):
    (tmp_path / "usual").touch()
    for before, after in ((None, b"first"), (b"first", b"second")):
        with writing(tmp_path / "a") as file:
            file.write(after)
            file.flush()
            assert contents(tmp_path).get("a") == before
        assert contents(tmp_path) == {"a": after, "usual": b""}
        assert (tmp_path / "a").stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_leaves_the_old_file(tmp_path, either_system, error):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(error), writing(tmp_path / "a") as file:
        file.write(b"new")
        raise error
    assert contents(tmp_path) == {"a": b"old"}


def test_a_folder_replaces_only_an_empty_one(tmp_path):
    def write(content):
        with replacing(tmp_path / "model") as draft:
            draft.mkdir()
            (draft / "weights").write_bytes(content)

    (tmp_path / "model").mkdir()
    write(b"first")
    with pytest.raises(OSError) as raised:
        write(b"second")
    assert raised.value.filename == str(tmp_path / "model")
    assert contents(tmp_path) == {"model": False}
    assert contents(tmp_path / "model") == {"weights": b"first"}


def test_errors_name_the_file_and_not_its_draft(tmp_path, either_system):
    for path in (tmp_path / "gone" / "a", tmp_path):
        with pytest.raises(OSError) as raised, writing(path):
            pass
        assert raised.value.filename == str(path)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_full_disk(tmp_path, rng, either_system, suffix, capfd):
    (tmp_path / "a.las").write_bytes(las(las_rows(rng, 3000)))
    with pytest.raises(OSError) as raised, room_for(20_000):
        copy_with(tmp_path / "a.las", tmp_path / f"b{suffix}", [{"a": np.ones(3000, np.uint8)}])
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, f"{tmp_path}/b{suffix}")
    assert list(contents(tmp_path)) == ["a.las"] and capfd.readouterr().err == ""


def test_a_full_disk_under_a_library_with_its_own_errors(tmp_path):
    with pytest.raises(OSError) as raised, room_for(20_000), replacing(tmp_path / "a") as draft:
        tf.io.write_file(str(draft), bytes(100_000))
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(tmp_path / "a"))
    assert not contents(tmp_path)


WRITER = """
import pathlib, runpy, sys
atomic, kind = runpy.run_path(sys.argv[1]), sys.argv[2]
with atomic[kind](pathlib.Path("a")) as draft:
    file = draft if kind == "writing" else draft.open("wb")
    file.write(b"new")
    file.flush()
    print(flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def half_way(folder, kind):
    """A process that is replacing the file `a`. It finishes once its input is closed."""
    (folder / "a").write_bytes(b"old")
    command = [sys.executable, "-c", WRITER, _atomic.__file__, kind]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, **pipes) as writer:
        assert writer.stdout.readline() == b"\n"
        yield writer


def write_beside(folder):
    with replacing(folder / "b") as draft:
        draft.write_bytes(b"beside")


@pytest.mark.parametrize("kind", ["writing", "replacing"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_writer_leaves_the_old_file_and_the_next_clears_its_draft(tmp_path, kind, number):
    with half_way(tmp_path, kind) as writer:
        writer.send_signal(number)
        assert writer.wait() == -number
    assert kind == "writing" or len(list(tmp_path.glob(".*/draft"))) == 1
    assert [each.name for each in tmp_path.glob("[!.]*")] == ["a"]
    write_beside(tmp_path)
    assert contents(tmp_path) == {"a": b"old", "b": b"beside"}


def test_the_draft_of_a_live_writer_stays_however_old_it_is(tmp_path):
    with half_way(tmp_path, "replacing") as writer:
        for path in tmp_path.rglob("*"):
            os.utime(path, (0, 0))
        write_beside(tmp_path)
    assert writer.returncode == 0 and contents(tmp_path) == {"a": b"new", "b": b"beside"}


def test_without_locks_drafts_still_spare_each_other(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(_atomic.fcntl, "flock", refuse)
    with replacing(tmp_path / "a") as draft:
        draft.write_bytes(b"new")
        write_beside(tmp_path)
    assert contents(tmp_path) == {"a": b"new", "b": b"beside"}


def test_drafts_of_other_machines_are_cleared_only_when_stale(tmp_path):
    stale, live, other = (
        tmp_path / f".tf-sparseconv-{end}" for end in ("a" * 32, "b" * 32, "mine")
    )
    for folder in (stale, live, other):
        folder.mkdir()
        (folder / "draft").touch()
        (folder / "locked-on-another machine").touch()
    for path in (stale, *stale.iterdir(), live, other, *other.iterdir()):
        os.utime(path, (0, 0))
    with replacing(tmp_path / "a") as draft:
        draft.touch()
    assert set(tmp_path.iterdir()) == {live, other, tmp_path / "a"}


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o666])
def test_a_replaced_file_keeps_its_permissions(tmp_path, either_system, mode):
    (path := tmp_path / "a").touch()
    path.chmod(mode)
    if os.geteuid() == 0:
        os.chown(path, 12, 34)
    before = path.stat()
    with writing(path) as file:
        file.write(b"new")
    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (
        before.st_mode,
        before.st_uid,
        before.st_gid,
    )
    assert path.read_bytes() == b"new"


def test_nobody_else_can_read_a_draft(tmp_path):
    with replacing(tmp_path / "a") as draft:
        draft.touch()
        assert draft.parent.stat().st_mode & 0o077 == 0


def test_a_file_that_appears_meanwhile_can_be_spared(tmp_path, either_system):
    with pytest.raises(FileExistsError), writing(tmp_path / "a", replace=False) as file:
        file.write(b"ours")
        (tmp_path / "a").write_bytes(b"theirs")
    assert contents(tmp_path) == {"a": b"theirs"}
