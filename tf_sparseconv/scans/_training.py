"""`train`: from scans and settings to a classifier."""

import contextlib
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import tensorflow as tf

from .._arguments import integer
from .._atomic import naming_full_disk
from .._printable import printable, printable_errors
from ..io._names import candidates
from ..io._units import METRE, Unit
from ..models._scan_classifier import POINT_PLANES, ScanPointClassifier
from . import _replicas, _tiles, _units
from ._checkpoint import checkpoint_path
from ._classes import as_classes, by_name
from ._classifier import Classifier, PathLike, UnitNames, load
from ._fitting import fit, own_random_state
from ._inference import Engine
from ._paths import check_output, identity, sources_of
from ._point_features import COLOURS, USUAL_ATTRIBUTES, names_for
from ._scores import of_files
from ._sources import CLASS_FIELDS, Needs, Scan
from ._store import Cloud, store
from ._summary import spread

DEFAULT_STEPS = 500
_DEFAULT_VOXEL = 0.5  # metres
_SHORT_NAMES = {"rgb": COLOURS[:3], "colour": COLOURS[:3], "color": COLOURS[:3], "none": ()}


@printable_errors()
@own_random_state()
def train(
    files: Any,
    classes: Mapping[str, Sequence[int]] | None = None,
    voxel_size: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    start_from: Classifier | PathLike | None = None,
    attributes: Sequence[str] | None = None,
    *,
    class_field: str | None = None,
    unit: UnitNames = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    validate: Any = None,
    strategy: tf.distribute.Strategy | None = None,
    log: Callable[[str], None] | None = None,
) -> Classifier:
    """Trains a classifier on scans whose points have classes.

    Args:
        files: Files, folders, or scans in memory as for `Classifier.predict`.
        classes: Each class's codes by its name, such as `{"ground": [2], "plants": [5, 3, 4]}`. The
            first code is the one that is written. Points with other codes are not learnt from.
        voxel_size: In the model's unit. By default 0.5 metres.
        steps: By default 500. The time follows this, and hardly the amount of data.
        seed: The same seed gives the same model on the same machine.
        start_from: A classifier, its path or `"aerial"`, to fine-tune. It is left as it is. Its
            unit is kept, and its classes, voxel size and attributes become the defaults.
        attributes: What the network sees besides positions, such as `["intensity", "rgb"]`. By
            default: intensity, return number and number of returns, where all files have them.
        class_field: The column of codes. By default `classification`, `class` or `label`.
        unit: That of all the scans, as for `Classifier.predict`. The model's unit is that of
            `start_from`, or else this one, or else that of the first scan that states one.
        output: A `.keras` file to save to. With it, the same call resumes a run that was stopped.
        overwrite: Lets `output` be the file of `start_from`, which is then lost.
        validate: Further scans. They are checked before training, and their scores are logged.
        strategy: By default the current one, or else the cluster in `TF_CONFIG`, or all GPUs.
        log: Is called with each line of progress. Pass `print` to see them.
    """
    steps = DEFAULT_STEPS if steps is None else integer(steps, "steps")
    seed, log = integer(seed, "seed", 0, 2**32 - 1), log or (lambda line: None)
    units = _units.as_units(unit)
    scans, held_out = (
        [Scan(source, class_field, name, units) for name, source in sources]
        for sources in (
            sources_of(files, "files", shallow=True),
            [] if validate is None else sources_of(validate, "validate"),
        )
    )
    path = None if output is None else Path(output)
    strategy = strategy or _replicas.find_strategy()
    start, start_file = _starting_model(start_from)
    if path:
        is_start = start_file is not None and identity(start_file) == identity(path)
        inputs = [Path(scan.name) for scan in (*scans, *held_out)]
        check_output(path, [".keras"], inputs, overwrite or not is_start)
    needs, size = _settings(scans, start, classes, voxel_size, attributes, class_field)
    # Beside the output, because the system's temporary folder is often small, or is memory.
    with (
        naming_full_disk(path) if path else contextlib.nullcontext(),
        tempfile.TemporaryFile(dir=path and path.parent) as scratch,
    ):
        clouds, tests = (
            [
                store(scratch, x.pieces(needs, True), size, needs.classes, needs.attributes, x.name)
                for x in each
            ]
            for each in (scans, held_out)
        )
        if tests and not any(cloud.runs["labelled"].any() for cloud in tests):
            raise ValueError("validate: no point in these files has a code of the classes.")
        clouds = [cloud for cloud in clouds if len(cloud)]
        replicas = strategy.num_replicas_in_sync
        where = f", on {replicas} devices" if replicas > 1 else ""
        log(f"Training on {sum(map(len, clouds)):,} points{where}.")
        if unstated := [scan.name for scan in (*scans, *held_out) if not scan.units.horizontal]:
            log(_units.assumption(unstated, (needs.unit or METRE).name))
        checkpoint = checkpoint_path(path) if path else None
        config = _config(clouds, needs, size, start)
        run = {"steps": steps, "seed": seed, "strategy": strategy, "checkpoint": checkpoint}
        engine = Engine(fit(config, clouds, start=start, log=log, **run))
        classifier = Classifier(engine)
        if not _replicas.is_chief(strategy):
            return classifier
        if path and checkpoint:
            classifier.save(path)
            checkpoint.unlink(missing_ok=True)
            log(f"Saved {printable(path)}")
        scores = {x.name: engine.scores(x, cloud) for x, cloud in zip(held_out, tests, strict=True)}
        for line in str(of_files(scores)).splitlines() if scores else ():
            log(line)
    return classifier


