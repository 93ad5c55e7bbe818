"""Collapsing an axis, against grouping in NumPy."""

import numpy as np
import pytest
from helpers import BAD_INPUT, assert_close, check_gradients, random_tensor

import tf_sparseconv as sc


@pytest.mark.parametrize(("axis", "reduce"), [(0, "sum"), (1, "mean"), (-1, "max")])
def test_voxels_that_differ_only_along_the_axis_merge(rng, axis, reduce):
    given = random_tensor(rng, tensor_stride=(1, 2, 4))
    x = sc.SparseTensor(given.F, given.C, tensor_stride=(1, 2, 4), batch_size=5)
    layer = sc.layers.CollapseAxis(axis, reduce, dtype="float64")
    y, columns = layer(x), np.delete(x.C, 1 + axis % 3, axis=1)
    assert y.tensor_stride == tuple(np.delete([1, 2, 4], axis)) and y.batch_size == 5
    np.testing.assert_array_equal(sorted(y.C.numpy().tolist()), np.unique(columns, axis=0))
    groups = [x.numpy()[(columns == voxel).all(axis=1)] for voxel in y.C.numpy()]
    assert_close(y, [getattr(np, reduce)(each, axis=0) for each in groups])
    check_gradients(lambda features: layer(x.with_features(features)), [x.numpy()], rng, order=1)


def test_no_voxels(rng):
    assert sc.layers.CollapseAxis(2)(random_tensor(rng, count=0)).C.shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "rank", "message"),
    [((3,), 3, "axis: expected -3 to 2"), ((0,), 1, "only one axis"), ((0, "min"), 3, "reduce")],
)
def test_refusals(rng, arguments, rank, message):
    with pytest.raises(BAD_INPUT, match=message):
        sc.layers.CollapseAxis(*arguments)(random_tensor(rng, rank=rank))
