"""The commands that work on scans, each a call of `sc.scans`. Their docstrings are their help."""

import contextlib
import importlib.util
import json as json_text
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from .. import scans
from .._toolkit import writing
from ..scans._toolkit import (
    check_output,
    check_plot,
    connect,
    draw_points,
    is_one_to_one,
    labels_of,
)
from ..serving import onnx_library, op_library
from . import _reports
from ._scene import CLASSES, generate_scene
from ._terminal import progress_bar, say, show_error

_DEMO_PLOT = Path("demo.png")
_QUIET_START = """
from _tf_sparseconv_command import without_start_up_notes
with without_start_up_notes():
    import tf_sparseconv
"""


def parse_classes(words: Sequence[str]) -> dict[str, list[int]]:
    classes = {}
    for word in re.sub(r"\s*([=,])\s*", r"\1", " ".join(words)).split():
        match = re.fullmatch(r"([^=,]+)=([0-9]{1,3}(?:,[0-9]{1,3})*)", word)
        codes = [int(code) for code in match[2].split(",")] if match else []
        if not match or max(codes) > 255:
            raise ValueError(
                "--classes: expected NAME=CODE[,CODE...] with codes from 0 to 255, such as "
                f"vegetation=5,3,4, but got {word!r}."
            )
        if match[1] in classes:
            raise ValueError(f"--classes: the name {match[1]} is given twice.")
        classes[match[1]] = codes
    if len(classes) < 2:
        raise ValueError("--classes: expected at least two, such as other=1 ground=2.")
    return classes


def demo(steps: int, seed: int, plot: Path | None) -> None:
    """Train on a generated scene, and classify another."""
    if plot is None and os.path.lexists(_DEMO_PLOT):
        say(f"{_DEMO_PLOT} exists, and is left as it is. To replace it, pass --plot {_DEMO_PLOT}.")
    elif plot is None and importlib.util.find_spec("matplotlib"):
        plot = _DEMO_PLOT
    if plot:
        check_plot(plot)
    seen, unseen = generate_scene(seed), generate_scene(seed + 1)
    one_device = tf.distribute.get_strategy()
    classifier = scans.train(seen, CLASSES, 0.5, steps, seed, strategy=one_device, log=say)
    say("", "On a generated scene that it has not seen:")
    say(*str(classifier.evaluate(unseen)).splitlines())
    if plot:
        codes = unseen.attributes["classification"], classifier.predict(unseen).codes
        truth, predicted = (labels_of(each, classifier.model.classes) for each in codes)
        panels = {"truth": truth, "predicted": predicted}
        draw_points(plot, unseen.positions, panels, classifier.model.classes)
        say(f"Drew {plot}")


def train(classes: Sequence[str] | None, validate: Sequence[Path], **options: Any) -> None:
    """Train a model on classified scans. If it is stopped, the same command goes on from there."""
    named = None if classes is None and options["start_from"] else parse_classes(classes or [])
    scans.train(classes=named, validate=validate or None, log=say, **options)


def _load(model: Path, int8: bool) -> scans.Classifier:
    classifier = scans.load(model)
    return classifier.quantized() if int8 else classifier


def predict(
    model: Path,
    source: Sequence[Path],
    output: Path,
    workers: int | None,
    scheduler: str | None,
    int8: bool,
    **options: Any,
) -> None:
    """Copy scans, or folders of them, giving each point its predicted class's first code."""
    for path in source:  # before the seconds that loading takes
        path.stat()
    classifier, is_single = _load(model, int8), is_one_to_one(source, output)

    def report(result: scans.FileResult) -> None:
        if result.status == "written":
            say(_reports.written(result))
        elif result.status == "skipped":
            say(f"Skipped {result.source}: {result.output} exists.")
        elif result.error and not is_single:
            show_error(result.error)

    with _client(workers, scheduler) as client, progress_bar() as progress:
        try:
            results = classifier.predict_files(
                source, output, client=client, on_file=report, progress=progress, **options
            )
        except scans.FilesFailed as error:  # each has been shown
            raise ValueError(str(error).splitlines()[0]) from None
    if options["plot"] and any(sum(each.counts.values()) for each in results):
        say(f"Drew {options['plot']}")


def _client(workers: int | None, scheduler: str | None) -> contextlib.AbstractContextManager[Any]:
    if workers:
        return scans.local_workers(workers, preload=[_QUIET_START])
    return connect(scheduler) if scheduler else contextlib.nullcontext()


def evaluate(
    model: Path,
    files: Sequence[Path],
    json: Path | None,
    plot: Path | None,
    int8: bool,
    **options: Any,
) -> None:
    """Score a model on classified scans: by class, by file, and as a confusion matrix."""
    if json:
        check_output(json, [".json"], [*files, model])
    if plot:
        check_plot(plot, [*files, model])
    try:
        scores = _load(model, int8).evaluate(files, **options)
    except scans.FilesFailed as failed:
        for error in (each.error for each in failed.results if each.error):
            show_error(error)
        if failed.scores:
            _report_scores(failed.scores, json, plot)
        raise ValueError(str(failed).splitlines()[0]) from None
    _report_scores(scores, json, plot)


def _report_scores(scores: scans.Scores, json: Path | None, plot: Path | None) -> None:
    say(*_reports.evaluation(scores))
    if json:
        with writing(json) as file:
            file.write(f"{json_text.dumps(scores.as_dict(), indent=2)}\n".encode())
        say(f"Wrote {json}")
    if plot:
        scores.plot(plot)
        say(f"Drew {plot}")


def export(model: Path, output: Path, portable: bool, mask: bool, int8: bool) -> None:
    """Write a SavedModel or an ONNX file that goes from raw points to class codes."""
    classifier = _load(model, int8)
    classifier.export(output, portable=portable, mask=mask)
    features = ", ".join(classifier.attributes) or "no columns"
    say(f"Wrote {output}. It takes positions, and as features {features}.")
    if mask:
        say("It also takes a mask. Make that false for noise and for withheld points.")
    else:
        say("Leave out noise and withheld points, or export with --mask.")
    if output.suffix.lower() == ".onnx":
        say(f"ONNX Runtime runs it as it is, and faster with the library {onnx_library()}")
    elif not portable:
        say(f"Load the ops first, from {op_library()}")
