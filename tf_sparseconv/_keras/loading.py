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

from .private import KerasFunctional, stored_weight_count, sublayers, traced_for_shapes


def refuse_lost_weights() -> None:
    load = keras.Model.load_own_variables

    @functools.wraps(load)
    def load_own_variables(model: keras.Model, store: Any) -> None:
        for layer in sublayers(model, recursive=True):
            if not layer.built:
                loader = vars(layer).setdefault("load_own_variables", _UnbuiltLoader(layer))
                loader.owners.add(model)
        load(model, store)

    keras.Model.load_own_variables = load_own_variables


class _UnbuiltLoader:
    """Once the layer has been offered weights that it cannot hold, it fails until it is built."""

    def __init__(self, layer: keras.Layer) -> None:
        self.owners: weakref.WeakSet[keras.Model] = weakref.WeakSet()
        self._layer, self._has_lost_weights = layer, False

    def __call__(self, store: Any) -> None:
        layer = self._layer
        held = len(layer.weights) + len(layer.metrics_variables)
        if not layer.built and stored_weight_count(store) > held:
            self._has_lost_weights = True
            for model in self.owners:
                _build_if_functional(model)
        if self._has_lost_weights and not layer.built:
            raise ValueError(
                f"The file has weights for the layer {layer.name!r}, but Keras has not built that "
                "layer. Derive the model's class from sc.Model in place of keras.Model, or build "
                "the layer in its owner's `build`. To rescue this file, make the model, call it on "
                "a batch, and then pass the file to its `load_weights`."
            )
        type(layer).load_own_variables(layer, store)


def _build_if_functional(model: keras.Model) -> None:
    """Keras never calls a layer that has `compute_output_shape`, so it misses those within it."""
    if isinstance(model, KerasFunctional):
        traced_for_shapes(model, model.input)
        if model.compiled and model.optimizer and model.optimizer.built:  # for too few variables
            model.compile_from_config(model.get_compile_config())
