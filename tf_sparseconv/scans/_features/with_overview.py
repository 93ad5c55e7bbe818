"""What a network with an overview is told of each point. Saved models fix these meanings.

The overview's opinions are only cues. The points keep their own z, so that the network can see
where those are wrong.
"""

import tensorflow as tf

from .._networks import ScanOverviewClassifier
from . import cues, shapes
from .boxes import Boxes, as_columns, asinh, centred
from .of_points import PointFeatures
from .planes import Windows, above
from .protocol import CONTEXT_WIDTH, WideView

_GEOMETRY = (
    "one",
    "is_stray",
    "noise_in_overview",
    "ground_in_overview",
    "building_in_overview",
    "above_terrain",
    "just_above_terrain",
    "above_lowest_layer",
    "depth_of_lowest_layer",
    "share_in_lowest_layer",
    "below_top",
    "above_bottom",
    "x_in_voxel",
    "y_in_voxel",
    "z_in_voxel",
    "bump",
    *(f"{scale}_{measure}" for scale in ("near", "far", "wide") for measure in shapes.MEASURES),
    "wide_bump",
)
_STRAY = 0.8  # the probability of noise above which a point is kept from the others
# Strays call for a second look if a cube has this many points, or if this share of cubes stray.
_DENSE, _NOISY = 4, 0.003
_OUT_OF_REACH = 65536  # voxels
_SPACINGS = (32, 8, 2, 1)  # in cubes: of the windows in which the terrain is fitted, in turn
_INERTIA = 0.004  # the weight with which each column holds on to the last fit
_LAYER = 0.7  # voxels: how far from the terrain a point weighs 1/e in the lowest layer
_REACH = 48  # cubes: how far around a tile the overview should see


