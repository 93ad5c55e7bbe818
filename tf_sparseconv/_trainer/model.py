"""A Keras model that knows of clouds."""

import functools
import inspect
import types
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

from .._arguments import wide_type
from .._keras import private
from .._keras.step import Step, announced
from .._portable.exporting import export_model
from .._tensors import Rows
from . import built_at_once, inner_settings, inputs, objectives, optimizers, replicas
from .batches import refuse_spent_iterators, split_validation, whole_batches, with_class_weights
from .epochs import fit_whole_epochs
from .input_types import InputTypes, inferred_outputs
from .loss_log import logged_loss
from .numbering import marking_indices, numbered
from .stepping import while_stepping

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

    Keras's losses and metrics match sparse labels by voxel. No loss or metric sees the rows with
    the label -1, which `sc.data.voxelize` gives to mixed voxels.
    """

    if TYPE_CHECKING:
        train_function: Any
        test_function: Any
        predict_function: Any

    _saves_its_policy = False  # whether its config decides the policies of all the layers within it

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        built_at_once.wrap_own_methods(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        kind = Functional if cls is Model and _has_graph(args, kwargs) else cls
        # A layer's config gets its constructor's arguments. A `keras.Model`'s gets their defaults.
        kwargs.pop("dtype", None)
        return keras.Layer.__new__(kind, *args, **kwargs)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if _has_graph(args, kwargs) and not isinstance(self, private.KerasFunctional):
            # Keras would change the bases of `Model` itself, and so of every other subclass.
            type(self).__bases__ += (_FunctionalSubclass,)
        super().__init__(*args, **kwargs)
        self.supports_jit = False
        self._input_types = InputTypes()
        self._objectives = types.SimpleNamespace()  # as given, and out of Keras's sight
        private.leave_inputs_as_given(self)
        private.leave_quantize_unwrapped(self)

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

    @property
    def losses(self) -> list[Any]:
        """Under mixed precision, Keras could not add a layer's penalty to the loss."""
        return [tf.cast(each, wide_type(tf.as_dtype(each.dtype))) for each in super().losses]

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self, private.KerasFunctional):
            return super().compute_output_spec(*args, **kwargs)
        return inferred_outputs(self, args, kwargs)

    @built_at_once.adding_changes
    @functools.wraps(
        keras.Model.get_config
    )  # whose mark lets Keras add the constructor's arguments
    def get_config(self) -> dict[str, Any]:
        return super().get_config()

    @classmethod
    @built_at_once.restoring
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        return super().from_config(config, custom_objects)

    def get_build_config(self) -> dict[str, Any] | None:
        calls = self._input_types.calls
        config = {"calls": calls} if calls else super().get_build_config()
        if not config or isinstance(self, private.KerasFunctional):
            return config
        return {**config, inner_settings.KEY: inner_settings.settings_of(self)}

    def build_from_config(self, config: dict[str, Any]) -> None:
        config = dict(config)
        with inner_settings.restoring(self, config.pop(inner_settings.KEY, {})):
            if "calls" in config:
                InputTypes(config["calls"]).replay(self)
            else:
                super().build_from_config(config)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        options = _by_name(super().compile, *args, **kwargs)
        given = {name: options.get(name) for name in ("loss", "metrics", "weighted_metrics")}
        with self.distribute_strategy.scope():  # for the metrics' variables
            wrapped = objectives.wrapped(given)
        super().compile(**{**options, **wrapped})
        self._objectives.given = given
        if given["loss"] is not None:
            object.__setattr__(self, "loss", given["loss"])  # untracked, as Keras holds it

    def get_compile_config(self) -> dict[str, Any] | None:
        config = super().get_compile_config()
        return config and {**config, **keras.saving.serialize_keras_object(self._objectives.given)}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Keras's own takes no `compile` but its own."""
        if type(self).compile is not Model.compile:
            super().compile_from_config(config)
            return
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer and self.built:
            self.optimizer.build(self.trainable_variables)

    def quantize(self, mode: str | None = None, *args: Any, **kwargs: Any) -> Any:
        """Keras has no int8 beside float16, so layers under `mixed_float16` go to float32."""
        config = _by_name(super().quantize, mode, *args, **kwargs).get("config")
        is_int8 = (mode or getattr(config, "mode", None)) == "int8"
        layers = [self, *private.sublayers(self, recursive=True)] if is_int8 else []
        halves = [each for each in layers if each.dtype_policy.name == "mixed_float16"]
        for layer in halves:
            layer.dtype_policy = "float32"
        try:
            return super().quantize(mode, *args, **kwargs)
        except Exception:
            for layer in (each for each in halves if not each.quantization_mode):
                layer.dtype_policy = "mixed_float16"
            raise
        finally:
            self.train_function = self.test_function = self.predict_function = None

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
        options["validation_data"] = validation
        return fit_whole_epochs(self, super().fit, batches, options)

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
            return numbered(super().predict(**options))
        if self._has_replicas():
            batches = replicas.deal(self.distribute_strategy, batches, "x").dataset
        return numbered(super().predict(batches, **options))

    def predict_on_batch(self, x: Any) -> Any:
        if not self._has_replicas():
            return numbered(super().predict_on_batch(x))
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

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is None or force:
            super().make_train_function(force)
            self.train_function = while_stepping(self, self.train_function)

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is None or force:
            super().make_test_function(force)
            if self._has_replicas():
                self.test_function = while_stepping(self, self.test_function)

    def make_predict_function(self, force: bool = False) -> None:
        if self.predict_function is None or force:
            # On a copy, because other threads may be using this model.
            marking: Any = object.__new__(type(self))
            vars(marking).update(vars(self), predict_step=marking_indices(self.predict_step))
            super(Model, marking).make_predict_function(force=True)
            self.predict_function = marking.predict_function

    def train_step(self, data: Any) -> Any:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        optimizer = optimizers.for_steps(self)
        with tf.GradientTape() as tape, announced(Step(is_training=True)) as step:
            y_pred = self(x, training=True)
            loss = optimizer.scale_loss(logged_loss(self, step, x, y, y_pred, sample_weight))
        if weights := self.trainable_weights:
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        else:
            warnings.warn("The model has no trainable weights.", stacklevel=2)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def test_step(self, data: Any) -> Any:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        with announced(Step()) as step:
            y_pred = self(x, training=False)
            logged_loss(self, step, x, y, y_pred, sample_weight)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def predict_step(self, data: Any) -> Any:
        outputs = super().predict_step(data)
        return keras.tree.map_structure(lambda y: y.features if isinstance(y, Rows) else y, outputs)


class _FunctionalSubclass(private.KerasFunctional):
    """For users' classes that make a graph. Keras's config would lack their own arguments."""

    def get_config(self) -> dict[str, Any]:
        config, arguments = super().get_config(), private.constructor_arguments(self)
        is_own = type(self).get_config is not Model.get_config or "layers" in config
        if not is_own and arguments is not None:
            config = {**arguments, "name": self.name}
        return inner_settings.with_hidden_settings(config, self)


@_register
class Functional(Model, private.KerasFunctional):
    """What `sc.Model(inputs, outputs)` makes. Weight files hold this name, as they do Keras's."""

    def get_config(self) -> dict[str, Any]:
        return inner_settings.with_hidden_settings(super().get_config(), self)


@_register
class Sequential(Model, keras.Sequential):
    """A `keras.Sequential` that is also an `sc.Model`."""

    def __init__(
        self, layers: list[Any] | None = None, trainable: bool = True, name: str | None = None
    ) -> None:
        super().__init__(layers=layers, trainable=trainable, name=name)

    def get_config(self) -> dict[str, Any]:
        return inner_settings.with_hidden_settings(super().get_config(), self)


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
