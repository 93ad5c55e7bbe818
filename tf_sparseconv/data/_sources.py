"""Features that are axes of the positions or of normals, and so must move with the points.

The cloud then has a further `[N, 3]` array, their source, whose key says which channel holds which
axis: `"normal_channels_x3_y4_z5"`. As an ordinary array, it passes through users' own stages too.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from .._arguments import checked
from ._elements import Cloud, as_columns

_COLUMN = re.compile(r"[xyz]|(?i:(n|normal[_ ]?)[xyz])")
_KEY = re.compile(r"(position|normal)_channels(_[xyz]\d+)+")


class Source(NamedTuple):
    is_normal: bool
    axes: Mapping[int, int]  # by channel

    @property
    def key(self) -> str:
        channels = "".join(f"_{'xyz'[axis]}{channel}" for channel, axis in self.axes.items())
        return f"{'normal' if self.is_normal else 'position'}_channels{channels}"

    @property
    def is_upright(self) -> bool:
        """Whether the features hold only z, which turning and mirroring leave alone."""
        return set(self.axes.values()) == {2}


def sources_among(features: Sequence[str]) -> dict[tuple[str, ...], Source]:
    """By the names of their three columns."""
    found: dict[tuple[str, ...], dict[int, int]] = {}
    for channel, name in enumerate(features):
        if _COLUMN.fullmatch(name):
            names = tuple(name[:-1] + axis for axis in ("XYZ" if name[-1].isupper() else "xyz"))
            found.setdefault(names, {})[channel] = names.index(name)
    return {names: Source(names[0] != "x", axes) for names, axes in found.items()}


def sources_of(cloud: Cloud) -> list[Source]:
    def axes(key: str) -> dict[int, int]:
        return {int(part[1:]): "xyz".index(part[0]) for part in key.split("_")[2:]}

    matches = filter(None, (_KEY.fullmatch(str(key)) for key in cloud))
    return [Source(match[1] == "normal", axes(match[0])) for match in matches]


def without_sources(cloud: Cloud) -> Cloud:
    keys = {source.key for source in sources_of(cloud)}
    return {key: part for key, part in cloud.items() if key not in keys}


def with_sources_moved(cloud: Cloud, move: Callable[[tf.Tensor, bool], tf.Tensor]) -> Cloud:
    """Applies `move(source, is_normal)`, and puts the results in the features' channels."""
    for source in sources_of(cloud):
        features, old = cloud["features"], cloud[source.key]
        new, channels = move(old, source.is_normal), tf.unstack(features, axis=1)
        old_axes, new_axes = tf.unstack(old, axis=1), tf.unstack(new, axis=1)
        is_intact = tf.constant(max(source.axes) < len(channels))
        for channel, axis in source.axes.items():
            if channel < len(channels):
                was, now = (_as_feature(x[axis], features.dtype) for x in (old_axes, new_axes))
                same = tf.equal(channels[channel], was) | tf.math.is_nan(was)
                is_intact &= tf.reduce_all(same)
                channels[channel] = now
        moved = as_columns(channels)
        if source.is_upright:  # whatever an earlier stage has made of a height stays true
            moved = tf.where(is_intact, moved, features)
        else:
            moved = checked(
                moved,
                is_intact,
                f"features: an earlier stage has changed the channels {list(source.axes)}, so they "
                "can no longer turn with the points. Put that stage after augment. If they are "
                f"not to turn, remove {source.key!r} from the cloud.",
            )
        cloud = {**cloud, "features": moved, source.key: new}
    return cloud


def _as_feature(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(tf.cast(values, tf.float32), dtype)  # rounded as `read_clouds` does
