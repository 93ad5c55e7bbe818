"""`train`: from scans and settings to a classifier."""

import contextlib
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from ..._toolkit import integer, naming_full_disk, printable, printable_errors
from ...io._toolkit import METRE
from .._classifier import Classifier, PathLike, UnitNames, load
from .._inference.engine import Engine
from .._networks import ScanPointClassifier
from .._paths import check_output, identity, sources_of
from .._reading import unit_conversion
from .._reading.scan import Scan
from .._reading.scratch import store
from .checkpoint import checkpoint_path
from .loop import fit, own_random_state
from .replicas import find_strategy, is_chief
from .settings import needs_and_voxel_size, network_config

DEFAULT_STEPS = 500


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
    units = unit_conversion.as_units(unit)
    sources = sources_of(files, "files", shallow=True)
    checked = [] if validate is None else sources_of(validate, "validate")
    scans, held_out = (
        [Scan(source, class_field, name, units) for name, source in each]
        for each in (sources, checked)
    )
    path = None if output is None else Path(output)
    strategy = strategy or find_strategy()
    start, start_file = _starting_model(start_from)
    if path:
        is_start = start_file is not None and identity(start_file) == identity(path)
        inputs = [Path(scan.name) for scan in (*scans, *held_out)]
        check_output(path, [".keras"], inputs, overwrite or not is_start)
    needs, size = needs_and_voxel_size(scans, start, classes, voxel_size, attributes, class_field)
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
            log(unit_conversion.assumption(unstated, (needs.unit or METRE).name))
        checkpoint = checkpoint_path(path) if path else None
        config = network_config(clouds, needs, size, start)
        run = {"steps": steps, "seed": seed, "strategy": strategy, "checkpoint": checkpoint}
        classifier = Classifier(Engine(fit(config, clouds, start=start, log=log, **run)))
        if not is_chief(strategy):
            return classifier
        if path and checkpoint:
            classifier.save(path)
            checkpoint.unlink(missing_ok=True)
            log(f"Saved {printable(path)}")
    if checked:
        scores = classifier.evaluate([x for _, x in checked], unit=unit, class_field=class_field)
        for line in str(scores).splitlines():
            log(line)
    return classifier


def _starting_model(
    given: Classifier | PathLike | None,
) -> tuple[ScanPointClassifier | None, Path | None]:
    """And the file that it came from."""
    if given is None:
        return None, None
    classifier = given if isinstance(given, Classifier) else load(given)
    if classifier._engine.is_quantized:
        raise ValueError("start_from: is quantized. Fine-tune the float model that it came from.")
    if not classifier._engine.features.can_train:
        raise ValueError(
            "start_from: a model of release 0.1 has another network, and cannot be fine-tuned. "
            "Start from aerial, or train anew."
        )
    return classifier.model, classifier._file
