"""Makes loading a model fail where Keras would drop some of the file's weights.

Keras rebuilds a subclassed model from float placeholders, and only warns if that fails. A layer
that is left unbuilt then refuses its weights. But Keras comes to that layer again by another path,
where the file holds nothing, and takes that for success.

None of our code need run while such a model loads, so the check must sit on `keras.Model` itself.
"""

import functools
import weakref
from typing import Any

import keras

from .._keras.private import (
    KerasFunctional,
    has_unfinished_build,
    stored_weight_count,
    sublayers,
    traced_for_shapes,
)


def refuse_lost_weights() -> None:
    load = keras.Model.load_own_variables

    @functools.wraps(load)
    def load_own_variables(model: keras.Model, store: Any) -> None:
        for layer in sublayers(model, recursive=True):
            if not layer.built:
                loader = vars(layer).setdefault("load_own_variables", _UnbuiltLoader(layer))
                loader.owners.add(model)
        # A `build` that failed may not even have made the layers that the file has weights for.
        if has_unfinished_build(model) and _has_lost_weights(model, store):
            raise _unbuilt(model)
        load(model, store)

    keras.Model.load_own_variables = load_own_variables


def _has_lost_weights(layer: keras.Layer, store: Any) -> bool:
    return stored_weight_count(store) > len(layer.weights) + len(layer.metrics_variables)


def _unbuilt(layer: keras.Layer) -> ValueError:
    return ValueError(
        f"The file has weights for the layer {layer.name!r}, but Keras has not built that "
        "layer. Derive the model's class from sc.Model in place of keras.Model, or build "
        "the layer in its owner's `build`. To rescue this file, make the model, call it on "
        "a batch, and then pass the file to its `load_weights`."
    )


class _UnbuiltLoader:
    """Once the layer has been offered weights that it cannot hold, it fails until it is built."""

    def __init__(self, layer: keras.Layer) -> None:
        self.owners: weakref.WeakSet[keras.Model] = weakref.WeakSet()
        self._layer, self._has_lost_weights = layer, False

    def __call__(self, store: Any) -> None:
        layer = self._layer
        if not layer.built and _has_lost_weights(layer, store):
            self._has_lost_weights = True
            for model in self.owners:
                _build_if_functional(model)
        if self._has_lost_weights and not layer.built:
            raise _unbuilt(layer)
        type(layer).load_own_variables(layer, store)


def _build_if_functional(model: keras.Model) -> None:
    """Keras never calls a layer that has `compute_output_shape`, so it misses those within it."""
    if isinstance(model, KerasFunctional):
        traced_for_shapes(model, model.input)
        if model.compiled and model.optimizer and model.optimizer.built:  # for too few variables
            model.compile_from_config(model.get_compile_config())
