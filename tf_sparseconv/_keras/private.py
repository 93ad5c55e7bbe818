"""Shims for unpublished parts of Keras and TensorFlow. They decide nothing."""

import collections
import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import keras
import tensorflow as tf
from keras.src.backend import compute_output_spec
from keras.src.backend.common import global_state
from keras.src.losses.losses import LossFunctionWrapper
from keras.src.models.functional import Functional
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.utils.naming import get_object_name
from tensorflow.python import pywrap_tfe
from tensorflow.python.autograph.core import config as autograph_config
from tensorflow.python.eager import context, core, record
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

# No Python branch here depends on a tensor's value. Rewriting this package would only slow tracing.
autograph_config.CONVERSION_RULES += (autograph_config.DoNotConvert("tf_sparseconv"),)

T = TypeVar("T")

KerasFunctional: Any = Functional  # what `keras.Model(inputs, outputs)` makes


def constructor_arguments(layer: keras.Layer) -> dict[str, Any] | None:
    """If Keras could record them."""
    arguments = getattr(layer, "_auto_config", None)
    return arguments and arguments.config


class KerasTensorLike:
    """What makes Keras take an ExtensionType for a tensor."""

    # Keras tags tensors with these. In `__dict__` they would count as fields.
    __slots__ = ("_keras_logits", "_keras_mask")

    def is_tensor_like(self) -> bool:
        """Its presence is what `tf.is_tensor` looks for."""
        return True

    def __setattr__(self, name: str, value: Any) -> None:
        if name in KerasTensorLike.__slots__:
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def _spec(self) -> tf.TypeSpec:
        """This one's type, for any number of rows. Subclasses define it."""
        raise NotImplementedError

    @property
    def _type_spec(self) -> tf.TypeSpec:
        """TensorFlow reads this for loop invariants and dataset elements."""
        return self._spec()

    def _fields(self: Any) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in self._tf_extension_type_fields()}


def copyable_to_devices(cls: T) -> T:
    """`copy_to_device` describes a dataset in TensorFlow 1's terms, where a class may be a spec."""
    spec = cls.Spec  # type: ignore[attr-defined]
    spec._to_legacy_output_classes = lambda self: self
    spec._to_legacy_output_types = lambda self: tf.variant
    spec._to_legacy_output_shapes = lambda self: tf.TensorShape(None)
    return cls


def batched_by(method: Callable[..., Any]) -> Callable[[T], T]:
    """For an ExtensionType: what TensorFlow calls to stack its values, or to slice them."""

    def decorate(cls: Any) -> Any:
        cls.Spec._batch = cls.Spec._to_batched_tensor_list = method
        return cls

    return decorate


def save_signature(method: Callable[[Any, Callable[[], Any]], Any]) -> Any:
    """Marks the method that gives the function by which a SavedModel traces an inner model.

    Its argument gives Keras's own, which takes float32 inputs.
    """

    class Installer:
        def __set_name__(self, cls: Any, name: str) -> None:
            def signature(model: Any) -> Any:
                base: Any = super(cls, model)
                return method(model, lambda: base._default_save_signature)

            cls._default_save_signature = property(signature)

    return Installer()


def graph_of(model: keras.Model) -> Any:
    """The Functional model that it is, or that a built Sequential holds. Otherwise None."""
    graph = getattr(model, "_functional", None) or model
    return graph if isinstance(graph, Functional) else None


def is_stock_layer_class(kind: type) -> bool:
    return kind.__module__.startswith("keras.src.layers.") and kind is not keras.Layer


def is_shape_placeholder(value: Any) -> bool:
    """Keras infers shapes by calling layers on plain tensors, in a graph that it throws away."""
    graph = value.graph if tf.is_symbolic_tensor(value) else None
    while graph is not None and hasattr(graph, "outer_graph"):
        if "scratch_graph" in graph.name:
            return True
        graph = graph.outer_graph
    return False


