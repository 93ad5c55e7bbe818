"""Makes loading a model fail where Keras would drop some of the file's weights.

Keras rebuilds a subclassed model from float placeholders, and only warns if that fails. A layer
that is left unbuilt then refuses its weights. But Keras comes to that layer again by another path,
where the file holds nothing, and takes that for success.

None of our code need run while such a model loads, so the check must sit on `keras.Model` itself.
"""

import functools
from typing import Any

import keras

from .private import stored_weight_count, sublayers


def refuse_lost_weights() -> None:
    load = keras.Model.load_own_variables

    @functools.wraps(load)
    def load_own_variables(model: keras.Model, store: Any) -> None:
        for layer in sublayers(model, recursive=True):
            if not layer.built:
                vars(layer).setdefault("load_own_variables", _UnbuiltLoader(layer))
        load(model, store)

    keras.Model.load_own_variables = load_own_variables


class _UnbuiltLoader:
    """Once the layer has been offered weights that it cannot hold, it fails until it is built."""

    def __init__(self, layer: keras.Layer) -> None:
        self._layer, self._has_lost_weights = layer, False

    def __call__(self, store: Any) -> None:
        layer = self._layer
        held = len(layer.weights) + len(layer.metrics_variables)
        self._has_lost_weights |= not layer.built and stored_weight_count(store) > held
        if self._has_lost_weights and not layer.built:
            raise ValueError(
                f"The file has weights for the layer {layer.name!r}, but Keras has not built that "
                "layer. Derive the model's class from sc.Model in place of keras.Model, and save "
                "it again. To rescue this file, make the model, call it on a batch, and then pass "
                "the file to its `load_weights`."
            )
        type(layer).load_own_variables(layer, store)
