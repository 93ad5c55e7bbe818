"""A Keras model that knows of clouds."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from .._keras import private
from .._portable.exporting import export_model
from .._tensors import Rows
from . import inputs, objectives, replicas
from .batches import refuse_spent_iterators, split_validation, whole_batches, with_class_weights
from .input_types import InputTypes, inferred_outputs
from .optimizers import fuse_update

_register = keras.saving.register_keras_serializable("tf_sparseconv")


def _has_graph(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return len(args) > 1 or "outputs" in kwargs


def _by_name(method: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    arguments = inspect.signature(method).bind(*args, **kwargs).arguments
    others = arguments.pop("kwargs", {})
    return {**arguments, **others}


class Model(keras.Model):
    """A `keras.Model` for clouds. Write `sc.Model(inputs, outputs)`, or subclass it.

    `fit`, `evaluate` and `predict` never cut a cloud. They take arrays or one of our tensors as one
    whole batch, whatever `batch_size` says, or any iterable or dataset of whole batches. Under a
    strategy, each replica gets whole batches.

    Positions stay float64, and XLA stays off. A subclass is rebuilt on loading from the real types
    of its inputs, so its `call` may use `.F`, `.C` and any constructor.

    Keras's losses and metrics match sparse labels by voxel. Those for classes leave out the rows
    with the label -1, which `sc.data.voxelize` gives to mixed voxels.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        kind = Functional if cls is Model and _has_graph(args, kwargs) else cls
        # A layer's config gets its constructor's arguments. A `keras.Model`'s gets their defaults.
        kwargs.pop("dtype", None)
        return keras.Layer.__new__(kind, *args, **kwargs)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if _has_graph(args, kwargs) and not isinstance(self, private.KerasFunctional):
            # Keras would change the bases of `Model` itself, and so of every other subclass.
            type(self).__bases__ += (private.FunctionalSubclass,)
        super().__init__(*args, **kwargs)
        self.supports_jit = False
        self._input_types = InputTypes()
        private.leave_inputs_as_given(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if any(map(keras.backend.is_keras_tensor, keras.tree.flatten((args, kwargs)))):
            if not self.built:
                self.compute_output_spec(*args, **kwargs)
            return super().__call__(*args, **kwargs)
        if isinstance(self, private.KerasFunctional):
            declared = [inputs.as_declared(each, self.input) for each in args[:1]]
            return super().__call__(*declared, *args[1:], **kwargs)
        args, kwargs = inputs.converted((args, kwargs), self.input_dtype if self.autocast else None)
        count = len(self.variables)
        outputs = super().__call__(*args, **kwargs)
        if not self._input_types.calls or len(self.variables) > count:
            self._input_types.add(args, kwargs)
        return outputs

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self, private.KerasFunctional):
            return super().compute_output_spec(*args, **kwargs)
        return inferred_outputs(self, args, kwargs)

    def get_build_config(self) -> dict[str, Any] | None:
        calls = self._input_types.calls
        return {"calls": calls} if calls else super().get_build_config()

    def build_from_config(self, config: dict[str, Any]) -> None:
        if "calls" in config:
            InputTypes(config["calls"]).replay(self)
        else:
            super().build_from_config(config)

    def export(self, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        options = _by_name(super().export, filepath, *args, **kwargs)
        if options.get("format") == "onnx":
            signature = options.get("input_signature") or declared_signature(self)
            return export_model(self, filepath, signature, is_onnx=True)
        if options.get("input_signature") is None and self._input_types.calls:
            options["input_signature"] = self._input_types.signature()
            if options["input_signature"] is None:
                raise ValueError(
                    "model: a SavedModel takes only plain tensors. Export a model that makes the "
                    "sparse or point tensor, with ToSparse or ToPoints, and then calls this one."
                )
        return super().export(**options)

    @private.save_signature
    def _traced_for_saving(self, default: Callable[[], Any]) -> Any:
        if not self._input_types.calls:
            return default()
        signature = self._input_types.signature()
        return signature and tf.function(lambda *args: self(*args), input_signature=signature)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        options = _by_name(super().fit, x, y, *args, **kwargs)
        refuse_spent_iterators(options)
        batches = self._take_batches(options)
        validation = options.pop("validation_data", None)
        if validation is not None:
            given = split_validation(validation)
            whole = self._take_batches(given)
            validation = validation if whole is None else whole
        if batches is None:
            return super().fit(validation_data=validation, **options)
        if options.get("validation_split"):
            raise ValueError("validation_split: would cut clouds apart. Pass validation_data.")
        if class_weight := options.pop("class_weight", None):
            batches = with_class_weights(batches, class_weight)
        options["shuffle"] = False
        if self._has_replicas():
            return replicas.fit(self, super().fit, batches, validation, options)
        return super().fit(batches, validation_data=validation, **options)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        options = _by_name(super().evaluate, x, y, *args, **kwargs)
        batches = self._take_batches(options)
        if batches is None:
            return super().evaluate(**options)
        if self._has_replicas():
            return replicas.evaluate(self, super().evaluate, batches, options)
        return super().evaluate(batches, **options)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        options = _by_name(super().predict, x, *args, **kwargs)
        batches = self._take_batches(options)
        if batches is None:
            return super().predict(**options)
        if self._has_replicas():
            batches, _ = replicas.deal(self.distribute_strategy, batches, "x")
        return super().predict(batches, **options)

    def predict_on_batch(self, x: Any) -> Any:
        if not self._has_replicas():
            return super().predict_on_batch(x)
        # Keras would give every replica this batch, and join their results.
        return keras.tree.map_structure(keras.ops.convert_to_numpy, self.predict_step((x,)))

    def _has_replicas(self) -> bool:
        return self.distribute_strategy.num_replicas_in_sync > 1

    def _take_batches(self, options: dict[str, Any]) -> tf.data.Dataset | None:
        """Removes the data from `options`, unless it is of a kind that Keras feeds rightly."""
        if isinstance(options["x"], keras.utils.PyDataset) and not self._has_replicas():
            return None
        names = "x", "y", "sample_weight"
        batches = whole_batches(declared_inputs(self), *map(options.get, names))
        for name in names if batches is not None else ():
            options.pop(name, None)
        return batches

    def make_train_function(self, force: bool = False) -> Any:
        fuse_update(self.optimizer)
        return super().make_train_function(force)

    def train_step(self, data: Any) -> Any:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            y_pred, loss = self._logged_loss(x, y, sample_weight, training=True)
            loss = self.optimizer.scale_loss(loss)
        if weights := self.trainable_weights:
            self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        else:
            warnings.warn("The model has no trainable weights.", stacklevel=2)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def test_step(self, data: Any) -> Any:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        y_pred, _ = self._logged_loss(x, y, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def predict_step(self, data: Any) -> Any:
        outputs = super().predict_step(data)
        return keras.tree.map_structure(lambda y: y.features if isinstance(y, Rows) else y, outputs)

    def _logged_loss(self, x: Any, y: Any, weights: Any, training: bool) -> tuple[Any, tf.Tensor]:
        """The log weights a batch by its labels. Keras counts voxels, even for a cloud's label."""
        y_pred = self(x, training=training)
        loss = private.training_loss(self, x, y, y_pred, weights, training=training)
        counted = next(each for each in keras.tree.flatten((y, x)) if getattr(each, "ndim", 0))
        # For no rows, Keras's losses give an empty vector, whose mean would be NaN.
        mean = tf.math.divide_no_nan(tf.reduce_sum(loss), tf.cast(tf.size(loss), loss.dtype))
        unscaled = mean * self.distribute_strategy.num_replicas_in_sync
        private.loss_tracker(self).update_state(unscaled, sample_weight=tf.shape(counted)[0])
        return y_pred, loss

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        private.wrap_losses(self, objectives.by_voxel)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        private.update_metrics_by(self, objectives.update_metric)
        return super().compute_metrics(x, y, y_pred, sample_weight)


@_register
class Functional(Model, private.KerasFunctional):
    """What `sc.Model(inputs, outputs)` makes. Weight files hold this name, as they do Keras's."""


@_register
class Sequential(Model, keras.Sequential):
    """A `keras.Sequential` that is also an `sc.Model`."""

    def __init__(
        self, layers: list[Any] | None = None, trainable: bool = True, name: str | None = None
    ) -> None:
        super().__init__(layers=layers, trainable=trainable, name=name)


def declared_inputs(model: keras.Model) -> Any:
    """The model's inputs, each with its shape and dtype, or None if they are not known."""
    if isinstance(model, Model) and model._input_types.calls:
        return model._input_types.first_input()
    return model.input if isinstance(model, private.KerasFunctional) else None


def declared_signature(model: keras.Model) -> list[Any] | None:
    """The same for each of its positional arguments."""
    if isinstance(model, Model) and model._input_types.calls:
        return model._input_types.signature()
    graph = private.graph_of(model)
    return None if graph is None else [graph.input]
