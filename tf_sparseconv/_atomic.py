"""Writing a file or a folder so that it appears whole, or not at all."""

import contextlib
import errno
import fcntl
import io
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

_PREFIX = ".tf-sparseconv-"
_STALE_SECONDS = 24 * 3600
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Marks a draft's folder. Its lock proves nothing on another machine, which may not see it.
_LOCKED_HERE = f"locked-on-{os.uname().nodename}"


@contextlib.contextmanager
def writing(path: Path, replace: bool = True) -> Iterator[BinaryIO]:
    """A seekable file, which takes the place of `path` once the block ends without an error.

    Until then it has no name, so nothing can be left behind. On a file system that has no
    nameless files, such as NFS, it is a draft of `replacing`.
    """
    with naming_full_disk(path):
        descriptor = _nameless_file(path.parent)
        if descriptor is None:
            with replacing(path, replace) as draft, _buffered(_File(draft, "w")) as file:
                yield file
            return
        with _buffered(_File(descriptor, "w")) as file:
            yield file
            file.flush()
            os.fsync(descriptor)
            try:
                _give_name(descriptor, path)
            except FileExistsError:  # only a rename can replace a file
                with replacing(path, replace) as draft:
                    _give_name(descriptor, draft)


@contextlib.contextmanager
def replacing(path: Path, replace: bool = True) -> Iterator[Path]:
    """A name at which to make a file or a folder, which then takes the place of `path`.

    What is replaced hands on its permissions. Without `replace`, nothing is. A folder replaces
    only an empty one.

    The draft lies in a hidden folder beside `path`. If this process is killed, the next draft that
    this machine makes beside it removes that folder. Another machine's does so after a day.
    """
    with naming_full_disk(path), hidden_folder(path) as folder:
        draft = folder / f"draft{path.suffix.lower()}"
        yield draft
        for each in (draft, *draft.rglob("*")):
            if each.is_file():
                with each.open("rb") as file:
                    os.fsync(file.fileno())
        with _blaming(path):
            if not replace and os.path.lexists(path):
                raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
            if path.exists():
                _hand_on_permissions(path, draft)
            draft.replace(path)


def _hand_on_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    # Only root may give a file away, and some file systems have no permissions at all.
    for owners in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(new, *owners)
    with contextlib.suppress(OSError):
        new.chmod(status.st_mode & 0o777)


@contextlib.contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """Turns a full disk into an `OSError` about `path`, even from a library with its own errors."""
    try:
        yield
    except Exception as error:
        for code in _NO_ROOM:
            if getattr(error, "errno", None) == code or f" {os.strerror(code)}" in str(error):
                raise OSError(code, os.strerror(code), str(path)) from error
        raise


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """The user has never heard of the draft."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


class _File(io.FileIO):
    """Remembers why a write failed, because a library may hide that, as lazrs does."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise


@contextlib.contextmanager
def _buffered(raw: _File) -> Iterator[BinaryIO]:
    try:
        with io.BufferedWriter(raw) as file:
            yield file
    except Exception:
        if raw.failure:
            raise raw.failure from None
        raise


def _nameless_file(folder: Path) -> int | None:
    if not (hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd")):
        return None
    try:
        return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except OSError:
        return None


def _give_name(descriptor: int, path: Path) -> None:
    # The absolute source makes `src_dir_fd` irrelevant, but without one Python links the link.
    with _blaming(path):
        os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


@contextlib.contextmanager
def hidden_folder(path: Path, mode: int = 0o700) -> Iterator[Path]:
    """A folder beside `path`, which goes when the block ends, or else as a draft's does."""
    _remove_abandoned_drafts(path.absolute().parent)
    folder = path.absolute().parent / f"{_PREFIX}{uuid.uuid4().hex}"
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with _blaming(path):
            folder.mkdir(mode)
        with contextlib.suppress(OSError):  # some file systems have no locks
            stack.enter_context(_locked(folder))
            (folder / _LOCKED_HERE).touch()
        yield folder


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Fails if another holds the lock. The system frees it however its holder ends."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned_drafts(parent: Path) -> None:
    for folder in parent.glob(_PREFIX + "[0-9a-f]" * 32):
        with contextlib.suppress(OSError):  # its writer holds the lock, or has just finished
            if (folder / _LOCKED_HERE).exists():
                with _locked(folder):
                    shutil.rmtree(folder)
            elif _idle_seconds(folder) > _STALE_SECONDS:
                shutil.rmtree(folder)


def _idle_seconds(folder: Path) -> float:
    return time.time() - max(each.lstat().st_mtime for each in (folder, *folder.rglob("*")))
