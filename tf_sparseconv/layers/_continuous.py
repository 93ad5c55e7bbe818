"""Open3D-ML's continuous convolution, on points anywhere in space."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from .. import ops
from .._arguments import TensorLike, as_floats, as_xyz, checked, one_of, row_count, same_rows
from .._keras.hook import guard
from .._primitives.continuous import INTERPOLATIONS, MAPPINGS
from .._primitives.importance import scaled_rows
from .._primitives.maps import Map, gather_map
from .._primitives.reduction import reduce
from .._primitives.search import METRICS
from .._tensors import PointTensor, as_points
from ._base import Shape, pair, register
from ._dense import times_matrix
from ._open3d_base import Open3DConvolution, flat, require_equally_ragged

Window = Callable[[tf.Tensor], tf.Tensor]
_WINDOWS: dict[str, Window] = {
    "poly6": lambda d: tf.clip_by_value(tf.square(1 - d) * (1 - d), 0, 1)
}


@register
class ContinuousConv(Open3DConvolution):
    """Open3D-ML's `ContinuousConv`, with its constructor and call arguments.

    It finds the inputs within `extents / 2` of each output, and applies `sc.ops.continuous_conv`.
    Call it in one of these ways. `extents` is one number, or has one for each output.

    - `layer(features, inp_positions, out_positions, extents)`. The positions are `[N, 3]`, or
      ragged `[B, None, 3]` for a batch.
    - `layer(points, extents=...)` with a `PointTensor`, which gives one on the same points.
    - `layer([points, target], extents=...)`, which gives one on the points of `target`.

    Args:
        kernel_size: One size, or those along z, y and x.
        window_function: Gives each neighbour's weight from its distance, which goes from 0 at the
            centre to 1 at the rim, and is squared for the metric `"L2"`. `"poly6"` means
            `(1 - d)**3`. To load a model with a function of your own, register that with
            `keras.saving.register_keras_serializable`.
        use_dense_layer_for_center: Adds `features @ dense_kernel`, for which the outputs must be
            the input points.
        in_channels: Exists only to match Open3D, and is not used.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        align_corners: bool = True,
        coordinate_mapping: str = "ball_to_cube_radial",
        interpolation: str = "linear",
        normalize: bool = True,
        radius_search_ignore_query_points: bool = False,
        radius_search_metric: str = "L2",
        offset: TensorLike | None = None,
        window_function: Window | str | None = None,
        use_dense_layer_for_center: bool = False,
        dense_kernel_initializer: Any = "glorot_uniform",
        dense_kernel_regularizer: Any = None,
        in_channels: int | None = None,
        **kwargs: Any,
    ) -> None:
        if not callable(window_function):
            one_of(window_function, (None, *_WINDOWS), "window_function")
        settings = {
            "activation": activation,
            "use_bias": use_bias,
            "kernel_initializer": kernel_initializer,
            "bias_initializer": bias_initializer,
            "kernel_regularizer": kernel_regularizer,
            "bias_regularizer": bias_regularizer,
            "align_corners": align_corners,
            "coordinate_mapping": one_of(coordinate_mapping, MAPPINGS, "coordinate_mapping"),
            "interpolation": one_of(interpolation, INTERPOLATIONS, "interpolation"),
            "normalize": normalize,
            "radius_search_ignore_query_points": radius_search_ignore_query_points,
            "radius_search_metric": one_of(radius_search_metric, METRICS, "radius_search_metric"),
            "window_function": window_function,
            "use_dense_layer_for_center": use_dense_layer_for_center,
            "dense_kernel_initializer": dense_kernel_initializer,
            "dense_kernel_regularizer": dense_kernel_regularizer,
        }
        offset = (0, 0, 0) if offset is None else offset
        super().__init__(filters, kernel_size, offset, settings, **kwargs)

    def build(self, inp_features_shape: Shape) -> None:
        super().build(inp_features_shape)
        self.dense_kernel = None
        if self.use_dense_layer_for_center:
            self.dense_kernel = self._add_parameter("dense_kernel", self.kernel.shape[-2:])

    def get_config(self) -> dict[str, Any]:
        window = keras.saving.serialize_keras_object(self.window_function)
        return {**super().get_config(), "window_function": window}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ContinuousConv":
        window = config.get("window_function")
        if isinstance(window, dict):
            window = keras.saving.deserialize_keras_object(window)
        return cls(**{**config, "window_function": window})

    def call(
        self,
        inp_features: Any,
        inp_positions: Any = None,
        out_positions: Any = None,
        extents: TensorLike | None = None,
        inp_importance: TensorLike | None = None,
        fixed_radius_search_hash_table: Any = None,
        user_neighbors_index: TensorLike | None = None,
        user_neighbors_row_splits: TensorLike | None = None,
        user_neighbors_importance: TensorLike | None = None,
    ) -> Any:
        if extents is None:
            raise TypeError("extents: is needed, as in layer(points, extents=0.5).")
        extents = as_floats(flat(extents), "extents", tf.float64)
        extents = checked(extents, tf.reduce_all(extents > 0), "extents: must be positive.")
        lists = user_neighbors_index, user_neighbors_importance, user_neighbors_row_splits
        if (user_neighbors_index is None) != (user_neighbors_row_splits is None):
            raise TypeError("user_neighbors_index: goes together with user_neighbors_row_splits.")

        on_points = _as_point_tensors(inp_features, inp_positions, out_positions)
        if on_points:
            source, target = on_points
            inp_features, inp_positions = source.features, source.positions
            out_positions = target.positions
        require_equally_ragged(inp_positions, out_positions)
        rows = self._rows(inp_features, inp_positions)
        inputs = outputs = _resolving(inp_positions, "inp_positions", extents)
        if out_positions is not inp_positions:
            outputs = _resolving(out_positions, "out_positions", extents)
        weighted = scaled_rows(rows, flat(inp_importance), "inp_importance")

        if user_neighbors_index is not None:
            result = self._convolve(weighted, inputs, outputs, extents, *lists)
        elif on_points:
            result = self._by_item(weighted, inputs, outputs, extents, source, target)
        else:
            splits = (getattr(each, "row_splits", None) for each in (inp_positions, out_positions))
            result = self._search_and_convolve(weighted, inputs, outputs, extents, *splits)
        if self.dense_kernel is not None:
            rows = same_rows(rows, "inp_features", result, "outputs that its dense layer adds to")
            result += times_matrix(rows, self.dense_kernel)
        result = self._finish(result, out_positions)
        return target.with_features(result) if on_points else result

    def _by_item(
        self,
        rows: tf.Tensor,
        inputs: tf.Tensor,
        outputs: tf.Tensor,
        extents: tf.Tensor,
        source: PointTensor,
        target: PointTensor,
    ) -> tf.Tensor:
        """A search needs each cloud's points together, but a point tensor's may be in any order."""
        items = tf.maximum(*(tf.cast(each.batch_size, tf.int64) for each in (source, target)))
        (read, input_splits), (written, output_splits) = (
            _grouped(each.batch_index, items) for each in (source, target)
        )
        if not _is_one_number(extents):
            extents = same_rows(extents, "extents", outputs, "outputs")
            extents = reduce(extents[:, tf.newaxis], written)[:, 0]
        points = reduce(inputs, read)
        queries = points if outputs is inputs else reduce(outputs, written)
        result = self._search_and_convolve(
            reduce(rows, read), points, queries, extents, input_splits, output_splits
        )
        return reduce(result, written.reversed())

    def _search_and_convolve(
        self,
        rows: tf.Tensor,
        inputs: tf.Tensor,
        outputs: tf.Tensor,
        extents: tf.Tensor,
        *row_splits: tf.Tensor | None,
    ) -> tf.Tensor:
        window, is_fixed = self.window_function, _is_one_number(extents)
        window = _WINDOWS[window] if isinstance(window, str) else window
        if not is_fixed:
            extents = same_rows(extents, "extents", outputs, "outputs")
        index, splits, distances = (ops.fixed_radius_search if is_fixed else ops.radius_search)(
            inputs,
            outputs,
            tf.reshape(extents, [] if is_fixed else [-1]) / 2,
            *row_splits,
            metric=self.radius_search_metric,
            ignore_query_point=self.radius_search_ignore_query_points,
            return_distances=window is not None,
            normalize_distances=True,
        )
        importance = None if window is None else window(distances)
        return self._convolve(rows, inputs, outputs, extents, index, importance, splits)

    def _convolve(
        self,
        rows: tf.Tensor,
        inputs: tf.Tensor,
        outputs: tf.Tensor,
        extents: tf.Tensor,
        *lists: TensorLike | None,
    ) -> tf.Tensor:
        index, importance, splits = lists
        return ops.continuous_conv(
            self.kernel,
            outputs,
            extents,
            self.offset,
            inputs,
            rows,
            None,
            index,
            importance,
            splits,
            align_corners=self.align_corners,
            coordinate_mapping=self.coordinate_mapping,
            normalize=self.normalize,
            interpolation=self.interpolation,
        )