def frozen(concrete_function: Any) -> Any:
    """With its variables as constants and its calls inlined. It takes and gives flat lists."""
    return convert_variables_to_constants_v2(
        concrete_function, lower_control_flow=False, aggressive_inlining=True
    )


@contextlib.contextmanager
def replacing_weight(layer: keras.Layer, old: keras.Variable) -> Iterator[None]:
    """A built layer refuses new weights, and `del` would collect all garbage for each old one."""
    layer._untrack_variable(old)
    layer._tracker.unlock()
    try:
        yield
    finally:
        layer._tracker.lock()


def leave_quantize_unwrapped(model: keras.Model) -> None:
    """Older versions of Keras wrap it in a check of the dtype, which would come before our own."""
    vars(model).pop("quantize", None)


def mark_quantized(layer: keras.Layer) -> None:
    layer._is_quantized = True


def allow_plain_positional_arguments(layer: keras.Layer) -> None:
    layer._allow_non_tensor_positional_args = True


def leave_inputs_as_given(layer: keras.Layer) -> None:
    """Unlike `autocast = False`, this leaves the casting of its variables on."""
    layer._convert_input_args = False


def casts_inputs(layer: keras.Layer) -> bool:
    return layer.autocast and layer._convert_input_args


def outer_call() -> Any:
    """What the running layers pass on to those within them, such as `training`; or None."""
    return global_state.get_global_attribute("current_call_ctx")


def has_idle_bookkeeping(layer: keras.Layer, dtype: str) -> bool:
    """Whether Keras would only run `call`, on tensors of `dtype` and within another layer."""
    policy, scope = layer.dtype_policy, global_state.get_global_attribute("autocast_scope")
    return (
        layer.built
        and layer._called
        and layer.autocast
        and dtype == policy.compute_dtype == (scope.dtype if scope else policy.variable_dtype)
        and policy.quantization_mode is None
        and layer._remat_mode is None
        and getattr(layer, "_calibration_capture", None) is None
        and layer.input_spec is None
        and layer.activity_regularizer is None
        and len(layer._call_context_args) == 1  # `training`
    )


def call_without_bookkeeping(layer: keras.Layer, inputs: Any, arguments: dict[str, Any]) -> Any:
    """`arguments` include `training`, which is left out for a layer that does not take it."""
    if not layer._call_has_context_arg["training"]:
        arguments = {name: value for name, value in arguments.items() if name != "training"}
    try:
        return layer.call(inputs, **arguments)
    except Exception as error:

        def fail(*_: Any, error: Exception = error, **__: Any) -> None:
            raise error

        # Keras adds the layer and its arguments to an error that passes through its own call.
        failing: Any = object.__new__(type(layer))
        vars(failing).update(vars(layer), call=functools.wraps(layer.call)(fail))
        return keras.Operation.__call__(failing, inputs, **arguments)


def sublayers(layer: keras.Layer, recursive: bool = False) -> list[keras.Layer]:
    """Only models publish theirs."""
    return layer._flatten_layers(include_self=False, recursive=recursive)


def adopt(model: keras.Model, layer: keras.Layer) -> None:
    """Keras 3.10 leaves the weights of a Functional model's further attributes out of its own."""
    if layer not in sublayers(model):
        model._layers.append(layer)


@contextlib.contextmanager
def uncast(variables: Iterable[keras.Variable]) -> Iterator[None]:
    """Within a mixed-precision layer, Keras would narrow these variables' values and dtypes."""
    with contextlib.ExitStack() as stack:
        for variable in variables:
            stack.enter_context(attributes_replaced(variable, _autocast=False))
        yield


def needs_gradient(op: Any, index: int) -> bool:
    """A tape says which inputs it does not watch. In a graph, unused gradients are pruned."""
    return index not in (getattr(op, "skip_input_indices", None) or ())


def is_recording() -> bool:
    """Whether any tape or forward accumulator is watching."""
    return record.could_possibly_record()


