"""What inference needs of a network's features, whichever kind they are."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import tensorflow as tf

CONTEXT_WIDTH = 8  # the values that are stored with each point for its `Context`


@dataclasses.dataclass(frozen=True)
class Context:
    """A pass over the scan before the network's, which looks far around but needs little memory.

    Attributes:
        compute: From positions and attributes to `CONTEXT_WIDTH` columns. After a `WideView`, it
            also takes the samples there, and what was judged of them.
        tile_share: The share of `tile_points` that it takes at once.
        margin: The cells around a tile that it should see.
    """

    compute: Callable[..., tf.Tensor]
    tile_share: float
    margin: int


@dataclasses.dataclass(frozen=True)
class WideView:
    """A pass before the `Context`, which looks farther still, but only at samples of the points.

    Attributes:
        thin: From positions to samples, and the number of points that each stands for.
        judge: From those two to `CONTEXT_WIDTH` columns.
        reach: How far around a tile it should see, in the model's unit.
    """

    thin: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
    judge: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    reach: float


class Features(Protocol):
    """Those of one model.

    Attributes:
        attributes: The columns of raw attributes that the methods take.
        required: Those that a scan must have. The others are 0 where it lacks them.
        ranges: For those that are used, and "density": the means that training scans had.
        unknown: The features that the model names, but that this release cannot compute.
        context: The pass that must come before `logits`, if there is one.
        tile_share: The share of `tile_points` that `logits` takes at once.
        export_voxel_size: What `sc.serving.export` needs, or None if the network takes points.
        can_train: Whether training can compute these features, and so fine-tune the model.
        wide_view: The pass that must come before `context`, if there is one.
        finds_noise: Whether noise is found whatever the classes. Noise that is marked then stays.
    """

    attributes: Sequence[str]
    required: Sequence[str]
    ranges: Mapping[str, Sequence[float]]
    unknown: Sequence[str]
    context: Context | None
    tile_share: float
    export_voxel_size: float | None
    can_train: bool
    wide_view: WideView | None = None
    finds_noise: bool = False

    def shrinkage(self, density: float) -> tf.Tensor:
        """Positions must be divided by this before they are given to `context` and `logits`."""

    def logits(self, positions: tf.Tensor, attributes: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        """The network's, with a row for each point."""

    def preprocess(self, positions: tf.Tensor, raw: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The positions and features that an exported network takes, from raw points alone."""
