"""Which files to read, and where to write."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..io._formats import FORMATS, copy_name, is_point_file
from ._sources import Scan, is_path
from ._warnings import warn


@dataclasses.dataclass(frozen=True)
class Job:
    """`clash` is an earlier file of the same folder whose copy has the same name."""

    source: Path
    target: Path
    clash: Path | None = None


def listed(given: Any, name: str) -> list[Any]:
    """One path or scan, or several, as a list."""
    is_one = is_path(given) or not isinstance(given, Sequence | Iterator | set)
    found = [given] if is_one else sorted(given) if isinstance(given, set) else list(given)
    if not found:
        raise ValueError(f"{name}: expected at least one file, but got none.")
    return found


def scans_of(files: Any, class_field: str | None, name: str, shallow: bool = False) -> list[Scan]:
    """A folder stands for the scans in it. Points in memory are named by their place."""
    given, scans = listed(files, name), []
    for index, each in enumerate(given):
        if is_path(each):
            paths = _expanded(Path(each), len(given) > 1, shallow=shallow)
            scans += [Scan(path, class_field) for path in paths]
        else:
            scans.append(Scan(each, class_field, f"{name}[{index}]"))
    if not scans:
        raise ValueError(f"{name}: none of these is a point file.")
    return scans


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
    """With `shallow`, subfolders count only where there are no scans beside them."""
    entries = [each for each in sorted(folder.iterdir()) if not each.name.startswith(".")]
    files = [each for each in entries if each.suffix.lower() in FORMATS and not each.is_dir()]
    yield from (scans := [each for each in files if _is_scan(each)])
    for each in (each for each in entries if each.is_dir() and each.resolve() not in visited):
        visited.add(each.resolve())  # links can make a loop
        if shallow and scans:
            warn(f"{each}: is a folder among scans, and is skipped. Name it to train on it too.")
        elif not os.access(each, os.R_OK | os.X_OK):
            warn(f"{each}: cannot be read, and is skipped.")
        else:
            yield from _inside(each, shallow, visited)


def _is_scan(path: Path) -> bool:
    if is_point_file(path) and FORMATS[path.suffix.lower()].copy_suffixes:
        return True
    warn(f"{path}: is not a point file that can hold classes, and is skipped.")
    return False


def is_one_to_one(inputs: Sequence[Path], output: Path) -> bool:
    """Whether `output` names a file, and not a folder."""
    return len(inputs) == 1 and not (inputs[0].is_dir() or output.is_dir() or not output.suffix)


def jobs_for(inputs: Sequence[Path], output: Path) -> list[Job]:
    """Finds, before any work is done, what would stop the results from being written."""
    if is_one_to_one(inputs, output):
        inputs[0].stat()
        check_output(output, inputs=inputs)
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
            within = source.parent.relative_to(given) if given.is_dir() else Path()
            target = output / within / copy_name(source)
            first_given, first = taken.setdefault(target, (given, source))
            if first is source or (first_given is given and first != source):
                jobs.append(Job(source, target, None if first is source else first))
            elif not first.samefile(source):
                raise ValueError(f"{first} and {source}: would both be written to {target}.")
    if not jobs:
        raise ValueError("inputs: none of these is a point file.")
    sources = {_identity(job.source) for job in jobs} - {None}
    for job in (job for job in jobs if _identity(job.target) in sources):
        raise ValueError(f"{job.target}: is also an input, and will not be overwritten.")
    return jobs


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None


def check_output(path: Path, suffixes: Sequence[str] = (), inputs: Sequence[Path] = ()) -> None:
    """Refuses a file's name that could not, or should not, be written to."""
    if path.exists() and _identity(path) in map(_identity, inputs):
        raise ValueError(f"{path}: is also an input, and will not be overwritten.")
    if suffixes and path.suffix.lower() not in suffixes:
        raise ValueError(f"{path}: expected a name that ends in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise ValueError(f"{path}: is a folder.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ValueError(f"{path}: its folder does not exist, or cannot be written to.")
