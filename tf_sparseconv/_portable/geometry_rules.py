"""How each op that makes or reads a handle is rewritten."""

from typing import Any

import numpy as np
import tensorflow as tf

from .._arguments import Stride
from . import attention, handles, sets
from .arrays import Array
from .handles import KernelMap, Manager, Points, TableMap, with_batch
from .rewriting import Computed, Rewriter, Rule

RULES: dict[str, Rule] = {}


def rule(*op_types: str) -> Any:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def cloud_splits(r: Rewriter, splits: tf.Tensor, rows: Array) -> Array:
    """Row splits without values mean one cloud."""
    if splits.shape.num_elements() == 0:
        return r.xp.splits(r.xp.size(rows)[None])
    return r.array(splits)


def _stride(op: tf.Operation, name: str = "tensor_stride") -> Stride:
    return tuple(op.get_attr(name))


def _voxels(r: Rewriter, op: tf.Operation, name: str = "tensor_stride") -> Any:
    return r.get(op.inputs[0]).voxels(_stride(op, name))


def _window(op: tf.Operation) -> tuple[Stride, Stride, np.ndarray]:
    strides = _stride(op, "in_stride"), _stride(op, "out_stride")
    return *strides, np.array(op.get_attr("offsets"), np.int64).reshape(-1, len(strides[0]))


@rule("TfscManager")
def _manager(r: Rewriter, op: tf.Operation) -> Any:
    xp, stride, merge = r.xp, _stride(op), int(op.get_attr("merge_duplicates"))
    coordinates, given = map(r.integers, op.inputs)
    voxels, rows = sets.voxels_of(xp, coordinates, with_batch(stride), merge)
    least = handles.batch_size_of(xp, voxels)
    voxels = xp.checked(voxels, (given < 0) | (given >= least), "batch_size: is too small.")
    return Manager(xp, voxels, stride, xp.apply("maximum", given, least)), Computed(rows)


RULES["TfscCoordinates"] = lambda r, op: [Computed(_voxels(r, op))]
RULES["TfscVoxelCount"] = lambda r, op: [Computed(r.xp.size(_voxels(r, op)))]
RULES["TfscBatchSize"] = lambda r, op: [Computed(r.get(op.inputs[0]).batch_size)]
RULES["TfscPrebuild"] = lambda r, op: [r.get(op.inputs[0])]


@rule("TfscFind")
def _find(r: Rewriter, op: tf.Operation) -> Any:
    return [Computed(sets.find(r.xp, _voxels(r, op), r.integers(op.inputs[1])))]


@rule("TfscParentRows")
def _parent_rows(r: Rewriter, op: tf.Operation) -> Any:
    stride = with_batch(_stride(op, "out_stride"))
    cells = _voxels(r, op, "in_stride") // stride * stride
    return [Computed(sets.find(r.xp, _voxels(r, op, "out_stride"), cells))]


@rule("TfscExpand")
def _expand(r: Rewriter, op: tf.Operation) -> Any:
    manager, window, shape = r.get(op.inputs[0]), _window(op), _stride(op, "out_shape")
    key = "expand", *window[:2], window[2].tobytes(), shape
    return [manager.remembered(key, lambda: handles.expand(manager, *window, shape))]


@rule("TfscUnion")
def _union(r: Rewriter, op: tf.Operation) -> Any:
    first, *_ = managers = tuple(map(r.get, op.inputs))
    if all(each is first for each in managers):
        return [first]
    return [first.remembered((managers, _stride(op)), lambda: handles.unite(managers, _stride(op)))]


def _kernel_map(
    source: Manager, target: Manager, in_stride: Stride, out_stride: Stride, offsets: np.ndarray
) -> KernelMap:
    sides = (source, in_stride), (target, out_stride)
    return source.remembered((sides, offsets.tobytes()), lambda: KernelMap(sides, offsets))


@rule("TfscKernelMap")
def _map_between(r: Rewriter, op: tf.Operation) -> Any:
    source, target = map(r.get, op.inputs)
    return [_kernel_map(source, target, *_window(op))]


@rule("TfscAlignment")
def _alignment(r: Rewriter, op: tf.Operation) -> Any:
    xp, stride, (source, target) = r.xp, _stride(op), map(r.get, op.inputs)
    if source is target:
        return [_kernel_map(source, target, stride, stride, np.zeros((1, len(stride)), np.int64))]
    inputs = source.voxels(stride)
    rows = sets.find(xp, inputs, target.voxels(stride))
    message = "operands: this operation needs the same voxels on both sides."
    rows = xp.checked(
        xp.checked(rows, rows >= 0, message), xp.size(rows) == xp.size(inputs), message
    )
    return [TableMap(xp, rows[:, None], xp.size(inputs))]


