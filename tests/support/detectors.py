"""A tiny detector, and batches for it."""

import numpy as np

import tf_sparseconv as sc

CLASSES = ("car", "person", "bike")
RANGE, VOXEL = (-2.4, 0.0, -1.0, 3.2, 3.2, 2.0), (0.1, 0.1, 0.125)  # a map of 7 by 4 cells


def detector(**options):
    options = {"heads": [["bike", "car"], ["person"]], "width": 1 / 16, "top_k": 12, **options}
    return sc.models.CenterPoint(1, CLASSES, RANGE, VOXEL, **options)


def scenes(rng, points=(80, 50), boxes=(3, 2)):
    """With so many points and boxes in each cloud. Some points lie outside the range."""
    low, high = np.split(np.array(RANGE), 2)
    count = sum(boxes)
    columns = rng.uniform(low, high, (count, 3)), rng.uniform(0.5, 2, (count, 3))
    return {
        "positions": rng.uniform(low - 0.2, high + 0.2, (sum(points), 3)),
        "features": rng.normal(size=(sum(points), 1)).astype(np.float32),
        "batch_index": np.repeat(np.arange(len(points), dtype=np.int32), points),
        "boxes": np.float32(np.column_stack([*columns, rng.normal(size=(count, 3))])),
        "box_labels": np.arange(count, dtype=np.int32) % len(CLASSES),
        "box_row_splits": np.cumsum([0, *boxes]),
    }


def randomized(model, rng):
    for weight in model.weights:
        values = rng.uniform(-1, 1, weight.shape)
        if weight.name == "kernel":
            weight.assign(values * 2.4 / np.sqrt(np.prod(weight.shape[:-1])))
        else:
            weight.assign(
                values / 4 + {"bias": 0, "moving_mean": 0, "beta": 0.3}.get(weight.name, 1)
            )
    return model


def varied(model, rng):
    """Also with statistics under which every point tells in the last layer, as does rounding."""
    randomized(model, rng)
    norms = {x: x.momentum for x in model._flatten_layers() if hasattr(x, "moving_mean")}
    for norm in norms:
        norm.momentum = 0.0
    model(scenes(rng), training=True)
    for norm, momentum in norms.items():
        norm.momentum = momentum
    return model
