"""Mixing each cloud with another."""

import math
import numbers
from collections.abc import Sequence

import tensorflow as tf

from .._arguments import integer, one_of
from ._augment import Augmentation, check_vectors, map_randomly
from ._elements import Cloud, checked_rows, joined, map_rows, masked, require_parts

_BANDS = 3, 6  # LaserMix's fewest and most
_TURNED_COPIES = 2  # of the objects that PolarMix pastes


def mix(
    clouds: tf.data.Dataset,
    kind: str,
    probability: float = 1.0,
    seed: int | None = None,
    *,
    paste: Sequence[int] = (),
    vectors: Sequence[str] = (),
) -> tf.data.Dataset:
    """Mixes each cloud with the next, and the last with the first. So shuffle them beforehand.

    Arrays that belong to a whole cloud stay as they are.

    Args:
        clouds: As from `read_clouds`. For "polar" and "laser", the sensor must be at the origin.
        kind: `"mix3d"` joins the two whole clouds, and any boxes. `"polar"` takes a random half of
            the horizon from each. `"laser"` cuts the beams' angles of elevation into three to six
            bands, and takes those from the two in turn.
        probability: The share of the clouds that are mixed.
        seed: Makes the mixtures repeatable. Each pass over the dataset has new ones.
        paste: Labels, usually those of rare things. The other cloud's points with these are added
            as well, in two copies that are turned at random about the origin.
        vectors: Arrays that turn with those copies, as for `augment`.
    """
    rank = require_parts(clouds, "clouds", "positions")
    one_of(kind, ("mix3d", "polar", "laser"), "kind")
    if not (isinstance(probability, numbers.Real) and 0 <= probability <= 1):
        raise ValueError(f"probability: expected 0 to 1, but got {probability!r}.")
    specs = clouds.element_spec
    if rank < (least := {"polar": 2, "laser": 3}.get(kind, 2 if len(paste) else 1)):
        raise ValueError(f"clouds: expected positions with at least {least} axes.")
    if "boxes" in specs and (kind != "mix3d" or len(paste)):
        raise ValueError("clouds: this would cut through boxes. Use 'mix3d' or paste_objects.")
    things = [integer(label, "paste", 0) for label in paste]
    if things and getattr(specs.get("labels"), "shape", tf.TensorShape([])).rank != 1:
        raise ValueError('paste: needs "labels" to be one array, with a label for each point.')
    check_vectors(vectors, specs, rank)
    turn = Augmentation(scale=(1, 1), flip=False, vectors=tuple(vectors))

    def change(pair: tuple[Cloud, Cloud], key: tf.Tensor) -> Cloud:
        own, other = pair
        chance_key, cut_key, *turn_keys = tf.unstack(
            tf.random.experimental.stateless_split(key, 2 + _TURNED_COPIES)
        )

        def mixed() -> Cloud:
            parts = [own, other]
            if kind != "mix3d":
                is_own = (_polar if kind == "polar" else _laser)(own, other, cut_key)
                parts = [_in_runs(own, is_own[0]), _in_runs(other, ~is_own[1])]
            if things:
                labels = tf.cast(other["labels"], tf.int64)
                is_thing = tf.reduce_any([tf.equal(labels, each) for each in things], axis=0)
                pasted = masked(other, is_thing)
                parts += [turn(pasted, each) for each in turn_keys]
            return joined(parts)

        return tf.cond(
            tf.random.stateless_uniform([], chance_key) < probability, mixed, lambda: own
        )

    checked = clouds.map(checked_rows)
    return map_randomly(_with_next(checked), change, seed, use=2)


def _in_runs(cloud: Cloud, mask: tf.Tensor) -> Cloud:
    """`masked`, but faster where long runs of rows stay, as they do in the order of a scan."""
    padded = tf.concat([[False], mask, [False]], axis=0)
    ends = tf.reshape(tf.where(padded[1:] != padded[:-1]), [-1])
    splits = tf.concat([[0], ends, tf.shape(mask, tf.int64)], axis=0)
    kept = 2 * tf.range(tf.size(ends) // 2) + 1

    def gathered(_: str, part: tf.Tensor) -> tf.Tensor:
        runs = tf.RaggedTensor.from_row_splits(part, splits, validate=False)
        return tf.gather(runs, kept).values

    return map_rows(gathered, cloud)


def _with_next(clouds: tf.data.Dataset) -> tf.data.Dataset:
    """Each cloud is read once."""
    blank = tf.nest.map_structure(
        lambda x: tf.zeros([side or 0 for side in x.shape], x.dtype), clouds.element_spec
    )

    def paired(held: tuple[Cloud, Cloud], numbered: tuple[tf.Tensor, Cloud]) -> tuple:
        (first, last), (number, cloud) = held, numbered
        first = tf.cond(number == 0, lambda: cloud, lambda: first)
        return (first, cloud), (last, tf.cond(number < 0, lambda: first, lambda: cloud))

    end = tf.data.Dataset.from_tensors((tf.constant(-1, tf.int64), blank))
    return clouds.enumerate().concatenate(end).scan((blank, blank), paired).skip(1)


def _polar(own: Cloud, other: Cloud, key: tf.Tensor) -> list[tf.Tensor]:
    """For each cloud, which points lie where the first is kept."""
    angle = tf.random.stateless_uniform([], key, 0, 2 * math.pi, own["positions"].dtype)
    places = own["positions"], other["positions"]
    return [tf.cos(angle) * each[:, 0] + tf.sin(angle) * each[:, 1] < 0 for each in places]


def _laser(own: Cloud, other: Cloud, key: tf.Tensor) -> list[tf.Tensor]:
    """The same. The beams' range comes from the points' spread, which a few strays cannot widen."""

    def elevation(positions: tf.Tensor) -> tf.Tensor:
        x, y, z = tf.unstack(tf.cast(positions[:, :3], tf.float32), axis=1)
        sines = z / tf.sqrt(x * x + y * y + z * z)
        return tf.where(tf.math.is_finite(sines), sines, 0)

    sines = [elevation(each["positions"]) for each in (own, other)]
    mean, variance = tf.nn.moments(tf.concat(sines, axis=0), [0])
    count = tf.random.stateless_uniform([], key, _BANDS[0], _BANDS[1] + 1, tf.int32)
    bands, span = tf.cast(count, tf.float32), tf.sqrt(12 * variance)  # that of an even spread

    def is_even(each: tf.Tensor) -> tf.Tensor:
        band = (tf.math.divide_no_nan(each - mean, span) + 0.5) * bands
        band = tf.cast(tf.clip_by_value(band, 0, bands - 1), tf.int32)
        return tf.equal(tf.bitwise.bitwise_and(band, 1), 0)

    return [is_even(each) for each in sines]
