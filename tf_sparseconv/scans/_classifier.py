"""A trained classifier, and all that can be done with one."""

import functools
import os
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from .. import serving
from .._toolkit import integer, printable, printable_errors, replacing
from . import _plot
from ._classes import by_name, first_codes, kept_codes
from ._inference import borders, many_files
from ._inference.engine import Engine, Stored
from ._inference.loading import model_file, read_engine
from ._inference.one_file import FileResult, Options, failure
from ._paths import check_output, is_one_to_one, jobs_for, listed, sources_of
from ._reading.scan import Scan, is_path
from ._reading.tiles import DEFAULT_POINTS
from ._reading.unit_conversion import as_units
from ._scores import Scores, of_files

PathLike = str | os.PathLike[str]
UnitNames = str | tuple[str, str] | None


class Prediction(NamedTuple):
    """A row for each point that was given, in the same order.

    Attributes:
        codes: uint8. The first code of each point's predicted class.
        confidence: float32. The probability that the network gives that class. It is 1 for a point
            that keeps its class, and 0 for one without a finite position.
    """

    codes: np.ndarray
    confidence: np.ndarray


@printable_errors()
def load(path: PathLike) -> "Classifier":
    """Opens a saved classifier. The name `"aerial"` gives the one that comes with the package."""
    classifier = Classifier(read_engine(Path(path)))
    classifier._file = model_file(Path(path)).absolute()
    return classifier


def _of_model(model: keras.Model) -> "Classifier":
    return Classifier(Engine(model))


