"""The endpoint for several clouds, which stay apart even if a server joins requests."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .._arguments import same_rows


def masked(positions: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """A served model leaves out the points that have no finite position."""
    mask = same_rows(mask, "mask", positions, "positions")
    return tf.where(mask[:, None], positions, tf.constant(np.nan, positions.dtype))


def add_clouds_endpoint(
    signature: Sequence[tf.TensorSpec],
    archive: keras.export.ExportArchive,
    serve: Any,
) -> None:
    """A server joins requests along the first axis, so that axis counts clouds here."""
    takes_mask = len(signature) == 3

    def of_cloud(cloud: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        positions, features, mask = cloud
        return serve(*cloud) if takes_mask else serve(masked(positions, mask), features)

    def serve_clouds(
        positions: tf.Tensor, features: tf.Tensor, mask: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        features = same_rows(features, "features", positions, "clouds")
        mask = same_rows(mask, "mask", positions, "clouds")
        found = tf.map_fn(
            of_cloud, (positions, features, mask), fn_output_signature=specs, parallel_iterations=1
        )
        # A detector finds more boxes in some clouds than in others.
        return {
            name: x.to_tensor(-1 if x.dtype.is_integer else 0, shape=[None, None, *x.shape[2:]])
            for name, x in found.items()
        }

    outputs = serve.get_concrete_function().structured_outputs
    specs = {k: tf.RaggedTensorSpec([None, *x.shape[1:]], x.dtype, 0) for k, x in outputs.items()}
    inputs = [tf.TensorSpec([None, *x.shape], x.dtype, x.name) for x in signature[:2]]
    inputs.append(tf.TensorSpec([None, None], tf.bool, "mask"))
    archive.add_endpoint("serve_clouds", serve_clouds, inputs)
