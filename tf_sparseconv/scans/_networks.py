"""The networks that `sc.scans` saves. Their configs hold all that is needed to classify a scan.

Saved files hold the names of these classes, so those must stay.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from .. import Input, PointInput, layers
from .. import features as features_of
from .._toolkit import Dense, Network, Stages, UNet, register
from ..models import ResidualBlock

PLANES = (32, 48, 64, 96, 64, 48, 32, 32)
POINT_PLANES = (32, 48, 64, 64, 48, 48, 32, 32)
_HEIGHT, _FAR_BELOW = "above_fine_terrain", -3.65  # a feature, and its value 10 voxels down


@register
class ScanClassifier(Network):
    """A small U-Net that gives each voxel's logits. Release 0.1 trained these.

    Args:
        voxel_size: In the units of the training files.
        features: For each input channel in order: its name, and the mean and the deviation by
            which it is standardised.
        classes: For each output in order: its name, and its LAS codes.
        planes: The stages' widths, down and then up.
        unit: That of the training files, such as "metre" or "foot", if they state one.
    """

    unit_length = None  # its files record only the unit's name

    def __init__(
        self,
        voxel_size: float,
        features: Sequence[Mapping[str, Any]],
        classes: Sequence[Mapping[str, Any]],
        planes: Sequence[int] = PLANES,
        unit: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        policy = keras.dtype_policies.get(dtype)
        inputs = Input(len(features), dtype=policy.variable_dtype)
        network = UNet(planes, [1] * len(planes), stem=32, stem_size=3, stages=Stages(3, policy))
        super().__init__(inputs=inputs, outputs=network(inputs, len(classes)), **kwargs)
        self._keep(
            policy,
            voxel_size=voxel_size,
            features=list(map(dict, features)),
            classes=list(map(dict, classes)),
            planes=tuple(planes),
            unit=unit,
        )


@register
class ScanPointClassifier(Network):
    """A small U-Net on voxels, and a head that gives each point logits of its own.

    The head lets ground and the low plants on it differ within one voxel. Positions are in voxels.

    Args:
        features: For each input channel in order: its name.
        attributes: For each raw attribute in order: its name, and its mean and deviation in the
            training data.
        ranges: By name, the least and the greatest mean that a training scan had of an attribute
            or of "density".
        unit_length: That of `unit`, in metres. The other arguments are those of `ScanClassifier`.
    """

    def __init__(
        self,
        voxel_size: float,
        features: Sequence[Mapping[str, Any]],
        classes: Sequence[Mapping[str, Any]],
        attributes: Sequence[Mapping[str, Any]] = (),
        ranges: Mapping[str, Sequence[float]] | None = None,
        planes: Sequence[int] = POINT_PLANES,
        unit: str | None = None,
        unit_length: float | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        policy = keras.dtype_policies.get(dtype)
        inputs = PointInput(len(features), dtype=policy.variable_dtype)
        points = layers.ToPoints(dtype=policy, name="to_points")(inputs)
        voxels = layers.Voxelize(dtype=policy, name="voxelize")(points)
        voxels = _u_net(voxels, planes, Stages(3, policy))
        logits = _head(points, voxels, len(classes), policy)
        super().__init__(inputs=inputs, outputs=logits, **kwargs)
        self._keep(
            policy,
            voxel_size=voxel_size,
            features=list(map(dict, features)),
            classes=list(map(dict, classes)),
            attributes=list(map(dict, attributes)),
            ranges={name: list(ends) for name, ends in (ranges or {}).items()},
            planes=tuple(planes),
            unit=unit,
            unit_length=unit_length,
        )

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        """A point far below the terrain is noise. Training has too few to be sure to teach that."""
        logits, label = super().call(inputs, training=training), label_for_noise(self.classes)
        names = [each["name"] for each in self.features]
        if training or label < 0 or _HEIGHT not in names:
            return logits
        given = features_of(inputs["features"] if isinstance(inputs, Mapping) else inputs)
        is_noise = tf.cast(given[:, names.index(_HEIGHT), tf.newaxis] < _FAR_BELOW, logits.dtype)
        return logits + 100 * is_noise * tf.one_hot(label, len(self.classes), dtype=logits.dtype)


def label_for_noise(classes: Sequence[Mapping[str, Any]]) -> int:
    """The class of LAS's low noise, or else that of unclassified points, or else -1."""
    labels = (i for code in (7, 1) for i, each in enumerate(classes) if code in each["codes"])
    return next(labels, -1)


def _u_net(x: Any, planes: Sequence[int], stages: Stages) -> Any:
    levels, skips = len(planes) // 2, []
    x = stages.conv(x, planes[-1], 3, "stem")
    for level in range(levels):
        skips.append(x)
        x = stages.down(x, planes[level], 1, level)
    for level, filters in zip(reversed(range(levels)), planes[levels:], strict=True):
        x = stages.conv(x, filters, 2, f"up{level}", strides=2, transposed=True)
        x = keras.layers.Concatenate(dtype=stages.dtype, name=f"join{level}")([x, skips[level]])
        x = stages.conv(x, filters, 1, f"mix{level}")
        x = ResidualBlock(filters, dtype=stages.dtype, name=f"decoder{level}")(x)
    return x


def _head(points: Any, voxels: Any, classes: int, dtype: Any) -> Any:
    width = voxels.shape[1]
    voxels = layers.Conv3D(width, 1, use_bias=False, dtype=dtype, name="of_voxels")(voxels)
    shared = layers.Devoxelize(dtype=dtype, name="devoxelize")([voxels, points])
    own = Dense(width, use_bias=False, dtype=dtype, name="of_points")(points)
    hidden = layers.BatchNormalization(
        "relu", momentum=0.9, epsilon=1e-5, synchronized=True, dtype=dtype, name="head_norm"
    )(own, residual=shared)
    logits = Dense(classes, dtype=dtype, name="head")(hidden)
    return layers.ToFeatures(dtype=dtype, name="logits")(logits)