class Classifier:
    """Gives the points of scans their classes. Get one from `train` or `load`.

    A scan that states its unit is converted to the model's. A point keeps a code that the model
    never learnt, other than 0 and 1. Withheld points keep theirs too, and the network sees neither
    them nor noise that is kept (the codes 7 and 18). A scan that is unlike the training data gives
    a `ScanWarning`.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._file: Path | None = None  # which it was loaded from

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_model, (self.model,)

    @property
    def classes(self) -> dict[str, list[int]]:
        """Each class's codes by its name. The first code is the one that is written."""
        return by_name(self._engine.model.classes)

    @property
    def voxel_size(self) -> float:
        """In `unit`."""
        return self._engine.model.voxel_size

    @property
    def unit(self) -> str | None:
        """Such as `"metre"` or `"foot"`, or None if no training file stated one."""
        return self._engine.model.unit

    @property
    def attributes(self) -> list[str]:
        """The attributes that are read from a scan, in the order in which an export takes them."""
        return list(self._engine.needs.attributes)

    @property
    def model(self) -> keras.Model:
        """The network."""
        return self._engine.model

    def __repr__(self) -> str:
        return f"Classifier({self.classes}, voxel_size={self.voxel_size}, unit={self.unit!r})"

    def describe(self) -> dict[str, str]:
        """Facts about the model, as text by their names. `tf-sparseconv info MODEL` prints them."""
        ranges = dict(self._engine.features.ranges)
        density = ranges.pop("density", None)
        means = [f"{name} {low:.4g} to {high:.4g}" for name, (low, high) in ranges.items()]
        facts = {
            "classes": " ".join(f"{k}={','.join(map(str, v))}" for k, v in self.classes.items()),
            "voxel size": f"{self.voxel_size:g}",
            "unit": self.unit or "not recorded",
            "attributes": ", ".join(ranges) or "none",
            "their means": ", ".join(means) and f"{', '.join(means)}, in the training scans",
            "density": density and "{:.3g} to {:.3g} points to the square unit".format(*density),
            "features": ", ".join(each["name"] for each in self.model.features),
            "weights": f"{self.model.count_params():,}",
        }
        return {name: printable(text) for name, text in facts.items() if text}

    def save(self, path: PathLike) -> None:
        """Writes a `.keras` file, whole or not at all."""
        check_output(Path(path), [".keras"])
        with replacing(Path(path)) as draft:
            self.model.save(draft)

    def quantized(self) -> "Classifier":
        """A copy whose wide convolutions compute in int8, which is faster on most processors."""
        if self._engine.is_quantized:
            return self
        model = type(self.model).from_config(self.model.get_config())
        model.set_weights(self.model.get_weights())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about the layers that stay in float
            model.quantize("int8")
        return _of_model(model)

    @printable_errors()
    def predict(
        self,
        points: Any,
        *,
        keep: Iterable[int] = (),
        reclassify: Iterable[int] = (),
        unit: UnitNames = None,
        tile_points: int = DEFAULT_POINTS,
    ) -> Prediction:
        """Classifies one scan, and changes nothing in it.

        Args:
            points: `sc.io.Points`, laspy's data, an array with named fields such as PDAL's, a dict
                of columns, an `[N, 3]` array of positions, or a file's path.
            keep: Codes that are already right. Points with these keep them.
            reclassify: Codes that the model never learnt, whose points are to get a new class too.
            unit: That of the positions: `"metre"`, `"foot"`, or a pair for across and up. The
                default is the one that the scan states, or else the model's.
            tile_points: The most points that go through the network at once.
        """
        kept, most = (
            kept_codes(self._engine.judged_codes, keep, reclassify),
            _as_tile_points(tile_points),
        )
        with self._engine.stored(Scan(points, unit=as_units(unit)), None, kept) as stored:
            self._engine.classify(stored.scan.name, stored.cloud, most)
            codes, confidence, _ = zip(*self._engine.results(stored), strict=True)
        return Prediction(np.concatenate(codes), np.concatenate(confidence))

    @printable_errors()
    def predict_files(
        self,
        inputs: PathLike | Iterable[PathLike],
        output: PathLike,
        keep: Iterable[int] = (),
        confidence: bool = False,
        skip_existing: bool = False,
        client: Any = None,
        *,
        overwrite: bool = False,
        reclassify: Iterable[int] = (),
        unit: UnitNames = None,
        class_field: str | None = None,
        tile_points: int = DEFAULT_POINTS,
        plot: PathLike | None = None,
        on_file: Callable[[FileResult], None] | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> list[FileResult]:
        """Writes a classified copy of each scan. A copy appears whole or not at all.

        Each scan sees a margin of those that adjoin it, so that no seams show between tiles.

        Args:
            inputs: Files or folders. A folder's subfolders are repeated in `output`.
            output: A folder. For a single file it may also be the copy's name.
            keep: Codes that are already right. Points with these keep them.
            confidence: Adds a float32 column or extra dimension named `confidence`.
            skip_existing: Leaves out the files whose copy exists.
            client: A Dask client, whose workers then share the files. The copies are the same.
            overwrite: Replaces the copies and the plot if they exist. An input is never replaced.
            reclassify: As for `predict`.
            unit: As for `predict`. It holds for all the files.
            class_field: The column to write the codes to. It is added if a file lacks it.
            tile_points: The most points that go through the network at once.
            plot: A `.png`, `.pdf` or `.svg` file, in which to draw the new copies from above.
            on_file: Is called with each file's result, as soon as there is one.
            progress: Is called now and then with the share of the work that is done.

        Raises:
            FilesFailed: Once all other files are done, if some could not be classified. If
                `output` is one file's name, that file's own error is raised.
        """
        paths, output = [Path(each) for each in listed(inputs, "inputs")], Path(output)
        may_exist = overwrite or skip_existing
        is_single, jobs = is_one_to_one(paths, output), jobs_for(paths, output, may_exist)
        if plot:
            _plot.check_plot(Path(plot), paths, overwrite)
        options = Options(
            kept_codes(self._engine.judged_codes, keep, reclassify),
            bool(confidence),
            class_field,
            as_units(unit),
            bool(overwrite),
            _as_tile_points(tile_points),
            1 + _plot.MOST_POINTS // len(jobs) if plot else 0,
        )
        hooks = on_file or _ignore, progress or _ignore
        results, sample = many_files.run(self._engine, jobs, options, skip_existing, client, *hooks)
        if plot and len(sample):
            panels = {", ".join(each.name for each in paths)[:60]: sample[:, 3].astype(int)}
            _plot.draw_points(Path(plot), sample[:, :3], panels, self.model.classes)
        if errors := [each.error for each in results if each.error]:
            raise errors[0] if is_single else many_files.FilesFailed(results)
        return results

    @printable_errors()
    def evaluate(
        self,
        files: Any,
        *,
        unit: UnitNames = None,
        class_field: str | None = None,
        tile_points: int = DEFAULT_POINTS,
    ) -> Scores:
        """Classifies scans that have classes already, and compares the two.

        Points whose code belongs to none of the model's classes are counted, but not scored. So
        are withheld ones.

        Args:
            files: Files, folders, or scans in memory as for `predict`.
            unit: As for `predict`. It holds for all the scans.
            class_field: The column of true codes. By default `classification`, `class` or `label`.
            tile_points: The most points that go through the network at once.

        Raises:
            FilesFailed: With the scores of the others, if some of several files are bad.
        """
        units, most = as_units(unit), _as_tile_points(tile_points)
        sources, by_file, results = sources_of(files, "files"), {}, []
        engine = self._engine

        def opened(name: str, source: Any) -> AbstractContextManager[Stored]:
            return engine.stored(Scan(source, class_field, name, units), None, classified=True)

        openers = [functools.partial(opened, *each) for each in sources]
        with borders.of_all(engine, openers, [name for name, _ in sources]) as neighbourhoods:
            for (name, source), near in zip(sources, neighbourhoods, strict=True):
                try:
                    with opened(name, source) as stored:
                        margin = borders.margin(engine, stored.cloud, near)
                        by_file[name] = engine.scores(stored.scan, stored.cloud, most, margin)
                    results.append(FileResult(Path(name), None, "scored"))
                except Exception as error:
                    if len(sources) == 1 or not is_path(source):
                        raise
                    results.append(failure(source, None, error))
        scores = of_files(by_file) if by_file else None
        if scores is None or any(each.error for each in results):
            raise many_files.FilesFailed(results, scores)
        if not scores.confusion.any():
            raise ValueError(f"files: no point in them has a code of the classes {self.classes}.")
        return scores

    def export(self, path: PathLike, **options: Any) -> None:
        """Writes a SavedModel, or an `.onnx` file, from raw points to codes.

        `options` are those of `sc.serving.export`, such as `portable=True`. The model takes
        `positions` in `unit`, and as `features` a column for each of `attributes`.
        """
        serving.export(
            self.model,
            path,
            voxel_size=self._engine.features.export_voxel_size,
            preprocess=self._engine.features.preprocess,
            channels=len(self.attributes),
            codes=first_codes(self.model.classes).tolist(),
            **options,
        )


def _as_tile_points(given: int) -> int:
    return integer(given, "tile_points", 1, 2**63 - 1)


def _ignore(_: object) -> None:
    pass
