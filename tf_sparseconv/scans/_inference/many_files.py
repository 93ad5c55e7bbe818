"""Classifying many files, here or on a cluster."""

import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._paths import Job
from .._scores import Scores
from . import dask_workers
from .engine import Engine, Progress
from .one_file import FileResult, Options, Outcome, attempt, failure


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
    sizes = {job.source: 1 + _size(job.source) for job in left}
    done, total = 0, sum(sizes.values())

    def within_file(size: int, share: float) -> None:
        progress((done + share * size) / total)

    def here() -> Iterator[Outcome]:
        for job in left:
            yield attempt(engine, job, options, functools.partial(within_file, sizes[job.source]))

    worked = (
        dask_workers.outcomes(client, engine, left, options)
        if client is not None and left
        else here()
    )
    outcomes = {}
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


def _without_work(job: Job, skip_existing: bool) -> FileResult | None:
    if job.clash:
        reason = f"{job.source}: would be written to {job.target}, as {job.clash} is. Rename one."
        return failure(job.source, job.target, ValueError(reason))
    if skip_existing and os.path.isfile(job.target):  # a copy is whole once it has a name
        return FileResult(job.source, job.target, "skipped")
    return None


def _size(path: Path) -> int:
    return path.stat().st_size if os.path.exists(path) else 0
