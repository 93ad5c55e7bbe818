"""Classifying many files, here or on a cluster."""

import contextlib
import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._toolkit import hidden_folder, naming_full_disk
from .._paths import Job
from .._scores import Scores
from .borders import Bounds, neighbourhoods
from .dask_workers import Workers
from .engine import Engine, Progress
from .one_file import FileResult, Options, Outcome, attempt, failure, write_border

_BORDERS_SHARE = 6  # classifying takes about so many times as long as writing the borders


class FilesFailed(ValueError):
    """Some files could not be classified. All the others have been.

    Attributes:
        results: A `FileResult` for each file.
        scores: From `evaluate`: those of the other files, if any could be scored.
    """

    def __init__(self, results: Sequence[FileResult], scores: Scores | None = None) -> None:
        super().__init__(results, scores)
        self.results, self.scores = list(results), scores

    def __str__(self) -> str:
        errors = [str(each.error) for each in self.results if each.error]
        return "\n".join(
            [f"{len(errors)} of {len(self.results)} files could not be classified.", *errors]
        )


def run(
    engine: Engine,
    jobs: Sequence[Job],
    options: Options,
    skip_existing: bool,
    client: Any,
    on_file: Callable[[FileResult], None],
    progress: Progress,
) -> tuple[list[FileResult], np.ndarray]:
    """Each job's result, in their order, and the sample of their points."""
    settled = {job: result for job in jobs if (result := _without_work(job, skip_existing))}
    left = [job for job in jobs if job not in settled]
    workers = Workers(client, engine, options) if client is not None and left else None
    sizes = {job.source: 1 + _size(job.source) for job in left}
    # A file whose copy exists is still a neighbour, or a resumed run would give other bytes.
    sources = [job.source for job in jobs if not job.clash] if left and len(jobs) > 1 else []
    start = sum(sizes.values()) // _BORDERS_SHARE if sources else 0
    done, total = start, start + sum(sizes.values())

    def within_file(size: int, share: float) -> None:
        progress((done + share * size) / total)

    def here() -> Iterator[Outcome]:
        for job in left:
            yield attempt(engine, job, options, functools.partial(within_file, sizes[job.source]))

    outcomes = {}
    with _borders(
        engine, jobs, sources, options, workers, lambda x: progress(x * start / total)
    ) as near:
        left = [dataclasses.replace(job, borders=near.get(job.source, ())) for job in left]
        worked = workers.outcomes(left) if workers else here()
        for outcome in itertools.chain(map(Outcome, settled.values()), worked):
            result = outcome.result
            for doubt in outcome.doubts:
                warnings.warn(doubt, stacklevel=3)
            outcomes[result.source, result.output] = outcome
            on_file(result)
            done += sizes.get(result.source, 0)
            progress(done / total if total else 1.0)
    ordered = [outcomes[job.source, job.target] for job in jobs]
    return [each.result for each in ordered], np.concatenate([each.sample for each in ordered])


@contextlib.contextmanager
def _borders(
    engine: Engine,
    jobs: Sequence[Job],
    sources: Sequence[Path],
    options: Options,
    workers: Workers | None,
    progress: Progress,
) -> Iterator[dict[Path, tuple[Path, ...]]]:
    """Writes them among the outputs, and gives each source's neighbourhood."""
    if not sources:
        yield {}
        return
    output = Path(os.path.commonpath([job.target.absolute().parent for job in jobs]))
    output.mkdir(parents=True, exist_ok=True)
    # A cluster's workers may run as another user.
    with naming_full_disk(output), hidden_folder(output / "borders", 0o777) as folder:
        names = [folder / str(number) for number in range(len(sources))]
        here = (write_border(engine, *x, options) for x in zip(sources, names, strict=True))
        bounds: list[Bounds] = [None] * len(sources)
        for done, (number, found) in enumerate(
            workers.borders(sources, names) if workers else enumerate(here), 1
        ):
            bounds[number] = found
            progress(done / len(sources))
        groups = [source.parent for source in sources]
        yield dict(zip(sources, neighbourhoods(engine, names, bounds, groups), strict=True))


def _without_work(job: Job, skip_existing: bool) -> FileResult | None:
    if job.clash:
        reason = f"{job.source}: would be written to {job.target}, as {job.clash} is. Rename one."
        return failure(job.source, job.target, ValueError(reason))
    if skip_existing and os.path.isfile(job.target):  # a copy is whole once it has a name
        return FileResult(job.source, job.target, "skipped")
    return None


def _size(path: Path) -> int:
    return path.stat().st_size if os.path.exists(path) else 0
