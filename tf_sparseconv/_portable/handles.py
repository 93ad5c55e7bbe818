"""Stand-ins for native handles. They remember at export what the real ones remember at run time."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._arguments import Stride
from . import maps, sets
from .arrays import Array, Arrays


def with_batch(stride: Sequence[int]) -> np.ndarray:
    return np.array([1, *stride], np.int64)


@dataclasses.dataclass(eq=False)
class Manager:
    """`choices` are a union's operands, of which `chosen` has its voxels; or -1 if none has."""

    xp: Arrays
    root: Array
    stride: Stride
    batch_size: Array
    choices: Sequence["Manager"] = ()
    chosen: Array = None
    memo: dict[Any, Any] = dataclasses.field(default_factory=dict)
    coarser: dict[Stride, tuple[Array, Array]] = dataclasses.field(default_factory=dict)

    def remembered(self, key: Any, make: Any) -> Any:
        if key not in self.memo:
            self.memo[key] = make()
        return self.memo[key]

    def has(self, stride: Stride) -> bool:
        return not np.any(np.mod(stride, self.stride)) or any(x.has(stride) for x in self.choices)

    def voxels(self, stride: Stride) -> Array:
        if not self.has(stride):
            raise ValueError(f"tensor_stride: there are no voxels at {stride}.")
        if stride == self.stride:
            return self.root
        if np.any(np.mod(stride, self.stride)):
            return self.remembered(("finer", stride), lambda: self._of_the_chosen(stride))
        return self.cells(stride)[0]

    def cells(self, stride: Stride) -> tuple[Array, Array]:
        """The voxels at a stride, and the one that holds each of the root's."""
        if stride == self.stride:
            return self.root, self.xp.range(self.xp.size(self.root))
        if stride not in self.coarser:
            # The set that has the fewest voxels to sort.
            finer = [each for each in self.coarser if not np.any(np.mod(stride, each))]
            start, rows = self.coarser[max(finer, key=math.prod)] if finer else (self.root, None)
            voxels, parents = sets.coarsen(self.xp, start, with_batch(stride))
            self.coarser[stride] = voxels, self.xp.take(parents, rows) if finer else parents
        return self.coarser[stride]

    def _of_the_chosen(self, stride: Stride) -> Array:
        xp, able = self.xp, {i: x for i, x in enumerate(self.choices) if x.has(stride)}
        marks = [xp.ints(self.chosen == i) for i in able]
        found = picked(xp, [each.voxels(stride) for each in able.values()], marks)
        return xp.checked(found, sum(marks) > 0, f"tensor_stride: there are no voxels at {stride}.")


def picked(xp: Arrays, options: Sequence[Array], marks: Sequence[Array]) -> Array:
    """The option whose mark is 1, where all others are 0."""
    return xp.concat([x[: xp.size(x) * mark] for x, mark in zip(options, marks, strict=True)])


def unite(managers: Sequence[Manager], stride: Stride) -> Manager:
    xp, operands = managers[0].xp, [each.voxels(stride) for each in managers]
    united, _ = sets.coarsen(xp, xp.concat(operands), with_batch(stride))
    chosen = xp.zeros([]) - 1
    batch_size = functools.reduce(
        functools.partial(xp.apply, "maximum"), [each.batch_size for each in managers]
    )
    for i in reversed(range(len(managers))):
        has_all = xp.size(operands[i]) == xp.size(united)
        chosen = xp.where(has_all, i, chosen)
        batch_size = xp.where(has_all, managers[i].batch_size, batch_size)
    marks = [xp.ints(chosen == i) for i in range(-1, len(managers))]
    root = picked(xp, [united, *operands], marks)
    return Manager(xp, root, stride, batch_size, managers, chosen)


def expand(
    manager: Manager, in_stride: Stride, out_stride: Stride, offsets: np.ndarray, shape: Stride
) -> Manager:
    xp, stride = manager.xp, with_batch(out_stride)
    steps = np.pad(offsets * np.minimum(in_stride, out_stride), [(0, 0), (1, 0)])
    voxels = manager.voxels(in_stride)
    reached = xp.reshape(voxels[:, None] + steps, [xp.size(voxels) * len(steps), len(stride)])
    fits = reached % stride == 0
    if shape:
        fits = fits & (reached >= 0) & (reached < np.array([2**31, *shape]) * stride)
    root, _ = sets.coarsen(xp, xp.take(reached, xp.nonzero(xp.all_in_row(fits))), stride)
    return Manager(xp, root, out_stride, manager.batch_size)