def run_hidden_op(name: str, inputs: list[Any], **attrs: Any) -> tf.Tensor:
    """Eagerly. TensorFlow makes no Python function for an op whose name starts with `_`."""
    settings = itertools.chain.from_iterable(attrs.items())
    try:
        return pywrap_tfe.TFE_Py_FastPathExecute(context.context(), name, None, *inputs, *settings)
    except core._NotOkStatusException as error:
        raise core._status_to_exception(error) from None
    except core._FallbackException:  # it cannot read a strategy's variables
        return run_hidden_op(name, tf.nest.map_structure(tf.convert_to_tensor, inputs), **attrs)


def mask_of(value: Any) -> tf.Tensor | None:
    """The mask that Keras put on a tensor, as a loss with `ignore_class` does."""
    return getattr(value, "_keras_mask", None)


def set_mask(value: tf.Tensor, mask: tf.Tensor) -> None:
    value._keras_mask = mask


def with_logits_mapped(scores: Any, function: Callable[[Any], Any]) -> Any:
    """`function(scores)`. Keras's cross-entropies read the logits that a softmax leaves on it."""
    result = function(scores)
    if hasattr(scores, "_keras_logits"):
        result._keras_logits = function(scores._keras_logits)
    return result


@contextlib.contextmanager
def attributes_replaced(owner: Any, **values: Any) -> Iterator[None]:
    """Sets attributes of one object for a while, unseen by Keras's tracking."""
    before = {name: vars(owner)[name] for name in values if name in vars(owner)}
    vars(owner).update(values)
    try:
        yield
    finally:
        for name in values:
            del vars(owner)[name]
        vars(owner).update(before)


@contextlib.contextmanager
def built_from_spec(model: keras.Model, spec: Any) -> Iterator[None]:
    """Under a strategy Keras builds from the replicas' mean batch, which needs equal sizes."""
    model._maybe_symbolic_build(data_batch=spec)
    with attributes_replaced(model, _maybe_symbolic_build=lambda *_, **__: None):
        yield


def forget_epoch_lengths(epochs: Any) -> None:
    """For the iterator of `fit`, which takes the first epoch's length for that of its data."""

    def enumerate_anew() -> Iterator[Any]:
        epochs._num_batches = epochs.data_adapter.num_batches
        return type(epochs)._enumerate_iterator(epochs)

    epochs._enumerate_iterator = enumerate_anew


@contextlib.contextmanager
def losses_wrapped(model: keras.Model, wrap: Callable[[Any], Any], unless: type) -> Iterator[None]:
    """Replaces each loss object of a compiled and built model by `wrap(loss)`, for a while."""
    losses = getattr(model._compile_loss, "_flat_losses", None) or []
    if all(isinstance(each.loss, unless) for each in losses):
        yield
        return
    wrapped = [each._replace(loss=wrap(each.loss)) for each in losses]
    with attributes_replaced(model._compile_loss, _flat_losses=wrapped):
        yield


class _ListByThread(threading.local, collections.UserList[Any]):
    def __init__(self) -> None:
        self.data = []

    def __getitem__(self, index: Any) -> Any:
        return self.data[index]


def penalties_by_thread(layer: keras.Layer) -> contextlib.AbstractContextManager[None]:
    """Keras keeps one list for `add_loss`, which the replicas' threads would clear and share."""
    return attributes_replaced(layer, _losses=_ListByThread())


def function_as_loss(function: Callable[..., Any], name: str | None = None) -> keras.Loss:
    """As `compile` wraps and names it."""
    return LossFunctionWrapper(function, name=name or get_object_name(function))


def axis_of(objective: Any) -> Any:
    """The `axis` that a stock loss or metric was given. Some do not publish it."""
    return getattr(objective, "axis", getattr(objective, "_fn_kwargs", {}).get("axis", -1))


def training_loss(model: keras.Model, *batch: Any, training: bool) -> tf.Tensor:
    """`compute_loss`, which a subclass may have defined without `training`."""
    return model._compute_loss(*batch, training=training)


def loss_tracker(model: keras.Model) -> keras.metrics.Mean:
    return model._loss_tracker


