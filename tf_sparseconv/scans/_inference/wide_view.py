"""The pass of a network's overview, which sees far because it sees only a few of the points."""

import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf

from .._features.protocol import WideView
from .._reading import tiles
from .._reading.scratch import CELL, Cloud, Piece, store

_MARGIN = 3  # the cells of samples that make up the overview's reach
_SHARE = 0.3  # of `tile_points`
_FEWEST = 100_000  # smaller tiles would be nearly all margin
Samples = tuple[np.ndarray, np.ndarray]  # positions, and how many points each stands for
# From points to samples that include those of their cubes, and what was judged of them.
Opinions = Callable[[np.ndarray], tuple[np.ndarray, ...]]


class Overviewer:
    def __init__(self, view: WideView) -> None:
        positions = tf.TensorSpec([None, 3], tf.float64)
        counts = tf.TensorSpec([None], tf.float32)
        self._thin = tf.function(view.thin, [positions], autograph=False)
        self._judge = tf.function(view.judge, [positions, counts], autograph=False)
        self._cell = view.reach / _MARGIN

    def samples(self, cloud: Cloud, tile_points: int) -> Iterator[Samples]:
        for runs in tiles.parts(cloud.runs, tile_points):
            positions, counts = self._thin(cloud.read(runs)["position"])
            yield positions.numpy(), counts.numpy()

    def look(self, cloud: Cloud, beyond: Iterable[Samples], tile_points: int) -> Opinions:
        """Judges the cloud's samples, and stores them in its file. `beyond` are only seen."""

        def stored(samples: Iterable[Samples]) -> Cloud:
            pieces = (Piece(x, {"count": n}, None, np.ones(len(n), bool)) for x, n in samples)
            return store(cloud.file, pieces, self._cell / CELL, (), ["count"])

        own = stored(self.samples(cloud, tile_points))
        most = max(_FEWEST, int(tile_points * _SHARE))
        for _ in tiles.fill(own, self._opinion, most, _MARGIN, stored(beyond).runs):
            pass
        return functools.partial(self._near, own)

    def _opinion(self, tile: np.ndarray) -> dict[str, np.ndarray]:
        return {"context": self._judge(tile["position"], tile["attributes"][:, 0]).numpy()}

    def _near(self, judged: Cloud, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y, _ = positions.T
        low, high = (np.array([end(x), end(y)]) // self._cell for end in (np.min, np.max))
        samples = judged.read(tiles.runs_within(judged.runs, low - 1, high + 1))
        return samples["position"], samples["context"]
