"""A SavedModel or an ONNX file, from raw points to classes."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import _library
from .._arguments import as_integers, integer, same_rows, spatial_rank, voxel_sizes
from .._atomic import replacing
from .._portable import exporting
from .._trainer.model import declared_inputs
from ..models import CenterPoint
from ._clouds import add_clouds_endpoint, masked
from ._scores import ROW_FAULT, Scores, are_probabilities, point_scores

Cloud = tuple[tf.Tensor, tf.Tensor]  # positions and features
Preprocess = Callable[[tf.Tensor, tf.Tensor], Cloud]

_THRESHOLDS = 0.1, 0.7


def op_library() -> Path:
    """The shared library that a program must load before any SavedModel with our ops."""
    return _library.PATH


def export(
    model: keras.Model,
    path: str | os.PathLike[str],
    *,
    voxel_size: float | Sequence[float] | None = None,
    preprocess: Preprocess | None = None,
    channels: int | None = None,
    rank: int | None = None,
    codes: Sequence[int] | None = None,
    probabilities: bool = False,
    mask: bool = False,
    portable: bool = False,
    score_threshold: float = _THRESHOLDS[0],
    nms_threshold: float | None = _THRESHOLDS[1],
) -> None:
    """Writes a SavedModel that gives each point of one cloud a class, or finds the cloud's boxes.

    Its signature `serving_default`, in Python also `serve(positions, features)`, takes float64
    `positions [N, rank]` and float32 `features [N, channels]`, and gives int32 `classes [N]`.
    A point with a position or feature that is not finite is left out, and gets -1. So does one
    whose voxel the model has removed.

    For a `CenterPoint`, it gives the `boxes`, `scores` and `labels` of `detect` instead.

    A SavedModel also has `serve_clouds(positions, features, mask)`, whose inputs and outputs have
    a first axis that counts clouds. Use that one with a server that batches requests.

    Args:
        model: A model that gives a score for each class. Its output can be a sparse tensor on any
            voxels, or a plain tensor with a row for each input row. Or a `CenterPoint`.
        path: A folder that does not exist yet, or is empty. The model appears there only once it
            is complete. A name that ends in `.onnx` gives an ONNX file, as `export_onnx` does.
        voxel_size: For a model that takes `sc.Input`'s dict: each voxel gets the mean of its
            points' features, as in `sc.data.quantize`, and each point its voxel's class. Leave it
            out for a model that takes `sc.PointInput`'s dict.
        preprocess: A function in TensorFlow ops that turns the raw `(positions, features)` into
            those that the model was trained on. It must keep the number and order of the rows.
        channels: The number of raw features. By default, that of the model's input.
        rank: The number of axes. By default, that of the model's input, or else 3.
        codes: The number to give for each class, in place of its index.
        probabilities: Adds the output `probabilities`, float32 `[N, classes]`: the softmax of the
            scores, unless the model gives probabilities already. A point of class -1 has zeros.
        mask: Adds the input `mask`, bool `[N]`. The points for which it is false are left out.
        portable: Writes stock TensorFlow ops only, as `export_portable` does.
        score_threshold: For a `CenterPoint`, as in its `detect`.
        nms_threshold: Likewise.
    """
    path = Path(path)
    is_onnx = path.suffix.lower() == ".onnx"
    exporting.check_destination(path, is_onnx, "path")
    thresholds, is_detector = (score_threshold, nms_threshold), isinstance(model, CenterPoint)
    inputs = _declared_inputs(model, voxel_size)
    if channels is None and "features" not in inputs:
        raise ValueError(
            "channels: is needed, because a subclassed keras.Model declares no inputs."
        )
    channels = integer(inputs["features"].shape[1] if channels is None else channels, "channels", 0)
    rank = spatial_rank(_declared_rank(inputs) if rank is None else rank)
    sizes = None if voxel_size is None else voxel_sizes(voxel_size, rank)
    if is_detector and probabilities:
        raise ValueError("probabilities: does not apply, because a detector gives its scores.")
    if not is_detector and thresholds != _THRESHOLDS:
        raise ValueError("score_threshold: it and nms_threshold apply only to a CenterPoint.")

    def prepared(*cloud: tf.Tensor) -> Cloud:
        return preprocess(*cloud) if preprocess else (cloud[0], cloud[1])

    def score(cloud: Cloud) -> Scores:
        return point_scores(model, *cloud, sizes, "row_lengths" in inputs)

    def classify(cloud: Cloud, kept: tf.Tensor, shape: tf.Tensor) -> dict[str, tf.Tensor]:
        scores, rows = score(cloud)
        rows = tf.tensor_scatter_nd_update(tf.fill(shape, tf.constant(-1, tf.int64)), kept, rows)
        best = tf.argmax(scores, axis=1, output_type=tf.int32)
        outputs = {"classes": _of_rows(_coded(best, scores.shape[1], codes), rows, -1)}
        if probabilities:
            scores = tf.cast(scores, tf.float32)
            shares = scores if normalized else tf.nn.softmax(scores)
            outputs["probabilities"] = _of_rows(shares, rows, 0)
        return outputs

    def detect(cloud: Cloud) -> dict[str, tf.Tensor]:
        found = model.detect({"positions": cloud[0], "features": cloud[1]}, *thresholds)
        labels = _coded(found["labels"], len(model.classes), codes)
        return {"boxes": found["boxes"], "scores": found["scores"], "labels": labels}

    @tf.autograph.experimental.do_not_convert
    def serve(positions: tf.Tensor, features: tf.Tensor) -> dict[str, tf.Tensor]:
        features = same_rows(features, "features", positions, "positions")
        shape = tf.shape(positions, tf.int64)[:1]
        kept = tf.where(_finite_rows(positions) & _finite_rows(features))
        cloud = prepared(tf.gather_nd(positions, kept), tf.gather_nd(features, kept))
        return detect(cloud) if is_detector else classify(cloud, kept, shape)

    @tf.autograph.experimental.do_not_convert
    def serve_masked(positions: tf.Tensor, features: tf.Tensor, mask: tf.Tensor) -> Any:
        return serve(masked(positions, mask), features)

    signature = [
        tf.TensorSpec([None, rank], tf.float64, "positions"),
        tf.TensorSpec([None, channels], tf.float32, "features"),
    ]
    if not is_detector:
        scorer = tf.function(lambda *cloud: score(prepared(*cloud)), autograph=False)
        traced = scorer.get_concrete_function(*signature)
        sample = _sample_scores(traced, sizes or np.ones(rank), channels)
        normalized = probabilities and are_probabilities(traced.outputs[0], sample)
    signature += [tf.TensorSpec([None], tf.bool, "mask")] if mask else []
    function = serve_masked if mask else serve
    extend = functools.partial(add_clouds_endpoint, signature)
    if portable or is_onnx:
        return exporting.write(model, function, signature, path, is_onnx, extend)
    archive = keras.export.ExportArchive()
    archive.track(model)
    extend(archive, archive.add_endpoint("serve", function, signature))
    path.parent.mkdir(parents=True, exist_ok=True)
    # A server that watches the parent folder must never see half a model.
    with replacing(path) as draft:
        archive.write_out(os.fspath(draft), verbose=False)


def _declared_inputs(model: keras.Model, voxel_size: Any) -> Mapping[str, Any]:
    if not model.built:
        raise ValueError("model: has no weights yet. Train it, or call it on a batch.")
    inputs = declared_inputs(model)
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping) or not {"coordinates", "positions"} & set(inputs):
        raise ValueError("model: must take the dict of sc.Input or of sc.PointInput.")
    if "coordinates" in inputs and voxel_size is None:
        raise ValueError("voxel_size: is needed, because the model takes voxels.")
    if "positions" in inputs and voxel_size is not None:
        raise ValueError("voxel_size: does not apply, because the model takes points.")
    return inputs


def _declared_rank(inputs: Mapping[str, Any]) -> int:
    if "coordinates" in inputs:
        return inputs["coordinates"].shape[1] - 1
    return inputs["positions"].shape[1] if inputs else 3


def _finite_rows(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(tf.math.is_finite(values), axis=1)


def _coded(classes: tf.Tensor, count: int, codes: Sequence[int] | None) -> tf.Tensor:
    if codes is None:
        return classes
    table = as_integers(codes, "codes", [tf.int32])
    if table.shape != [count]:
        raise ValueError(f"codes: expected one for each of {count} classes: {codes}.")
    return tf.gather(table, classes)


def _of_rows(values: tf.Tensor, rows: tf.Tensor, missing: int) -> tf.Tensor:
    """`values[rows]`, with `missing` for the row -1."""
    first = tf.fill([1, *values.shape[1:]], tf.constant(missing, values.dtype))
    return tf.gather(tf.concat([first, values], axis=0), rows + 1)


def _sample_scores(score: Callable[..., Scores], voxel_size: Any, channels: int) -> np.ndarray:
    """Only running the model tells how many rows it gives: a classifier has one for the cloud."""
    positions = (np.arange(5.0)[:, np.newaxis] + 0.5) * voxel_size
    features = np.random.default_rng(0).uniform(1, 2, (len(positions), channels))
    try:
        return np.array(score(tf.constant(positions), tf.constant(features, tf.float32)).values, "f8")
    except tf.errors.OpError as error:  # any other may be the fault of this made-up cloud
        if ROW_FAULT in error.message:
            raise ValueError(ROW_FAULT) from None
        return np.zeros((0, 0))
