"""Applying a network to a scan of any size, tile by tile."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from math import ceil
from pathlib import Path
from typing import IO

import keras
import numpy as np
import tensorflow as tf

from .._classes import NOISE, all_codes, first_codes
from .._features.by_network import FEATURES
from .._features.protocol import CONTEXT_WIDTH
from .._reading import tiles, unit_conversion
from .._reading.scan import Needs, Scan
from .._reading.scratch import Cloud, Piece, store
from .._scores import Scores, confusion
from .likeness import warn_if_unlike
from .wide_view import Overviewer, Samples

Progress = Callable[[float], None]  # is told the share of the work that is done

_MARGIN = 1  # the cells around a tile that the network sees
# What becomes of a row.
PREDICTED, KEPT, UNPLACED = range(3)
_ROW = np.dtype([("fate", np.uint8), ("code", np.uint8)])


@dataclasses.dataclass(frozen=True)
class Stored:
    """A scan's points, and in `rows` what is to become of each row, an array for each piece."""

    scan: Scan
    cloud: Cloud
    rows: IO[bytes]


@dataclasses.dataclass(frozen=True)
class Margin:
    """What a scan sees of its neighbours: runs in its own scratch file, and samples from beyond."""

    runs: np.ndarray
    samples: Iterable[Samples] = ()


class Engine:
    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.is_quantized = any(weight.dtype == "int8" for weight in model.weights)
        self.features = features = FEATURES[type(model)](model)
        unit = unit_conversion.of_model(model)
        self.needs = Needs(features.attributes, features.required, unit, model.classes)
        signature = (
            tf.TensorSpec([None, 3], tf.float64),
            tf.TensorSpec([None, len(features.attributes)], tf.float32),
            tf.TensorSpec([None, CONTEXT_WIDTH], tf.float32),
        )
        # Unlike an eager call, a graph frees each layer's output once it has been used.
        self._labels = tf.function(self._best, input_signature=signature, autograph=False)
        self.overviewer = features.wide_view and Overviewer(features.wide_view)
        if features.context:
            takes = signature[:2] + (signature[::2] if self.overviewer else ())
            self._context = tf.function(features.context.compute, takes, autograph=False)
        # A survey's own marks of noise count for more than what an overview finds.
        self.judged_codes = set(all_codes(model.classes)) - set(
            NOISE if features.finds_noise else ()
        )

    def _best(self, *points: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        logits = self.features.logits(*points)
        return tf.argmax(logits, axis=1), tf.reduce_max(tf.nn.softmax(logits), axis=1)

    @contextlib.contextmanager
    def stored(
        self, scan: Scan, folder: Path | None, keep: Sequence[int] = NOISE, classified: bool = False
    ) -> Iterator[Stored]:
        """Reads a scan into nameless files in `folder`, or else in the temporary one."""
        with (
            tempfile.TemporaryFile(dir=folder) as points,
            tempfile.TemporaryFile(dir=folder) as rows,
        ):
            unseen = None if classified else (set(NOISE) & set(keep)) - self.judged_codes

            def pieces() -> Iterator[Piece]:
                for piece in scan.pieces(self.needs, classified, unseen):
                    rows.write(_rows_of(piece, keep).tobytes())
                    yield piece

            settings = self.model.voxel_size, self.model.classes, self.needs.attributes
            yield Stored(scan, store(points, pieces(), *settings, scan.name), rows)

    def classify(
        self,
        name: str,
        cloud: Cloud,
        tile_points: int = tiles.DEFAULT_POINTS,
        progress: Progress = lambda share: None,
        margin: Margin | None = None,
    ) -> None:
        """Stores each point's predicted label, and its confidence."""
        if not len(cloud):
            return
        density = tiles.density(cloud, self.model.voxel_size)
        warn_if_unlike(name, cloud, density, self.model, self.features.ranges)
        shrinkage = self.features.shrinkage(density).numpy()
        margin, reach = margin or Margin(cloud.runs[:0]), ceil(_MARGIN * shrinkage[0])
        most = ceil(tile_points * self.features.tile_share)
        both = dataclasses.replace(cloud, runs=np.concatenate([cloud.runs, margin.runs]))
        counts = itertools.chain(
            self.add_context(both, tile_points, shrinkage, margin.samples),
            tiles.fill(cloud, partial(self._classified, shrinkage), most, reach, margin.runs),
        )
        total = len(cloud) + (len(both) if self.features.context else 0)
        for done in itertools.accumulate(counts):
            progress(done / total)

    def add_context(
        self, cloud: Cloud, tile_points: int, shrinkage: np.ndarray, beyond: Iterable[Samples] = ()
    ) -> Iterator[int]:
        """Stores each point's context, and yields the number of points done in each tile."""
        if not (context := self.features.context):
            return
        near = self.overviewer.look(cloud, beyond, tile_points) if self.overviewer else lambda _: ()

        def compute(tile: np.ndarray) -> dict[str, np.ndarray]:
            positions = tile["position"] / shrinkage
            return {
                "context": self._context(positions, tile["attributes"], *near(positions)).numpy()
            }

        most, reach = ceil(tile_points * context.tile_share), ceil(context.margin * shrinkage[0])
        yield from tiles.fill(cloud, compute, most, reach)

    def _classified(self, shrinkage: np.ndarray, tile: np.ndarray) -> dict[str, np.ndarray]:
        positions = tile["position"] / shrinkage
        labels, confidence = self._labels(positions, tile["attributes"], tile["context"])
        return {"predicted": labels.numpy(), "confidence": confidence.numpy()}

    def scores(
        self,
        scan: Scan,
        cloud: Cloud,
        tile_points: int = tiles.DEFAULT_POINTS,
        margin: Margin | None = None,
    ) -> Scores:
        """Classifies a cloud that has labels."""
        if cloud.runs["labelled"].any():
            self.classify(scan.name, cloud, tile_points, margin=margin)
        names = tuple(each["name"] for each in self.model.classes)
        counts, rows = np.zeros((len(names), len(names)), np.int64), 0
        for points, count in cloud.pieces():
            counts += confusion(points["label"], points["predicted"], len(names))
            rows += count
        assumed = unit_conversion.assumed(scan.units, self.needs.unit)
        noise = [x["name"] for x in self.model.classes if not self.judged_codes & set(x["codes"])]
        return Scores(names, counts, {}, rows - int(counts.sum()), assumed, tuple(noise))

    def results(self, stored: Stored) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each piece of a classified scan: its rows' codes, confidences and fates."""
        table = first_codes(self.model.classes)
        stored.rows.seek(0)
        for points, count in stored.cloud.pieces():
            rows = np.frombuffer(stored.rows.read(count * _ROW.itemsize), _ROW)
            codes, confidence = rows["code"].copy(), (rows["fate"] == KEPT).astype(np.float32)
            chosen = rows["fate"][points["row"]] == PREDICTED
            places = points["row"][chosen]
            codes[places] = table[points["predicted"][chosen]]
            confidence[places] = points["confidence"][chosen]
            yield codes, confidence, rows["fate"]


def _rows_of(piece: Piece, keep: Sequence[int]) -> np.ndarray:
    rows, is_kept = np.zeros(len(piece.seen), _ROW), ~piece.seen
    if piece.codes is not None:
        rows["code"] = np.where((piece.codes >= 0) & (piece.codes <= 255), piece.codes, 0)
        is_kept |= np.isin(piece.codes, keep)
    rows["fate"][is_kept] = KEPT
    rows["fate"][~np.isfinite(piece.positions).all(axis=1)] = UNPLACED
    return rows