def _starting_model(
    given: Classifier | PathLike | None,
) -> tuple[ScanPointClassifier | None, Path | None]:
    """And the file that it came from."""
    if given is None:
        return None, None
    classifier = given if isinstance(given, Classifier) else load(given)
    model = classifier.model
    if classifier._engine.is_quantized:
        raise ValueError("start_from: is quantized. Fine-tune the float model that it came from.")
    if not isinstance(model, ScanPointClassifier):
        raise ValueError(
            "start_from: a model of release 0.1 has another network, and cannot be fine-tuned. "
            "Start from aerial, or train anew."
        )
    return model, classifier._file


def _settings(
    scans: Sequence[Scan],
    start: ScanPointClassifier | None,
    classes: Any,
    voxel_size: Any,
    attributes: Any,
    class_field: str | None,
) -> tuple[Needs, float]:
    """What is to be read from the scans, and the voxel size."""
    unit: Unit | None = next((x.units.horizontal for x in scans if x.units.horizontal), None)
    if start:
        unit = _units.of_model(start) or unit
    if voxel_size is None:
        voxel_size = start.voxel_size if start else _DEFAULT_VOXEL / ((unit and unit.metres) or 1)
    if not (isinstance(voxel_size, Real) and 0 < float(voxel_size) < math.inf):
        raise ValueError(
            f"voxel_size: expected a positive number such as 0.5, but got {voxel_size!r}."
        )
    if attributes is not None:
        required = names = _attribute_names(attributes, class_field)
    else:
        names = [each["name"] for each in start.attributes] if start else list(USUAL_ATTRIBUTES)
        required = [name for name in names if name not in USUAL_ATTRIBUTES]
    named = as_classes(by_name(start.classes) if start and classes is None else classes)
    return Needs(names, required, unit, named), float(voxel_size)


def _attribute_names(given: Any, class_field: str | None) -> list[str]:
    """In our spelling, for those that we know."""
    words = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(word, str) and word for word in words):
        raise ValueError(f"attributes: expected names such as intensity, but got {given!r}.")
    names: list[str] = []
    for word in (name for each in words for name in _SHORT_NAMES.get(each.lower(), [each])):
        if candidates([word], [class_field] if class_field else CLASS_FIELDS):
            raise ValueError(f"attributes: {word} holds the classes that are to be learnt.")
        if candidates(["x", "y", "z", "density"], [word]):
            raise ValueError(f"attributes: the network always sees {word}. Leave it out.")
        if not candidates(names, [word], notes=False):
            names += candidates((*USUAL_ATTRIBUTES, *COLOURS), [word]) or [word]
    return names


def _config(
    clouds: Sequence[Cloud], needs: Needs, voxel_size: float, start: ScanPointClassifier | None
) -> dict[str, Any]:
    """The network's arguments. An attribute that never varies can teach nothing."""
    summaries = [cloud.summary for cloud in clouds]
    spreads = {name: spread(summaries, name) for name in needs.attributes}
    if constant := [name for name in needs.required if not spreads[name][1]]:
        raise ValueError(f"attributes: {constant[0]} is the same for every training point.")
    used = [name for name in spreads if spreads[name][1] and all(name in x for x in summaries)]
    means = {name: [spread([each], name)[0] for each in summaries] for name in used}
    means["density"] = [_tiles.density(cloud, voxel_size) for cloud in clouds]
    # The starting weights expect an attribute on the scale on which they learnt it.
    known = {each["name"]: dict(each) for each in start.attributes} if start else {}
    return {
        "voxel_size": voxel_size,
        "features": [{"name": name} for name in names_for(used)],
        "classes": needs.classes,
        "attributes": [
            known.get(name, {"name": name, "mean": mean, "deviation": deviation})
            for name, (mean, deviation) in spreads.items()
        ],
        "ranges": {name: [min(values), max(values)] for name, values in means.items() if values},
        "planes": list(start.planes if start else POINT_PLANES),
        "unit": needs.unit and needs.unit.name,
        "unit_length": needs.unit and needs.unit.metres,
    }
