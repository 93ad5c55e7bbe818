"""The networks that `sc.scans` saves. Their configs hold all that is needed to classify a scan.

Saved files hold the names of these classes, so those must stay.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from .. import Input, PointInput, layers
from .. import features as features_of
from .._toolkit import Dense, Network, Stages, UNet, adopt, register
from ..models import ResidualBlock
from ._classes import HIGH_NOISE, LOW_NOISE

PLANES = (32, 48, 64, 96, 64, 48, 32, 32)
POINT_PLANES = (32, 48, 64, 64, 48, 48, 32, 32)
OVERVIEW_CLASSES = ("other", "ground", "building", "noise")
_OVERVIEW_PLANES, _OVERVIEW_CUES = (32, 32, 32, 32, 32, 24), 44
_LEAN_PLANES = (32, 32, 48, 32, 32)
_LOW = 0.4  # the feature "above_terrain" four voxels up: the terrain may be wrong by that much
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
        voxels = self._body(voxels, planes, Stages(3, policy))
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

    @staticmethod
    def _body(voxels: Any, planes: Sequence[int], stages: Stages) -> Any:
        return _u_net(voxels, planes, stages)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        """Plain noise gets its class by a rule. Training may have too little to teach that."""
        logits = super().call(inputs, training=training)
        given = features_of(inputs["features"] if isinstance(inputs, Mapping) else inputs)
        names = [each["name"] for each in self.features]
        for code, is_noise in () if training else self._noise(given, names):
            if (label := label_for_noise(self.classes, code)) >= 0:
                chosen = tf.one_hot(label, len(self.classes), dtype=logits.dtype)
                logits += 100 * tf.cast(is_noise[:, tf.newaxis], logits.dtype) * chosen
        return logits

    @staticmethod
    def _noise(features: tf.Tensor, names: list[str]) -> Iterator[tuple[int, tf.Tensor]]:
        """Codes of noise, and the points that are to get each."""
        if _HEIGHT in names:
            yield LOW_NOISE, features[:, names.index(_HEIGHT)] < _FAR_BELOW


@register
class ScanOverviewClassifier(ScanPointClassifier):
    """One whose features come partly from a second network, its `overview`, which stays frozen.

    Args:
        cube_size: That of the overview, in `unit`.
        planes: A width for each level.
        overview_planes: Likewise. The other arguments are those of `ScanPointClassifier`.
    """

    def __init__(
        self,
        cube_size: float,
        planes: Sequence[int] = _LEAN_PLANES,
        overview_planes: Sequence[int] = _OVERVIEW_PLANES,
        **kwargs: Any,
    ) -> None:
        super().__init__(planes=planes, **kwargs)
        self.cube_size, self.overview_planes = cube_size, tuple(overview_planes)
        self._setting_names = (*self._setting_names, "cube_size", "overview_planes")
        self.overview = Overview(overview_planes, name="overview", trainable=False)
        adopt(self, self.overview)

    @staticmethod
    def _body(voxels: Any, planes: Sequence[int], stages: Stages) -> Any:
        return _lean_u_net(voxels, planes, stages)

    @staticmethod
    def _noise(features: tf.Tensor, names: list[str]) -> Iterator[tuple[int, tf.Tensor]]:
        is_stray = features[:, names.index("is_stray")] > 0
        is_low = features[:, names.index("above_terrain")] < _LOW
        yield LOW_NOISE, is_stray & is_low
        yield HIGH_NOISE, is_stray & ~is_low


class Overview(Network):
    """A U-Net on cubes of some metres, which sees far enough to tell a hall from a plateau.

    It takes one point for each cube, with its cues, and gives logits for `OVERVIEW_CLASSES`.
    """

    def __init__(
        self, planes: Sequence[int] = _OVERVIEW_PLANES, dtype: Any = "float32", **kwargs: Any
    ) -> None:
        policy = keras.dtype_policies.get(dtype)
        inputs = PointInput(_OVERVIEW_CUES, dtype=policy.variable_dtype)
        points = layers.ToPoints(dtype=policy, name="to_points")(inputs)
        cubes = layers.Voxelize(dtype=policy, name="voxelize")(points)
        cubes = _lean_u_net(cubes, planes, Stages(3, policy))
        logits = _head(points, cubes, len(OVERVIEW_CLASSES), policy)
        super().__init__(inputs=inputs, outputs=logits, **kwargs)
        self._keep(policy, planes=tuple(planes))


def label_for_noise(classes: Sequence[Mapping[str, Any]], code: int = LOW_NOISE) -> int:
    """The class of that code, or else of low noise, or else of unclassified points, or else -1."""
    codes = code, LOW_NOISE, 1
    labels = (i for code in codes for i, each in enumerate(classes) if code in each["codes"])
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


def _lean_u_net(x: Any, planes: Sequence[int], stages: Stages) -> Any:
    """`planes` has a width for each level. It spends its weights on depth, not on the way up."""
    x, skips = stages.conv(x, planes[0], 1, "stem"), []
    for level, filters in enumerate(planes):
        if level:
            x = stages.conv(x, filters, 2, f"down{level}", strides=2)
        x = ResidualBlock(filters, dtype=stages.dtype, name=f"encoder{level}_0")(x)
        skips.append(x)
    for level in reversed(range(len(planes) - 1)):
        x = stages.conv(x, planes[level], 2, f"up{level}", strides=2, transposed=True)
        x = keras.layers.Add(dtype=stages.dtype, name=f"join{level}")([x, skips[level]])
        x = stages.conv(x, planes[level], 3, f"decoder{level}")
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
