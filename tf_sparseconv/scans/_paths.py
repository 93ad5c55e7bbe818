"""Which files to read, and where to write."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..io._toolkit import FORMATS, copy_name, is_point_file
from ._reading.scan import is_path
from ._warnings import warn


@dataclasses.dataclass(frozen=True)
class Job:
    """`clash` is an earlier file of the same folder whose copy has the same name.

    `borders` are its own and then its neighbours', if it has any.
    """

    source: Path
    target: Path
    clash: Path | None = None
    borders: tuple[Path, ...] = ()


def listed(given: Any, name: str) -> list[Any]:
    """One path or scan, or several, as a list."""
    is_one = is_path(given) or not isinstance(given, Sequence | Iterator | set)
    found = [given] if is_one else sorted(given) if isinstance(given, set) else list(given)
    if not found:
        raise ValueError(f"{name}: expected at least one file, but got none.")
    return found


def sources_of(files: Any, name: str, shallow: bool = False) -> list[tuple[str, Any]]:
    """Each scan, after its name. A folder stands for those in it."""
    given, sources = listed(files, name), []
    for index, each in enumerate(given):
        if is_path(each):
            paths = _expanded(Path(each), len(given) > 1, shallow=shallow)
            sources += [(str(path), path) for path in paths]
        else:
            sources.append((f"{name}[{index}]", each))
    if not sources:
        raise ValueError(f"{name}: none of these is a point file.")
    return sources


def _expanded(
    path: Path, among_others: bool, shallow: bool = False, without: Path | None = None
) -> list[Path]:
    path.stat()
    if not path.is_dir():
        return [path] if not among_others or _is_scan(path) else []
    found = list(
        _inside(path, shallow, {path.resolve(), *([without.resolve()] if without else [])})
    )
    if not found:
        raise ValueError(f"{path}: has no file whose name ends in {', '.join(FORMATS)}.")
    return found


def _inside(folder: Path, shallow: bool, visited: set[Path]) -> Iterator[Path]:
    """With `shallow`, subfolders count only where there are no scans beside them.

    A folder that cannot be listed is given in place of its scans, and fails as a bad file does.
    """
    try:
        entries = [each for each in sorted(folder.iterdir()) if not each.name.startswith(".")]
    except OSError:
        yield folder
        return
    folders = dict.fromkeys(filter(_may_be_folder, entries))
    files = [each for each in entries if each.suffix.lower() in FORMATS and each not in folders]
    yield from (scans := [each for each in files if _is_scan(each)])
    for each in (each for each in folders if each.resolve() not in visited):
        visited.add(each.resolve())  # links can make a loop
        if shallow and scans:
            warn(f"{each}: is a folder among scans, and is skipped. Name it to train on it too.")
        else:
            yield from _inside(each, shallow, visited)


def _may_be_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:
        return True


def _is_scan(path: Path) -> bool:
    # Opening a pipe would wait for ever.
    if not path.is_fifo() and is_point_file(path) and FORMATS[path.suffix.lower()].copy_suffixes:
        return True
    warn(f"{path}: is not a point file that can hold classes, and is skipped.")
    return False


def is_one_to_one(inputs: Sequence[Path], output: Path) -> bool:
    """Whether `output` names a file, and not a folder."""
    return len(inputs) == 1 and not (inputs[0].is_dir() or output.is_dir() or not output.suffix)


def jobs_for(inputs: Sequence[Path], output: Path, may_exist: bool) -> list[Job]:
    """Finds, before any work is done, what would stop the results from being written."""
    if is_one_to_one(inputs, output):
        inputs[0].stat()
        check_output(output, (), inputs, may_exist)
        return [Job(inputs[0], output)]
    nearest = next(each for each in (output, *output.absolute().parents) if each.exists())
    is_files_name = output.suffix.lower() in FORMATS and not any(
        map(Path.is_dir, [output, *inputs])
    )
    if is_files_name or not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise ValueError(f"{output}: expected a folder to write to, as the last argument.")
    jobs: list[Job] = []
    taken: dict[Path, tuple[Path, Path]] = {}
    for given in inputs:
        if given.is_dir() and output.exists() and output.samefile(given):
            raise ValueError(f"{output}: is also an input, and will not be overwritten.")
        for source in _expanded(given, len(inputs) > 1, without=output):
            within = source.relative_to(given).parent if given.is_dir() else Path()
            target = output / within / copy_name(source)
            first_given, first = taken.setdefault(target, (given, source))
            if first is source or (first_given is given and first != source):
                jobs.append(Job(source, target, None if first is source else first))
            elif not first.samefile(source):
                raise ValueError(f"{first} and {source}: would both be written to {target}.")
    if not jobs:
        raise ValueError("inputs: none of these is a point file.")
    targets = [job.target for job in jobs if os.path.isfile(job.source)]  # the others will fail
    _refuse_loss(targets, [job.source for job in jobs], may_exist)
    return jobs


def check_output(
    path: Path, suffixes: Sequence[str] = (), inputs: Sequence[Path] = (), overwrite: bool = True
) -> None:
    """Refuses a file's name that could not, or should not, be written to."""
    _refuse_loss([path], inputs, overwrite)
    if suffixes and path.suffix.lower() not in suffixes:
        raise ValueError(f"{path}: expected a name that ends in {' or '.join(suffixes)}.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ValueError(f"{path}: its folder does not exist, or cannot be written to.")


def _refuse_loss(targets: Iterable[Path], inputs: Iterable[Path], overwrite: bool) -> None:
    """The one place that decides what may be replaced."""
    existing, read = list(filter(os.path.lexists, targets)), set(map(identity, inputs)) - {None}
    for path in existing:
        if identity(path) in read:
            raise ValueError(f"{path}: is also an input, and will not be overwritten.")
        if path.is_dir():
            raise ValueError(f"{path}: is a folder.")
    if existing and not overwrite:
        more = f", as do {len(existing) - 1:,} more of the outputs" * (len(existing) > 1)
        raise ValueError(
            f"{existing[0]}: exists{more}. Choose another output, or replace it with "
            "overwrite=True or --overwrite."
        )


def identity(path: Path) -> tuple[int, int] | None:
    """The same for all names of one file."""
    return (path.stat().st_dev, path.stat().st_ino) if os.path.exists(path) else None
