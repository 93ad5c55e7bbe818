"""The layers between Point Transformer V3's blocks. Saved files name their classes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from .. import layers
from .._arguments import row_count
from .._primitives.attention import ORDERS
from .._primitives.replicas import from_each_replica, replica_count
from ..layers._base import Layer, Shape, register
from ..layers._dense import Dense
from ._transformer import LAYER_EPSILON, activated


@register
class UnbiasedBatchNormalization(layers.BatchNormalization):
    """Its moving variance follows the unbiased estimate, as PyTorch's does."""

    def _variance_to_keep(self, variance: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        count = tf.cast(row_count(rows), tf.float64)
        if self.synchronized and replica_count() > 1:
            count = tf.reduce_sum(from_each_replica(count[tf.newaxis]))
        return variance * tf.cast(tf.maximum(count, 1) / tf.maximum(count - 1, 1), variance.dtype)


@register
class Gelu(Layer):
    def call(self, inputs: Any) -> Any:
        return activated(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class ShuffledOrders(Layer):
    """Gives the numbers of some orders: shuffled in training, and otherwise as they are."""

    def __init__(self, orders: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(orders=tuple(orders))
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, inputs: Any, training: bool | None = None) -> list[tf.Tensor]:
        numbers = tf.constant([ORDERS.index(order) for order in self.orders], tf.int64)
        if training:
            draws = keras.random.uniform(numbers.shape, dtype="float32", seed=self.seed_generator)
            numbers = tf.gather(numbers, tf.argsort(draws))
        return tf.unstack(numbers)

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        return [keras.KerasTensor((), "int64") for _ in self.orders]


@dataclasses.dataclass(frozen=True)
class Transitions:
    """Each method calls new layers on symbolic tensors, with the names that Pointcept has."""

    sonata: bool
    dtype: Any = None
    rank: int = 3

    def stem(self, x: Any, channels: int) -> Any:
        if self.sonata:
            x = Dense(channels, dtype=self.dtype, name="embedding.stem.linear")(x)
        else:
            options = {"use_bias": False, "dtype": self.dtype, "name": "embedding.stem.conv"}
            x = layers.Conv(self.rank, channels, 5, **options)(x)
        return self.finish(x, "embedding.stem.norm")

    def down(
        self, x: Any, channels: int, stride: int, start: str, pooling: Any = layers.MaxPooling
    ) -> Any:
        x = Dense(channels, dtype=self.dtype, name=f"{start}proj")(x)
        x = pooling(self.rank, stride, stride, 0, dtype=self.dtype, name=f"{start}pool")(x)
        return self.finish(x, f"{start}norm.0")

    def up(self, x: Any, skip: Any, channels: int, stride: int, start: str) -> tuple[Any, Any]:
        """The sum of both branches, and the skip branch alone."""
        x, skip = (
            self.finish(Dense(channels, dtype=self.dtype, name=f"{name}.0")(each), f"{name}.1")
            for each, name in ((x, f"{start}proj"), (skip, f"{start}proj_skip"))
        )
        unpool = layers.UpSampling(
            self.rank, stride, stride, 0, dtype=self.dtype, name=f"{start}unpool"
        )
        add = keras.layers.Add(dtype=self.dtype, name=f"{start}add")
        return add([skip, unpool([x, skip])]), skip

    def finish(self, x: Any, name: str) -> Any:
        if self.sonata:
            x = layers.LayerNormalization(epsilon=LAYER_EPSILON, dtype=self.dtype, name=name)(x)
        else:
            x = UnbiasedBatchNormalization(synchronized=True, dtype=self.dtype, name=name)(x)
        return Gelu(dtype=self.dtype, name=f"{name}.gelu")(x)
