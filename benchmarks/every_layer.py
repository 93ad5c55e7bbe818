"""Times every public layer on odd shapes and at two sizes, and lists the worst for their work.

python -m benchmarks.every_layer [--layers MaxPooling Prune] [--rows 10000 100000]
"""

import argparse
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tf_sparseconv as sc

from . import report
from .layer_cases import Case, Cloud, cases_of

# Each number of channels runs on one kind of cloud, which keeps the whole suite to minutes.
SHAPES = ((1, "surface"), (3, "tiny clouds"), (17, "blob"), (33, "surface"))
ROWS = (10_000, 100_000)


class Timing(NamedTuple):
    layer: str
    form: str
    shape: str
    milliseconds: float  # at the larger size
    nanoseconds: float  # for each useful operation, there
    growth: float  # of that figure, from the smaller size


@functools.cache
def voxels_of(kind: str, rows: int, rank: int) -> np.ndarray:
    """Shuffled within each cloud."""
    rng = np.random.default_rng(0)
    each = 7 if kind == "tiny clouds" else rows
    flat = rank - 1 if kind == "surface" and rank > 1 else rank
    side = int(np.ceil(each ** (1 / flat)))
    cells = np.unravel_index(rng.permutation(each), [side] * flat)
    if flat < rank:
        cells = (*cells, np.int32(8 + 8 * np.sin(sum(cells) / 16)))
    items = np.arange(rows) // each
    return np.int32(np.column_stack([items, np.column_stack(cells)[np.arange(rows) % each]]))


def _floats(structure: Any) -> list[tf.Tensor]:
    parts = tf.nest.flatten(structure)
    parts = [x.features if isinstance(x, sc.SparseTensor | sc.PointTensor) else x for x in parts]
    return [x for x in parts if isinstance(x, tf.Tensor) and x.dtype == tf.float32]


def _values(structure: Any) -> int:
    """Features, and the coordinates or positions that go with them."""
    total = 0
    for x in tf.nest.flatten(structure):
        if isinstance(x, sc.SparseTensor | sc.PointTensor):
            total += np.size(x.coordinates if isinstance(x, sc.SparseTensor) else x.positions)
        total += np.size(getattr(x, "flat_values", x))
    return total


def _step(case: Case, layer: Any) -> Callable[[Any], Any]:
    def forward_and_backward(inputs: Any) -> Any:
        sources = _floats(inputs)
        with tf.GradientTape() as tape:
            tape.watch(sources)
            output = case.call(layer, inputs)
        results = _floats(getattr(output, "flat_values", output))
        sources += [weight.value for weight in layer.trainable_weights]
        return output, results and tape.gradient(results, sources, results)

    return tf.function(forward_and_backward, autograph=False, reduce_retracing=True)


def _measure(
    case: Case, channels: int, kind: str, rows: Sequence[int], rounds: int
) -> Iterator[Any]:
    """The seconds and the useful operations at each size. The time includes building maps."""
    layer = case.make(channels)
    step = _step(case, layer)
    for count in rows:
        features = np.random.default_rng(0).standard_normal((count, channels), np.float32)
        cloud, seconds = Cloud(tf.constant(features), voxels_of(kind, count, case.rank)), []
        for _ in range(1 + rounds):  # the first may trace
            inputs, start = case.inputs(cloud), time.perf_counter()
            output = step(inputs)[0]
            seconds.append(time.perf_counter() - start)
        yield min(seconds), _values([inputs, output]) + case.work(layer, inputs, output)


def timings(names: Sequence[str], rows: Sequence[int], rounds: int) -> list[Timing]:
    """The worst first."""
    found = []
    for name in names:
        if not (cases := cases_of(name)):
            raise ValueError(f"{name}: has no case. Add one to benchmarks/layer_cases.py.")
        for case, (channels, kind) in itertools.product(cases, SHAPES):
            small, large = _measure(case, channels, kind, rows, rounds)
            cost = large[0] / large[1]
            figures = large[0] * 1e3, cost * 1e9, cost / (small[0] / small[1])
            found.append(Timing(name, case.form, f"{channels} on {kind}", *figures))
    return sorted(found, key=lambda each: -each.nanoseconds)


def run(
    rounds: int,
    names: Sequence[str] = sc.layers.__all__,
    rows: Sequence[int] = ROWS,
    most: int = 20,
) -> list[Timing]:
    tf.get_logger().setLevel("ERROR")  # it takes the cases for retraces of one function
    found = timings(names, rows, rounds)
    worst: dict[tuple[str, str], Timing] = {}
    for each in found:
        worst.setdefault((each.layer, each.form), each)
    cells = [[*each[:3], *(f"{x:.2f}" for x in each[3:])] for each in worst.values()]
    header = ["layer", "form", "channels", "ms", "ns per operation", "growth of that"]
    report.print_table(header, cells[:most])
    median = np.median([each.nanoseconds for each in found])
    print(f"The median of all {len(found)} cases is {median:.2f} ns per operation.")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--layers", nargs="+", choices=sc.layers.__all__, default=sc.layers.__all__)
    parser.add_argument("--rows", nargs=2, type=int, default=ROWS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--most", type=int, default=20, help="how many to list")
    options = parser.parse_args()
    run(options.rounds, options.layers, options.rows, options.most)


if __name__ == "__main__":
    main()