def output_loss_trackers(model: keras.Model) -> list[keras.metrics.Mean]:
    """One for each loss, if the model has several."""
    return [] if model._compile_loss is None else model._compile_loss.metrics


def logged_weight(y_pred: Any) -> int:
    """The weight with which Keras adds an output's loss to its tracker."""
    rows = keras.tree.flatten(y_pred)[0].shape[0]
    return 1 if rows is None else rows


def traced_for_shapes(function: Callable[..., Any], *args: Any) -> Any:
    """Runs `function` as Keras does to infer shapes, on placeholders for any symbolic `args`."""
    return compute_output_spec(function, *args)


def source_inputs(tensors: Iterable[keras.KerasTensor]) -> list[keras.KerasTensor]:
    """As `keras.utils.get_source_inputs`, whose time doubles with each residual block."""
    pending, seen, sources = list(tensors), set(), []
    while pending:
        tensor = pending.pop()
        if id(tensor) in seen:
            continue
        seen.add(id(tensor))
        operation, node, _ = getattr(tensor, "_keras_history", (None, 0, 0))
        parents = operation._inbound_nodes[node].input_tensors if operation else []
        pending += parents
        sources += [] if parents else [tensor]
    return sources


def has_unfinished_build(model: keras.Model) -> bool:
    """Whether a subclass's own `build` has yet to return. Keras may set `built` all the same."""
    is_subclass = not isinstance(model, KerasFunctional | keras.Sequential)
    return is_subclass and type(model).build is not keras.Model.build and not model._tracker.locked


def stored_weight_count(store: Any) -> int:
    """How many weights a file has for the layer that is given `store`, and for those within it."""
    own = getattr(store, "_h5_entry_group", store)
    if not hasattr(own, "parent"):  # not an HDF5 group
        return len(store.keys())
    names: list[str] = []
    own.parent.visit(names.append)
    paths = [name.split("/") for name in names]
    return sum(path[-2:-1] == ["vars"] and path[0] != "optimizer" for path in paths)


def optimizer_slot(optimizer: keras.Optimizer, slots: str, variable: tf.Variable) -> tf.Variable:
    return getattr(optimizer, slots)[optimizer._get_variable_index(variable)].value


def has_weight_decay(optimizer: keras.Optimizer, variable: tf.Variable) -> bool:
    return optimizer.weight_decay is not None and optimizer._use_weight_decay(variable)


def _plain(variables: Iterable[Any]) -> list[tf.Variable]:
    return [each.value if isinstance(each, keras.Variable) else each for each in variables]


class LocalOptimizer(keras.Optimizer):
    """Exchanges nothing with other replicas, and updates only its own replica's variables.

    As an optimizer's last base, it takes the place of what Keras does for TensorFlow's strategies.
    """

    def _backend_update_step(self, grads: Any, variables: Any, learning_rate: Any) -> None:
        BaseOptimizer._backend_update_step(self, grads, _plain(variables), learning_rate)

    def _apply_weight_decay(self, variables: Any) -> None:
        BaseOptimizer._apply_weight_decay(self, _plain(variables))

    def _backend_increment_gradient_accumulators(self, *args: Any) -> None:
        BaseOptimizer._backend_increment_gradient_accumulators(self, *args)

    def _backend_maybe_overwrite_model_variables(self, variables: Any) -> None:
        BaseOptimizer._backend_maybe_overwrite_model_variables(self, variables)

    def _overwrite_model_variables_with_average_value(self, variables: Any) -> None:
        BaseOptimizer._overwrite_model_variables_with_average_value(self, variables)


class UpdatesAtOnce:
    """As an optimizer's first base, it leaves the weight decay and the update to `update_all`."""

    def update_all(self, grads: Any, variables: list[tf.Variable], learning_rate: Any) -> None:
        raise NotImplementedError

    def _backend_update_step(self, grads: Any, variables: Any, learning_rate: Any) -> None:
        self.update_all(grads, _plain(variables), learning_rate)

    def _apply_weight_decay(self, variables: Any) -> None:
        pass
