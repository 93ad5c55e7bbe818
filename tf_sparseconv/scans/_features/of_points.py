"""What the network is told of each point. Saved models name these, so their meanings are fixed.

They are TensorFlow ops, so that an exported model computes the same ones. They come in two steps:
`context` looks far around but needs little memory, and `inputs` looks only nearby.
"""

from collections.abc import Sequence

import tensorflow as tf

from .._networks import ScanPointClassifier
from . import shapes, shrinking
from .boxes import Boxes, as_columns, asinh, centred
from .planes import Windows
from .protocol import CONTEXT_WIDTH, Context, Features
from .terrain import heights

# A network learns to do without these, so a scan may lack them.
USUAL_ATTRIBUTES = ("intensity", "return_number", "number_of_returns")
COLOURS = ("red", "green", "blue", "nir")
CONTEXT_MARGIN = 2  # in cells

_GEOMETRY = (
    "one",
    "above_coarse_terrain",
    "above_medium_terrain",
    "above_fine_terrain",
    "below_top",
    "above_bottom",
    "z_in_voxel",
    "bump",
    *(f"{scale}_{measure}" for scale in ("near", "far") for measure in shapes.MEASURES),
)
_OUT_OF_REACH = 4096  # voxels
_GROUND_LEVEL = 0.375  # so that level ground lies within one layer of voxels


