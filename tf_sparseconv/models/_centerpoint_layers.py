"""CenterPoint's layers. Saved files name their attributes, so those must stay.

The map is a sparse tensor that has every cell. So its layers skip the zeros that a ReLU leaves,
fuse, repeat to the bit, and run in int8, none of which stock convolutions do.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import layers, nn, offsets
from .._arguments import row_count
from .._tensors import SparseTensor
from ..layers._base import Layer, Shape
from ._base import scaled
from ._blocks import ConvBlock
from ._second import backbone_blocks

_LEVELS = (128, 256)  # the filters at each stride
_CONVS_PER_LEVEL = 6
_UPSAMPLED = 256
_HEAD = 64
_FIRST_LOGIT = -2.19  # a score of 0.1


def _built(chain: Sequence[Layer], shape: Shape) -> Shape:
    for layer in chain:
        layer.build(shape)
        shape = layer.compute_output_shape(shape)
    return shape


def every_cell(items: tf.Tensor, sides: Sequence[int]) -> SparseTensor:
    """A target, whose rows are in the order of a dense `[items, *sides]`."""
    rows = tf.range(items * int(np.prod(sides)))
    cells = tf.stack(
        [rows // (sides[0] * sides[1]), rows // sides[1] % sides[0], rows % sides[1]], 1
    )
    return SparseTensor(tf.zeros([row_count(rows), 1]), cells, batch_size=items)


class Backbone3D(Layer):
    """The layers of `SECOND(residual=True)`. It gives the map's occupied cells."""

    def __init__(self, grid_shape: Sequence[int], width: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.blocks, (*sides, self.heights) = backbone_blocks(
            grid_shape, width, True, self.dtype_policy
        )
        self.sides = tuple(sides)

    def build(self, input_shape: Shape) -> None:
        self.filters = _built(self.blocks, input_shape)[1] * self.heights

    def call(self, x: Any, training: bool | None = None) -> SparseTensor:
        for block in self.blocks:
            x = block(x, training=training)
        cells = tf.cast(x.coordinates, tf.int64) // (1, *x.tensor_stride)
        at_height = tf.cast(tf.equal(cells[:, 3:], np.arange(self.heights)), x.dtype)
        rows = x.features[:, :, tf.newaxis] * at_height[:, tf.newaxis]
        return SparseTensor(tf.reshape(rows, [-1, self.filters]), cells[:, :3], duplicates="sum")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, self.filters)


class Backbone2D(Layer):
    """OpenPCDet's `BaseBEVBackbone`. Call it on `[occupied cells, every cell]`."""

    def __init__(self, width: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        *levels, upsampled = scaled([*_LEVELS, _UPSAMPLED], width)
        options = {"rank": 2, "momentum": 0.99, "epsilon": 1e-3, "dtype": self.dtype_policy}
        self.blocks = [  # flat, because older versions of Keras do not save a list of lists
            ConvBlock(filters, 3, 1 if i else 2**level, 1, name=f"block{level}_{i}", **options)
            for level, filters in enumerate(levels)
            for i in range(_CONVS_PER_LEVEL)
        ]
        self.deblocks = [
            ConvBlock(upsampled, 2**i, 2**i, 0, transposed=True, name=f"deblock{i}", **options)
            for i in range(len(levels))
        ]

    def levels(self) -> Iterator[tuple[list[ConvBlock], ConvBlock]]:
        for i, deblock in enumerate(self.deblocks):
            yield self.blocks[i * _CONVS_PER_LEVEL : (i + 1) * _CONVS_PER_LEVEL], deblock

    def build(self, input_shape: Shape) -> None:
        shape = input_shape[0]
        for chain, deblock in self.levels():
            shape = _built(chain, shape)
            deblock.build(shape)

    def call(self, inputs: Any, training: bool | None = None) -> SparseTensor:
        x, levels = inputs, []
        for chain, deblock in self.levels():
            for block in chain:
                x = block(x, training=training)
            levels.append(deblock(x, training=training))
        return levels[0].with_features(tf.concat([each.features for each in levels], 1))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, sum(each.conv.filters for each in self.deblocks))


class Branch(Layer):
    """One quantity of a head. It gives plain rows, at all cells or at the second of `targets`."""

    def __init__(self, hidden: int, filters: int, first_bias: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        shared = {"dtype": self.dtype_policy}
        self.hidden = ConvBlock(hidden, rank=2, use_bias=True, name="hidden", **shared)
        bias = keras.initializers.Constant(first_bias)
        self.out = layers.Conv(2, filters, 3, bias_initializer=bias, name="out", **shared)

    def build(self, input_shape: Shape) -> None:
        _built([self.hidden, self.out], input_shape)

    def call(self, x: Any, training: bool | None = None, targets: Any = None) -> tf.Tensor:
        around, wanted = targets or (x, x)
        rows = self.out([self.hidden([x, around], training=training), wanted]).features
        return tf.cast(rows, self.variable_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, self.out.filters)


class Head(Layer):
    """Its `branches` are `"hm"`, with a logit for each class, and those of the box."""

    def __init__(self, hidden: int, widths: Mapping[str, int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.branches = {
            name: Branch(
                hidden, filters, _FIRST_LOGIT * (name == "hm"), dtype=self.dtype_policy, name=name
            )
            for name, filters in widths.items()
        }

    def build(self, input_shape: Shape) -> None:
        for branch in self.branches.values():
            branch.build(input_shape)

    def call(self, x: Any, training: bool | None = None) -> dict[str, tf.Tensor]:
        return {name: branch(x, training=training) for name, branch in self.branches.items()}

    def codes_at(
        self, x: SparseTensor, sides: Sequence[int], cells: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """What the box's branches give at some cells, in inference. A cell may come twice."""
        wanted = SparseTensor(tf.zeros([row_count(cells), 1]), cells, duplicates="first")
        around = nn.pool(wanted, offsets.cube(3, 2), expand=True, out_shape=sides)
        rows = tf.cast(wanted.manager.find(cells, 1), tf.int64)
        return {
            name: tf.gather(branch(x, training=False, targets=(around, wanted)), rows)
            for name, branch in self.branches.items()
            if name != "hm"
        }


class DenseHead(Layer):
    """OpenPCDet's `CenterHead`."""

    def __init__(self, heads: Sequence[Mapping[str, int]], width: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        (hidden,), shared = scaled([_HEAD], width), {"dtype": self.dtype_policy}
        self.shared_conv = ConvBlock(hidden, rank=2, use_bias=True, name="shared_conv", **shared)
        self.heads_list = [
            Head(hidden, widths, name=f"head{i}", **shared) for i, widths in enumerate(heads)
        ]

    def build(self, input_shape: Shape) -> None:
        shape = _built([self.shared_conv], input_shape)
        for head in self.heads_list:
            head.build(shape)

    def call(self, x: Any, training: bool | None = None) -> list[dict[str, tf.Tensor]]:
        x = self.shared_conv(x, training=training)
        return [head(x, training=training) for head in self.heads_list]
