"""Shrinks a scan that is far sparser than the training data, so that its voxels still touch.

Without that, most of the ground is lost below about one point to the square metre.
"""

import tensorflow as tf

from .._networks import ScanPointClassifier
from .boxes import Boxes

DENSITY_COLUMN = 8  # voxels: density is measured over the columns of this width that hold a point
_FEWEST_IN_A_COLUMN = 0.55  # of one voxel's width
_UPWARD_POWER = 0.4  # heights shrink less, or houses would pass for cars


def density(positions: tf.Tensor, voxel_size: float) -> tf.Tensor:
    """What `tiles.density` estimates for a stored cloud."""
    side = DENSITY_COLUMN * voxel_size
    counts = [tf.shape(x)[0] for x in (positions, Boxes(positions[:, :2], side).voxels.features)]
    points, columns = (tf.cast(tf.maximum(count, 1), tf.float64) for count in counts)
    return points / columns / side**2


def shrinkage(model: ScanPointClassifier, density: tf.Tensor | float) -> tf.Tensor:
    """What to divide x, y and z by. It goes in steps, so that estimates of a density agree."""
    trained = model.ranges.get("density", [0])[0]
    wanted = min(_FEWEST_IN_A_COLUMN / model.voxel_size**2, trained / 2)
    ratio = tf.maximum(wanted / tf.convert_to_tensor(density, tf.float64), 1)
    halvings = tf.round(tf.math.log(ratio) / tf.math.log(tf.constant(2, tf.float64))) / 2
    return 2 ** (halvings * tf.constant([1, 1, _UPWARD_POWER], tf.float64))