class OverviewFeatures(PointFeatures):
    """Those of a `ScanOverviewClassifier`.

    The terrain's columns are the probability of noise, the height, and the probabilities of
    ground and of a building.
    """

    geometry, finds_noise = _GEOMETRY, True

    def __init__(self, model: ScanOverviewClassifier) -> None:
        super().__init__(model)
        self._per_cube = 1 / model.cube_size
        self.wide_view = WideView(self._thinned, self._judged, _REACH * model.cube_size)

    def shrinkage(self, density: tf.Tensor | float) -> tf.Tensor:
        return tf.ones(3, tf.float64)

    def _thinned(self, positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        _, rows, counts = cues.lowest(positions * self._per_cube, tf.ones_like(positions[:, 0]))
        return tf.gather(positions, rows), tf.cast(counts, tf.float32)

    def _judged(self, samples: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        """For each sample: the terrain's columns, the terrain's gradient, and zeros."""
        samples = centred(samples * self._per_cube)
        cubes, rows, counts = cues.lowest(samples, counts)  # two tiles may share a cube
        lowest = tf.gather(samples, rows)
        shares = self._shares(lowest, counts)
        # Noise misleads the cues of all that is near it, so the rest is judged again without it.
        is_stray = shares[:, 3] > _STRAY
        strays, cubes_count = (
            tf.reduce_sum(tf.cast(x, tf.float64)) for x in (is_stray, counts > 0)
        )
        is_cheap = tf.reduce_sum(counts) > _DENSE * cubes_count
        is_due = (strays > 0) & (is_cheap | (strays > _NOISY * cubes_count))
        again = tf.where(is_due & ~is_stray)
        better = self._shares(tf.gather_nd(lowest, again), tf.gather_nd(counts, again))
        shares = tf.tensor_scatter_nd_update(shares, again, better)
        _, ground, building, noise = tf.unstack(shares, 4, axis=1)
        planes = cubes.spread(_terrain(lowest, tf.cast(ground, tf.float64), noise <= _STRAY))
        height = above(samples, planes) * (self._scale / self._per_cube)
        height, a, b = (tf.cast(x, tf.float32) for x in (height, planes[:, 0], planes[:, 1]))
        noise, ground, building = map(cubes.spread, (noise, ground, building))
        unused = [tf.zeros_like(height)] * (CONTEXT_WIDTH - 6)
        return as_columns([noise, height, ground, building, a, b, *unused])

    def _shares(self, lowest: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        items = tf.zeros(tf.shape(counts), tf.int32)
        batch = {"positions": lowest, "features": cues.cues(lowest, counts), "batch_index": items}
        return tf.nn.softmax(self._model.overview(batch, training=False))

    def terrain(self, positions: tf.Tensor, *judged_samples: tf.Tensor) -> tf.Tensor:
        """Each point takes after the sample of its cube. Without any, it makes its own."""
        if judged_samples:
            samples, judged = judged_samples
        else:
            samples, counts = self._thinned(positions)
            judged = self._judged(samples, counts)
        count = tf.shape(samples, tf.int64)[0]
        cubes = Boxes(tf.concat([samples, positions], axis=0) * self._per_cube, 1)
        numbers = tf.range(tf.shape(cubes.rows, tf.int64)[0])
        rows = cubes.spread(cubes.max(numbers * tf.cast(numbers < count, tf.int64)))[count:]
        offsets = tf.cast((positions - tf.gather(samples, rows)) * self._scale, tf.float32)
        x, y, z = tf.unstack(tf.transpose(offsets), 3)
        columns = tf.unstack(tf.transpose(judged[:, :6]), 6)
        noise, height, ground, building, a, b = (tf.gather(each, rows) for each in columns)
        return as_columns([noise, height + z - a * x - b * y, ground, building])

    def inputs(
        self, positions: tf.Tensor, attributes: tf.Tensor, context: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        noise, height, ground, building, *area = tf.unstack(tf.transpose(context), CONTEXT_WIDTH)
        # Strays get a class like any point, but from a place where no other point can see them.
        away = tf.cast(noise > _STRAY, tf.float64) * _OUT_OF_REACH
        x, y, z = tf.unstack(centred(positions * self._scale), 3, axis=1)
        positions = as_columns([x - away, y, z])
        height, columns = tf.clip_by_value(height, -256, 256), Boxes(positions[:, :2], 2)
        found = {
            "one": tf.ones_like(height),
            "is_stray": tf.cast(noise > _STRAY, tf.float32),
            "noise_in_overview": 2 * noise,
            "ground_in_overview": 2 * ground - 1,
            "building_in_overview": 2 * building - 0.5,
            "above_terrain": asinh(height) / 1.5 - 1,
            "just_above_terrain": asinh(height * 10) / 2 - 1,
            **{
                f"{name}_in_voxel": tf.cast(axis - tf.floor(axis), tf.float32) * 2 - 1
                for name, axis in zip("xyz", (x, y, z), strict=True)
            },
            **_in_lowest_layer(columns, height),
            **shapes.in_column(columns, height),
            **shapes.shapes_with_wide(positions),
            **self._of_attributes(self._columns(attributes), *area),
        }
        return positions, as_columns([found[name] for name in self._names])


def _terrain(positions: tf.Tensor, ground: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
    """For each cube, the plane of the terrain. Under a roof, that of a wider window stays."""
    columns, real = Boxes(positions[:, :2], 1), tf.cast(is_real, tf.float64)
    # The lowest cube that is likely to be ground, or else simply the lowest.
    best = columns.argmax(1e6 * (real + tf.cast(ground > 0.3, tf.float64)) - positions[:, 2])
    seeds, real = tf.gather(positions, best), tf.gather(real, best) + 1e-15
    trust, inertia = (tf.gather(ground, best) ** 4 + 1e-9) * real, _INERTIA * real
    planes = Windows(seeds, _SPACINGS[0]).planes(seeds, trust, 0 * seeds)
    for spacing in _SPACINGS[1:]:
        z = seeds[:, 2] - above(seeds, planes) * inertia / (trust + inertia)
        moved = tf.concat([seeds[:, :2], z[:, tf.newaxis]], axis=1)
        planes = Windows(seeds, spacing).planes(moved, trust + inertia, planes)
    return columns.spread(planes)


def _in_lowest_layer(columns: Boxes, height: tf.Tensor) -> dict[str, tf.Tensor]:
    """How the points near the terrain lie. Grass, or a misaligned strip, makes that layer deep."""
    weight = tf.exp(-tf.square(height / _LAYER))
    terms = weight, weight * height, weight * height**2, tf.ones_like(height)
    total, first, second, count = map(columns.around, tf.unstack(columns.sums(terms), 4, axis=1))
    mean = first / (total + 0.01)
    depth = tf.sqrt(tf.nn.relu(second / (total + 0.01) - mean**2) + 1e-4)
    return {
        "above_lowest_layer": asinh((height - columns.spread(mean)) * 10) / 2 - 1,
        "depth_of_lowest_layer": columns.spread(asinh(20 * depth) - 1),
        "share_in_lowest_layer": columns.spread(2 * total / count - 1),
    }