@dataclasses.dataclass(eq=False)
class Points:
    scaled: Array  # the positions, in voxels
    manager: Manager
    rows: Array  # each point's voxel

    @classmethod
    def of(cls, xp: Arrays, positions: Array, items: Array, voxel_size: np.ndarray) -> "Points":
        scaled, unit = positions / voxel_size, (1,) * len(voxel_size)
        message = "positions: a row is not finite, or its voxel is outside int32."
        cells = xp.cast(sets.in_int32(xp, xp.apply("floor", scaled), message), tf.int64)
        coordinates = xp.concat([items[:, None], cells], 1)
        voxels, rows = sets.voxels_of(xp, coordinates, with_batch(unit), 1)
        return cls(scaled, Manager(xp, voxels, unit, batch_size_of(xp, voxels)), rows)

    def table(self, target: Manager, stride: Stride, linear: bool) -> Array:
        """For each point, the voxel that holds it or, if `linear`, those at its cell's corners."""
        xp = target.xp
        voxels, parents = self.manager.cells(stride)
        rows = xp.take(parents, self.rows)
        if target is self.manager and not linear:
            return rows[:, None]
        steps = np.pad(corners(len(stride))[: None if linear else 1] * stride, [(0, 0), (1, 0)])
        queries = xp.reshape(
            voxels[:, None] + steps, [xp.size(voxels) * len(steps), 1 + len(stride)]
        )
        found = sets.find(xp, target.voxels(stride), queries)
        return xp.take(xp.reshape(found, [xp.size(voxels), len(steps)]), rows)

    def corner_weights(self, stride: Stride) -> Array:
        xp, sides = self.manager.xp, np.array(stride)
        lows = xp.cast(
            xp.cast(xp.apply("floor", self.scaled), tf.int64) // sides * sides, tf.float64
        )
        fractions = (self.scaled - lows) / sides.astype(np.float64)
        weights = 1
        for axis, is_high in enumerate(corners(len(stride)).T.astype(np.float64)):
            weights = (fractions[:, axis, None] * (2 * is_high - 1) + (1 - is_high)) * weights
        return weights


def corners(rank: int) -> np.ndarray:
    return np.indices((2,) * rank, np.int64).reshape(rank, -1).T


def batch_size_of(xp: Arrays, voxels: Array) -> Array:
    return xp.reduce("max", xp.concat([voxels[:, 0] + 1, xp.zeros([1])]), 0)


class Map:
    """Either kind. A direction is built when it is first asked for."""

    is_identity = False

    def __init__(self, xp: Arrays, inputs: Array, outputs: Array) -> None:
        self._xp, self._sizes = xp, (inputs, outputs)
        self._built: dict[bool, Sequence[Array]] = {}

    def pairs(self, reverse: bool) -> Sequence[Array]:
        if reverse not in self._built:
            self._built[reverse] = self._pairs(reverse)
        return self._built[reverse]

    def with_right_rows(self, x: Array, reverse: bool) -> Array:
        fits = self._xp.size(x) == self._sizes[reverse]
        return self._xp.checked(x, fits, "features: must have a row for each voxel or point.")

    def lists(self, reverse: bool) -> tuple[Array, Array, Array]:
        index, elements, owners = self._by_output(reverse)
        return index, elements, self._xp.splits(self._xp.count(owners, self._sizes[not reverse]))

    def _pairs(self, reverse: bool) -> Sequence[Array]:
        raise NotImplementedError

    def _by_output(self, reverse: bool) -> tuple[Array, Array, Array]:
        raise NotImplementedError


class KernelMap(Map):
    def __init__(self, sides: Sequence[tuple[Manager, Stride]], offsets: np.ndarray) -> None:
        xp = sides[0][0].xp
        self._voxels = [manager.voxels(stride) for manager, stride in sides]
        self._strides, self._offsets = [with_batch(stride) for _, stride in sides], offsets
        self.is_identity = sides[0] == sides[1] and len(offsets) == 1 and not offsets.any()
        super().__init__(xp, *map(xp.size, self._voxels))

    def _arguments(self, reverse: bool) -> list[Array]:
        way = -1 if reverse else 1
        return [*self._voxels[::way], *self._strides[::way], self._offsets * way]

    def _pairs(self, reverse: bool) -> Sequence[Array]:
        return maps.kernel_map(self._xp, *self._arguments(reverse))

    def _by_output(self, reverse: bool) -> tuple[Array, Array, Array]:
        """A native map's reverse lists are its lists inverted, so they ascend by input row."""
        xp, arguments = self._xp, self._arguments(reverse)
        constants = map(xp.lift, arguments[2:])
        elements, owners, index = maps.kernel_pairs(xp, *arguments[:2], *constants)
        order = xp.argsort(owners * 2**31 + (index if reverse else elements))
        return xp.take(index, order), xp.take(elements, order), xp.take(owners, order)


class TableMap(Map):
    def __init__(self, xp: Arrays, table: Array, inputs: Array, is_identity: bool = False) -> None:
        self._arguments, self.is_identity = (table, inputs), is_identity
        super().__init__(xp, inputs, xp.size(table))

    def _pairs(self, reverse: bool) -> Sequence[Array]:
        return maps.table_map(self._xp, *self._arguments, int(reverse))

    def _by_output(self, reverse: bool) -> tuple[Array, Array, Array]:
        xp = self._xp
        sources, edges, owners = maps.table_edges(xp, *self._arguments, xp.zeros([]) + int(reverse))
        return xp.take(sources, edges), xp.zeros([0]), owners