@rule("TfscBatchMap")
def _batch_map(r: Rewriter, op: tf.Operation) -> Any:
    manager = r.get(op.inputs[0])
    key = "items", _stride(op)
    return [
        manager.remembered(key, lambda: TableMap(r.xp, _voxels(r, op)[:, :1], manager.batch_size))
    ]


@rule("TfscGatherMap")
def _gather_map(r: Rewriter, op: tf.Operation) -> Any:
    rows, inputs = map(r.integers, op.inputs)
    return [TableMap(r.xp, rows[:, None], inputs)]


@rule("TfscIdentityMap")
def _identity_map(r: Rewriter, op: tf.Operation) -> Any:
    rows = r.integers(op.inputs[0])
    return [TableMap(r.xp, r.xp.range(rows)[:, None], rows, is_identity=True)]


@rule("TfscMapLists")
def _lists(r: Rewriter, op: tf.Operation) -> Any:
    return [*map(Computed, r.get(op.inputs[0]).lists(op.get_attr("reverse")))]


@rule("TfscPoints")
def _points(r: Rewriter, op: tf.Operation) -> Any:
    positions, items, size = op.inputs
    points = Points.of(r.xp, r.array(positions), r.integers(items), r.frozen.constants[size.name])
    return points, points.manager


@rule("TfscPointMap")
def _point_map(r: Rewriter, op: tf.Operation) -> Any:
    (points, target), stride, linear = map(r.get, op.inputs), _stride(op), op.get_attr("linear")

    def make() -> TableMap:
        return TableMap(
            r.xp, points.table(target, stride, linear), r.xp.size(target.voxels(stride))
        )

    return [target.remembered((points, stride, linear), make)]


@rule("TfscCornerWeights")
def _corner_weights(r: Rewriter, op: tf.Operation) -> Any:
    points, stride = r.get(op.inputs[0]), _stride(op)
    weights = points.manager.remembered(("weights", stride), lambda: points.corner_weights(stride))
    return [Computed(weights)]


@rule("TfscSerialize")
def _serialize(r: Rewriter, op: tf.Operation) -> Any:
    xp, (coordinates, curve) = r.xp, map(r.integers, op.inputs)
    voxels, rows = sets.voxels_of(xp, coordinates, np.ones(op.inputs[0].shape[1], np.int64), 1)
    settings = (xp.zeros([]) + op.get_attr(name) for name in ("depth", "margin"))
    return [Computed(xp.take(attention.codes(xp, voxels, curve, *settings), rows))]


@rule("TfscPatches")
def _patches(r: Rewriter, op: tf.Operation) -> Any:
    settings = [int(op.get_attr(name)) for name in ("depth", "margin", "patch_size", "shrink")]
    known = r.constant(op.inputs[1])
    key = "patches", _stride(op), op.inputs[1].name if known is None else int(known), *settings

    def make() -> Any:
        arguments = _voxels(r, op), with_batch(_stride(op)), r.array(op.inputs[1])
        return attention.patches(r.xp, *arguments, *settings)

    return [r.get(op.inputs[0]).remembered(key, make)]


@rule("TfscWindows")
def _windows(r: Rewriter, op: tf.Operation) -> Any:
    xp, stride, size, shift = r.xp, _stride(op), _stride(op, "window_size"), _stride(op, "shift")

    def make() -> Any:
        voxels = _voxels(r, op)
        groups = voxels[:, 0]
        if size:
            shifted = voxels + np.array([0, *np.mod(shift, size) * stride])
            _, groups = sets.coarsen(xp, shifted, with_batch(np.multiply(size, stride).tolist()))
        order = xp.argsort(groups)
        firsts = xp.nonzero(xp.changes(xp.take(groups, order)))
        return order, attention.bounds_of_splits(xp, xp.concat([firsts, xp.size(order)[None]]))

    return [r.get(op.inputs[0]).remembered(("windows", stride, size, shift), make)]


@rule("TfscSegments")
def _segments(r: Rewriter, op: tf.Operation) -> Any:
    xp, (splits, rows) = r.xp, map(r.array, op.inputs)
    splits = xp.checked_splits(splits, rows, "row_splits")
    return [(xp.range(rows), attention.bounds_of_splits(xp, splits))]
