"""Writing the classified copy of one file."""

import dataclasses
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from ..._toolkit import naming_full_disk, printable
from ...io._toolkit import Units, candidates, check_copy, copy_with, find
from .._classes import first_codes
from .._paths import Job
from .._reading import unit_conversion
from .._reading.scan import CLASS_FIELDS, Scan
from . import borders
from .engine import KEPT, PREDICTED, UNPLACED, Engine, Progress, Stored


@dataclasses.dataclass(frozen=True)
class FileResult:
    """What `Classifier.predict_files` or `evaluate` did with one file.

    Attributes:
        source: The file that was read.
        output: Its classified copy. `evaluate` makes none.
        status: `"written"`, `"skipped"` because the copy existed, `"scored"` or `"failed"`.
        counts: How many points were given each class, by its name.
        kept: How many kept their class: withheld points, and those with a code that is kept.
        unplaced: How many rows had no finite position, and stayed as they were.
        error: Why it failed.
        assumed_unit: The unit that the file was taken to be in, if it states none.
    """

    source: Path
    output: Path | None
    status: str
    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    kept: int = 0
    unplaced: int = 0
    error: Exception | None = None
    assumed_unit: str | None = None


@dataclasses.dataclass(frozen=True)
class Options:
    """Those of `predict_files`. `sample_points` is how many of each file's are to be drawn."""

    keep: list[int]
    confidence: bool
    class_field: str | None
    unit: Units | None
    overwrite: bool
    tile_points: int
    sample_points: int


@dataclasses.dataclass(frozen=True)
class Outcome:
    """All that travels back from a worker. `sample` has x, y, z and the label of some points."""

    result: FileResult
    doubts: list[Warning] = dataclasses.field(default_factory=list)
    sample: np.ndarray = dataclasses.field(default_factory=lambda: np.empty((0, 4)))


def failure(source: Path, target: Path | None, error: Exception) -> FileResult:
    """Its error names the file, whatever raised it, and has no traceback that could hold tiles."""
    if isinstance(error, OSError) and error.filename:
        named: Exception = OSError(error.errno, error.strerror, error.filename)
    else:
        reason = str(error)
        if not isinstance(error, ValueError | ImportError):  # TensorFlow's last line has the cause
            reason = ": ".join([type(error).__name__, *reason.strip().splitlines()[-1:]])
        is_named = reason.startswith((f"{source}: ", f"{target}: "))
        kind = next((x for x in (ImportError, MemoryError) if isinstance(error, x)), ValueError)
        named = kind(printable(reason if is_named else f"{source}: {reason}"))
    return FileResult(source, target, "failed", error=named)


def write_border(engine: Engine, source: Path, border: Path, options: Options) -> borders.Bounds:
    def opened() -> AbstractContextManager[Stored]:
        scan = Scan(source, options.class_field, unit=options.unit)
        return engine.stored(scan, border.parent, options.keep)

    return borders.write_of(engine, opened, border)


def attempt(
    engine: Engine, job: Job, options: Options, progress: Progress = lambda share: None
) -> Outcome:
    """Raises nothing about the file, so that one bad file cannot cost a night's work."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            outcome = _write(engine, job, options, progress)
        except Exception as error:
            outcome = Outcome(failure(job.source, job.target, error))
    doubts = {str(each.message): each.message for each in caught}
    outcome.doubts.extend(each for each in doubts.values() if isinstance(each, Warning))
    return outcome


def _write(engine: Engine, job: Job, options: Options, progress: Progress) -> Outcome:
    scan = Scan(job.source, options.class_field, unit=options.unit, is_copied=True)
    check_copy(job.source, job.target, {})
    job.target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the output, because the system's temporary folder is often small, or is memory.
    with (
        naming_full_disk(job.target),
        engine.stored(scan, job.target.parent, options.keep) as stored,
    ):
        old_field = scan.class_field()
        field = old_field or options.class_field or CLASS_FIELDS[0]
        extra = find(scan.name, scan.fields, ["confidence"], notes=False) or "confidence"
        if options.confidence and candidates([field], [extra], notes=False):
            raise ValueError(f"class_field: {field} is the name that the confidence gets.")
        table = first_codes(engine.model.classes)

        def columns(codes: np.ndarray, confidence: np.ndarray) -> dict[str, np.ndarray]:
            return {field: codes, **({extra: confidence} if options.confidence else {})}

        check_copy(job.source, job.target, columns(table.astype(np.uint8), np.array([0.5], "f4")))
        margin = borders.margin(engine, stored.cloud, job.borders)
        engine.classify(scan.name, stored.cloud, options.tile_points, progress, margin)
        counts, fates = np.zeros(256, np.int64), np.zeros(3, np.int64)

        def changes() -> Iterator[dict[str, np.ndarray]]:
            for codes, confidence, fate in engine.results(stored):
                counts[:] += np.bincount(codes[fate == PREDICTED], minlength=len(counts))
                fates[:] += np.bincount(fate, minlength=len(fates))
                stays = fate != PREDICTED if old_field else fate == UNPLACED
                yield columns(np.ma.masked_array(codes, stays), confidence)

        copy_with(job.source, job.target, changes(), options.overwrite)
        names = [each["name"] for each in engine.model.classes]
        by_name = dict(zip(names, counts[table].tolist(), strict=True))
        kept, unplaced = fates[[KEPT, UNPLACED]].tolist()
        unit = unit_conversion.assumed(scan.units, engine.needs.unit)
        result = FileResult(job.source, job.target, "written", by_name, kept, unplaced, None, unit)
        return Outcome(result, sample=_sample(stored, options.sample_points))


def _sample(stored: Stored, most: int) -> np.ndarray:
    parts = [np.empty((0, 4))]
    for points, _ in stored.cloud.pieces() if most else ():
        some = points[:: 1 + len(stored.cloud) // most]
        parts.append(np.column_stack([some["position"], some["predicted"]]))
    return np.concatenate(parts)
