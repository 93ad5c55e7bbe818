"""Deals whole batches to replicas, and runs steps that suit replicas of unequal size."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import keras
import tensorflow as tf

from .._keras.private import attributes_replaced, built_from_spec
from . import workers
from .epochs import fit_whole_epochs
from .stepping import stepping

Batches: TypeAlias = tf.data.Dataset | Callable[[tf.distribute.InputContext], tf.data.Dataset]


class Dealt(NamedTuple):
    dataset: tf.distribute.DistributedDataset
    spec: Any  # of one replica's batch
    is_tagged: bool  # by `workers.tagged`


def deal(strategy: tf.distribute.Strategy, batches: Batches, name: str, tag: bool = False) -> Dealt:
    """With `tag`, workers that share out one sequence of batches can check that they agree."""
    found = []

    def for_this_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        dataset: Any = batches(context) if callable(batches) else batches
        if not isinstance(dataset, tf.data.Dataset):
            raise TypeError(
                f"{name}: expected a tf.data.Dataset of whole batches, or a function that makes "
                f"one from a tf.distribute.InputContext, but got {type(dataset).__qualname__}."
            )
        dataset = dataset.map(_with_any_row_count)
        is_shared = not callable(batches) and context.num_input_pipelines > 1
        found.append((dataset.element_spec, tag and is_shared))
        if is_shared:
            dataset = workers.tagged(dataset, context.num_replicas_in_sync) if tag else dataset
            dataset = dataset.shard(context.num_input_pipelines, context.input_pipeline_id)
        if context.num_replicas_in_sync > 1 and dataset.cardinality() >= 0:
            # Keras would stop each worker after its own count, and the others would wait for ever.
            dataset = dataset.filter(lambda *_: True)
        return dataset

    return Dealt(strategy.distribute_datasets_from_function(for_this_worker), *found[0])


def _with_any_row_count(*parts: Any) -> Any:
    """A strategy makes the empty batches of a last, short round only where the rows are open."""

    def opened(part: Any) -> Any:
        if not isinstance(part, tf.Tensor) or not part.shape.rank:
            return part
        return tf.compat.v1.placeholder_with_default(part, [None, *part.shape[1:]])

    is_bare = len(parts) == 1 and not isinstance(parts[0], tuple)
    return tf.nest.map_structure(opened, parts[0] if is_bare else parts)


def fit(
    model: keras.Model,
    run: Callable[..., Any],
    batches: Batches,
    validation_data: Batches | None,
    options: dict[str, Any],
) -> keras.callbacks.History:
    """Calls `run`, the model's `fit`, on dealt batches."""
    dealt = deal(model.distribute_strategy, batches, "batches", tag=True)
    functions = {"train_function": _step_function(model, model.train_step, dealt)}
    options = {**options, "shuffle": False}
    if validation_data is not None:
        validation = deal(model.distribute_strategy, validation_data, "validation_data", tag=True)
        functions["test_function"] = _step_function(model, model.test_step, validation)
        options["validation_data"] = validation.dataset
    with built_from_spec(model, dealt.spec), attributes_replaced(model, **functions):
        return fit_whole_epochs(model, run, dealt.dataset, options)


def evaluate(
    model: keras.Model, run: Callable[..., Any], batches: Batches, options: dict[str, Any]
) -> Any:
    """Calls `run`, the model's `evaluate`, on dealt batches."""
    dealt = deal(model.distribute_strategy, batches, "batches", tag=True)
    function = _step_function(model, model.test_step, dealt)
    with built_from_spec(model, dealt.spec), attributes_replaced(model, test_function=function):
        return run(dealt.dataset, **options)


def _step_function(
    model: keras.Model, step: Callable[[Any], dict[str, Any]], dealt: Dealt
) -> Callable[[Iterator[Any]], dict[str, Any]]:
    """Keras's own is traced for several sizes, and cannot reduce scalar logs across workers."""
    if not model.compiled:
        raise ValueError("model: compile it first, within the strategy's scope.")
    if model.steps_per_execution != 1:
        raise ValueError(f"steps_per_execution: must be 1, but is {model.steps_per_execution}.")
    strategy = model.distribute_strategy

    @tf.autograph.experimental.do_not_convert
    def on_all_replicas(data: Any) -> dict[str, Any]:
        with stepping(model):
            logs = strategy.run(step, (data,))
        metrics = model.get_metrics_result()  # read here, their state is that of all replicas
        return {
            name: metrics[name] if name in metrics else strategy.reduce("MEAN", value, axis=None)
            for name, value in logs.items()
        }

    spec = dealt.dataset.element_spec
    traced = tf.function(on_all_replicas, input_signature=[spec[0] if dealt.is_tagged else spec])
    run = on_all_replicas if model.run_eagerly else traced
    untagged = workers.untagging(strategy) if dealt.is_tagged else lambda data: data
    return lambda iterator: run(untagged(next(iterator)))