def _as_point_tensors(
    first: Any, inp_positions: Any, out_positions: Any
) -> tuple[PointTensor, PointTensor] | None:
    """The source and the target, unless the layer was called as Open3D's is."""
    if isinstance(first, list | tuple) and inp_positions is None:
        first, out_positions = pair(first, "points or [points, target]")
    given = [each for each in (out_positions, inp_positions) if each is not None]
    if len(given) == 2 and not isinstance(first, PointTensor):
        return None
    source = as_points(first, "inp_features, without both positions")
    return source, as_points(given[0], "the target of a point tensor") if given else source


def _resolving(positions: Any, name: str, extents: tf.Tensor) -> tf.Tensor:
    """`[N, 3]`, unless Keras has narrowed them too far to tell places in the filter apart."""
    least_step = tf.cast(tf.reduce_min(extents), tf.float64) / 64
    return guard().refuse_narrowed(as_xyz(flat(positions), name), least_step, name)


def _is_one_number(extents: tf.Tensor) -> bool:
    if extents.shape.rank not in (0, 1):
        raise ValueError(
            f"extents: expected one number, or one for each output, but got shape {extents.shape}."
        )
    return extents.shape.num_elements() == 1


def _grouped(batch_index: tf.Tensor, items: tf.Tensor) -> tuple[Map, tf.Tensor]:
    """The map that sorts rows by batch item, and the sorted rows' splits."""
    order, _, splits = gather_map(batch_index, items).reversed().lists()
    return gather_map(order, row_count(order)), splits