class PointFeatures(Features):
    """Those of a `ScanPointClassifier`. Training also calls their steps one by one."""

    terrain_width = 4
    # The shares are such that a tile takes no more memory than with `VoxelFeatures`.
    tile_share, _context_share = 0.4, 0.8
    export_voxel_size, can_train = None, True
    geometry: Sequence[str] = _GEOMETRY

    def __init__(self, model: ScanPointClassifier) -> None:
        self.voxel_size, self._scale = model.voxel_size, 1 / model.voxel_size
        self._described, self._names = model.attributes, [each["name"] for each in model.features]
        self.attributes = tuple(each["name"] for each in model.attributes)
        self.required = tuple(name for name in self.attributes if name not in USUAL_ATTRIBUTES)
        self._model, self.ranges = model, model.ranges
        known = self.names_for(self.attributes)
        self.unknown = [name for name in self._names if name not in known]
        self.context = Context(self._context, self._context_share, CONTEXT_MARGIN)

    @classmethod
    def names_for(cls, attributes: Sequence[str]) -> list[str]:
        """The features that a new model with these attributes gets."""
        names = list(cls.geometry)
        for name in attributes:
            if name == "intensity":
                names += ["relative_intensity", "has_intensity"]
            elif name == "return_number":
                names += ["is_later_return"]
            elif name == "number_of_returns":
                names += ["is_one_of_several", "has_several_returns"]
            else:
                names += [f"{'relative' if name in COLOURS else 'standardized'}:{name}"]
        if {"return_number", "number_of_returns"} <= set(attributes):
            names += ["has_later_return"]
        return names

    def _columns(self, attributes: tf.Tensor) -> dict[str, tf.Tensor]:
        columns = (
            tf.unstack(tf.transpose(attributes), len(self.attributes)) if self.attributes else []
        )
        return dict(zip(self.attributes, columns, strict=True))

    def shrinkage(self, density: tf.Tensor | float) -> tf.Tensor:
        return shrinking.shrinkage(self._model, density)

    def _context(self, positions: tf.Tensor, attributes: tf.Tensor, *wide: tf.Tensor) -> tf.Tensor:
        """The columns of `terrain`, and then those of `area`."""
        terrain = self.terrain(positions, *wide)
        return tf.concat([terrain, self.area(positions, attributes, terrain)], axis=1)

    def terrain(self, positions: tf.Tensor, *judged_samples: tf.Tensor) -> tf.Tensor:
        """Whether each point is a stray, and its three heights."""
        return heights(centred(positions * self._scale))

    def area(self, positions: tf.Tensor, attributes: tf.Tensor, terrain: tf.Tensor) -> tf.Tensor:
        """Four statistics of the attributes around each point, against which its own are judged."""
        raw = self._columns(tf.cast(attributes, tf.float64))
        zero = tf.zeros_like(positions[:, 0])
        intensity = raw.get("intensity", zero)
        several = tf.cast(raw.get("number_of_returns", zero) > 1, tf.float64)
        brightness = tf.reduce_mean([raw[name] for name in COLOURS if name in raw] or [zero], 0)
        values = intensity, intensity * intensity, several, brightness
        kept = tf.cast(1 - terrain[:, 0], tf.float64) + 1e-20
        columns, means = _means_around(positions * self._scale, values, kept)
        mean, square, several, brightness = tf.unstack(means, 4, axis=1)
        variance = square - mean * mean
        deviation = tf.sqrt(variance * tf.cast(variance > 1e-9 * square, tf.float64))
        statistics = tf.stack([mean, deviation, several, brightness], axis=1)
        return columns.spread(tf.cast(statistics, tf.float32))

    def inputs(
        self, positions: tf.Tensor, attributes: tf.Tensor, context: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The network's positions, in voxels, and its features.

        Their z is the height above the coarse terrain, so the network never sees a hillside.
        """
        stray, coarse, medium, fine, *area = tf.unstack(tf.transpose(context), CONTEXT_WIDTH)
        # Strays get a class like any point, but from a place where no other point can see them.
        away = tf.cast(stray, tf.float64) * _OUT_OF_REACH
        x, y, _ = tf.unstack(centred(positions * self._scale), 3, axis=1)
        z = tf.cast(coarse, tf.float64) + _GROUND_LEVEL - away
        positions = as_columns([x - away, y, z])
        found = {
            "one": tf.ones_like(fine),
            "above_coarse_terrain": asinh(coarse / 2) - 1,
            "above_medium_terrain": asinh(medium * 2) / 1.5 - 1,
            "above_fine_terrain": asinh(fine * 10) / 2 - 1,
            "z_in_voxel": tf.cast(z - tf.floor(z), tf.float32) * 2 - 1,
            **shapes.in_column(Boxes(positions[:, :2], 2), tf.nn.relu(medium)),
            **shapes.shapes(positions),
            **self._of_attributes(self._columns(attributes), *area),
        }
        return positions, as_columns([found[name] for name in self._names])

    def logits(self, positions: tf.Tensor, attributes: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        positions, features = self.inputs(positions, attributes, context)
        items = tf.zeros(tf.shape(positions)[:1], tf.int32)
        batch = {"positions": positions, "features": features, "batch_index": items}
        return self._model(batch, training=False)

    def preprocess(self, positions: tf.Tensor, raw: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        positions /= self.shrinkage(shrinking.density(positions, self.voxel_size))
        return self.inputs(positions, raw, self._context(positions, raw))

    def _of_attributes(
        self,
        raw: dict[str, tf.Tensor],
        mean: tf.Tensor,
        deviation: tf.Tensor,
        several: tf.Tensor,
        brightness: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        zero = tf.zeros_like(mean)
        intensity, number, count = (raw.get(name, zero) for name in USUAL_ATTRIBUTES)
        found = {
            "relative_intensity": asinh(tf.math.divide_no_nan(intensity - mean, deviation)),
            "has_intensity": tf.sign(deviation),
            "is_later_return": tf.cast(number > 1, tf.float32),
            "is_one_of_several": tf.cast(count > 1, tf.float32),
            "has_several_returns": tf.minimum(200 * several, 1),
            "has_later_return": tf.cast((number > 0) & (number < count), tf.float32),
        }
        for each in self._described:
            name, values = each["name"], raw[each["name"]]
            if name in COLOURS:
                share = tf.math.divide_no_nan(values - brightness, brightness)
                found[f"relative:{name}"] = asinh(3 * share)
            elif name not in USUAL_ATTRIBUTES:
                standard = (values - each["mean"]) / (each["deviation"] or 1.0)
                found[f"standardized:{name}"] = asinh(standard)
        return found


def _means_around(
    positions: tf.Tensor, values: Sequence[tf.Tensor], weights: tf.Tensor
) -> tuple[Boxes, tf.Tensor]:
    """Columns of points, and for each the mean of `values` over some 64 voxels around it."""
    columns = Boxes(positions[:, :2], 8)
    windows = Windows(tf.cast(columns.voxels.coordinates, tf.float64)[:, 1:] * 8 + 4, 32)
    sums = columns.sums([weights, *(each * weights for each in values)])
    sums = windows.blend(windows.sums(sums))
    return columns, sums[:, 1:] / sums[:, :1]
