"""Building a model's kernel maps in its input pipeline."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from .._keras.private import sublayers
from .._library import raw
from .._tensors import SparseTensor
from .._tensors.manager import wrap_manager
from .._tensors.sparse import on_voxels
from ..layers._inputs import ToSparse


class _Use(NamedTuple):
    """One way in which a model reads a map between two of its input's coordinate sets."""

    in_stride: tuple[int, ...]
    out_stride: tuple[int, ...]
    offsets: tuple[int, ...]
    convolution: bool
    reverse: bool


def prebuild_maps(
    batches: tf.data.Dataset, model: keras.Model, *, training: bool = True
) -> tf.data.Dataset:
    """Builds the kernel maps that `model` will need for each batch, while earlier steps run.

    The maps travel in the batch, whose "features" become a `SparseTensor`. The model refuses a
    batch whose coordinates a later stage has changed. This helps on the CPU only: a GPU builds its
    own maps. Maps onto voxels that the model itself makes, by pruning, expansion or union, are left
    to the model.

    Args:
        batches: `sc.Input`'s dicts, or tuples that start with one, as from `batch`.
        model: A model with one `ToSparse` layer. It is traced once, to find its maps.
        training: Also builds what only the backward pass needs.
    """
    entries = {id(layer): layer for layer in _layers(model) if isinstance(layer, ToSparse)}
    if len(entries) != 1:
        raise ValueError(f"model: expected one ToSparse layer, but found {len(entries)}.")
    (entry,) = entries.values()

    def with_manager(inputs: Any, *others: Any) -> Any:
        if not isinstance(inputs, Mapping):
            raise ValueError("batches: expected sc.Input's dicts, as from sc.data.batch.")
        x = entry.call(inputs)
        return _pack({**inputs, "features": x, "coordinates": x.coordinates}, others)

    managed = batches.map(with_manager, num_parallel_calls=tf.data.AUTOTUNE)
    spec = managed.element_spec
    uses = _uses(model, spec[0] if isinstance(spec, tuple) else spec)
    if training:
        uses |= {use._replace(reverse=not use.reverse) for use in uses}

    def with_maps(inputs: Any, *others: Any) -> Any:
        return _pack({**inputs, "features": _prebuilt(inputs["features"], uses)}, others)

    return managed.map(with_maps, num_parallel_calls=tf.data.AUTOTUNE).prefetch(2)


def _pack(inputs: Any, others: tuple[Any, ...]) -> Any:
    return (inputs, *others) if others else inputs


def _layers(model: Any) -> Iterator[keras.Layer]:
    for layer in sublayers(model):
        yield layer
        yield from _layers(layer)


def _uses(model: keras.Model, spec: Any) -> set[_Use]:
    """Read from a trace, so that they are right for users' own layers too."""
    handles = []

    @tf.function
    def run(inputs: Any) -> Any:
        handles.append(inputs["features"].manager._handle)
        return model(inputs, training=False)

    graph = run.get_concrete_function(spec).graph
    uses = set()
    for op in graph.get_operations():
        if op.type != "TfscKernelMap" or any(_origin(x) is not handles[-1] for x in op.inputs):
            continue
        key = [tuple(op.get_attr(name)) for name in ("in_stride", "out_stride", "offsets")]
        for reader in op.outputs[0].consumers():
            if "reverse" in reader.node_def.attr:
                is_convolution, reverse = reader.type == "TfscConv", reader.get_attr("reverse")
                uses.add(_Use._make([*key, is_convolution, reverse]))
    return uses


def _origin(handle: tf.Tensor) -> tf.Tensor:
    while handle.op.type in ("Identity", "IdentityN", "StopGradient"):
        handle = handle.op.inputs[handle.value_index]
    return handle


def _prebuilt(x: SparseTensor, uses: set[_Use]) -> SparseTensor:
    handle = x.manager._handle
    for in_stride, out_stride, offsets, convolution, reverse in sorted(uses):
        over = raw.tfsc_kernel_map(
            handle, handle, in_stride=in_stride, out_stride=out_stride, offsets=offsets
        )
        handle = raw.tfsc_prebuild(handle, over, convolution=convolution, reverse=reverse)
    return on_voxels(x.features, wrap_manager(handle, x.manager.rank), x.tensor_stride)
