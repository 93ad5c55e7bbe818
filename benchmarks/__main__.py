"""Measures speed and memory beside other libraries. docs/performance.md explains the method."""

import argparse
import contextlib
import functools
import importlib.util
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from . import boxes, clouds, detector, exports, report
from .contest import Side, race
from .inputs import Inputs

SUITES = (
    *("conv", "lists", "layers", "network", "variants", "scaling", "memory"),
    *("attention", "transformer", "transformer-scaling", "points", "points-scaling", "export"),
    "detector",
    *("boxes", "boxes-scaling"),
    *("corners", "every-layer"),
)
PEERS = {
    "spconv": "torch and spconv",
    "open3d": "Open3D and its TensorFlow",
    "scipy": "SciPy",
    "baseline": "another release of this library",
}
WIDTHS = (32, 64, 128)
LAYERS = (
    "max-pool",
    "mean-pool",
    "strided-max-pool",
    "depthwise",
    "union",
    "voxelize",
    "devoxelize-nearest",
    "devoxelize-linear",
)
ATTENTION = ("attention forward", "attention forward+backward")
POINTS = [f"points {x}" for x in ("radius", "nearest", "farthest", "forward", "forward+backward")]
NETWORKS = ("MinkUNet18-inference", "MinkUNet18-training")
TRANSFORMERS = ("PTv3-inference", "PTv3-training")
SCALINGS = {  # each suite's cases, with the smaller of their two sizes
    "scaling": {"voxels": 1_000_000},
    "transformer-scaling": {"PTv3-inference": 100_000},
    "points-scaling": {"points radius": 1_000_000, "points nearest": 1_000_000},
    "boxes-scaling": {"boxes points": 100_000},
}
VARIANTS = {
    "rows shuffled": {"BENCHMARK_SHUFFLE": "1"},
    "one thread": {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"},
    "AVX2": {"TFSC_INSTRUCTION_SET": "avx2"},
    "float16": {"BENCHMARK_POLICY": "mixed_float16"},
    "bfloat16": {"BENCHMARK_POLICY": "mixed_bfloat16"},
    "int8": {"BENCHMARK_INT8": "1"},
    "AVX2 and int8": {"TFSC_INSTRUCTION_SET": "avx2", "BENCHMARK_INT8": "1"},
}
GEMM_GIGAFLOP = 2 * 2048**3 / 1e9

Times = dict[str, dict[str, float]]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--cloud", choices=clouds.NAMES, help="default: kitti, if it is present")
    parser.add_argument("--voxels", type=int, help="keep only so many, around the first")
    scans = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=scans, help="the folder of real scans")
    parser.add_argument("--rounds", type=int, default=6, help="turns for each side")
    parser.add_argument("--output", type=Path, default=Path("benchmark-results"))
    for peer, needs in PEERS.items():
        parser.add_argument(f"--{peer}-python", default=sys.executable, help=f"one with {needs}")
    return parser.parse_args()


def _conv(sides: Sequence[Side], rounds: int, pairs: int, ceiling: float) -> Times:
    times = race(sides, ["fresh 1", "forward 1", "map"], rounds)
    fresh, reused = times.pop("fresh 1"), times.pop("forward 1")
    times["map"] = {"ours": fresh["ours"] - reused["ours"], **times["map"]}
    work = {}
    for width in WIDTHS:
        times |= race(sides, [f"forward {width}", f"forward+backward {width}"], rounds)
        work[f"forward {width}"] = 2e-9 * pairs * width**2
        work[f"forward+backward {width}"] = 3 * work[f"forward {width}"]
    report.print_times(times, work, ceiling)
    return times


def _lists(sides: Sequence[Side], rounds: int) -> Times:
    kinds = ["forward 64", "forward+backward 64"]
    cases = [*(f"lists {kind}" for kind in kinds), "lists forward+backward+importance 64"]
    base = race(sides, [*cases, *(f"own {kind}" for kind in kinds)], rounds)
    times = {case: base[case] for case in cases}
    report.print_times(times, {}, 0)
    for case, kind in zip(cases, [*kinds, kinds[1]], strict=True):
        print(f"{case}: {base[case]['ours'] / base[f'own {kind}']['ours']:.2f}x sc.nn.conv's time")
    return times


def _one_by_one(sides: Sequence[Side], cases: Iterable[str], rounds: int) -> Times:
    times: Times = {}
    for case in cases:
        times |= race(sides, [case], rounds)
    report.print_times(times, {}, 0)
    return times


def _network(
    start: Callable[..., Side],
    cases: Sequence[str],
    peers: Sequence[str],
    rounds: int,
    ceiling: float,
) -> Times:
    """Each case gets fresh processes, because peak memory cannot be reset."""
    times: Times = {}
    peaks, work = [], {}
    for case, passes in zip(cases, (1, 3), strict=True):
        with contextlib.ExitStack() as stack:
            sides = [stack.enter_context(start(name)) for name in ("ours", *peers)]
            times |= race(sides, [case], (rounds + 1) // 2)
            peaks.append([case, *(f"{side.ask('peak'):.0f}" for side in sides)])
            if case in NETWORKS:
                work[case] = passes * sides[0].ask("measure", "network_gigaflop")
    report.print_times(times, work, ceiling)
    report.print_table(["peak MB beyond imports", "ours", *peers], peaks)
    return times


def _variants(start: Callable[..., Side], rounds: int, names: Sequence[str]) -> Times:
    times: Times = {}
    for case in NETWORKS:
        able = [name for name in names if "int8" not in name or "inference" in case]
        with contextlib.ExitStack() as stack:
            sides = [start("ours"), *(start(f"ours, {name}", **VARIANTS[name]) for name in able)]
            times |= race([*map(stack.enter_context, sides)], [case], (rounds + 1) // 2)

    def cell(row: dict[str, float], side: str) -> str:
        return f"{row[side] / row['ours']:.2f}" if side in row else ""

    rows = [[name, *(cell(row, f"ours, {name}") for row in times.values())] for name in names]
    report.print_table(["time as a multiple of the usual", *times], rows)
    return times


def _scaling(start: Callable[..., Side], suite: str, rounds: int) -> dict[str, list[float]]:
    figures = {}
    for kind, size in SCALINGS[suite].items():
        cases = f"{kind} {size}", f"{kind} {10 * size}"
        for case in cases:
            with start("ours") as side:
                figures[case] = [race([side], [case], rounds)[case]["ours"] * 1e3, side.ask("peak")]
        both = zip(*(figures[case] for case in cases), strict=True)
        figures[f"{kind}, growth"] = [large / small for small, large in both]
    rows = [[case, *(f"{value:.1f}" for value in row)] for case, row in figures.items()]
    report.print_table([suite, "ms", "peak MB beyond imports"], rows)
    return figures


def _memory(start: Callable[..., Side]) -> dict[str, Any]:
    with start("ours", TF_CPU_ALLOCATOR_USE_BFC="true") as side:  # this allocator counts bytes
        scratch = side.ask("measure", "scratch")
    with start("ours") as side:
        resident = side.ask("measure", "resident_over_steps")
    rows = [[case, *(f"{value:.2f}" for value in row)] for case, row in scratch.items()]
    report.print_table(["MB", "scratch", "one output array", "one kernel"], rows)
    report.print_table(["after step", *resident], [["resident MB", *map(str, resident.values())]])
    return {"scratch": scratch, "resident": resident}


def _here(module: str, *arguments: Any) -> Any:
    """For a suite without peers, which runs in this process."""
    return importlib.import_module(f"{__package__}.{module}").run(*arguments)


def main() -> None:
    options = _arguments()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    name = options.cloud or ("kitti" if options.data.is_dir() else "generated")
    pythons = {peer: getattr(options, f"{peer}_python") for peer in PEERS}
    with contextlib.ExitStack() as stack:
        cloud = Path(stack.enter_context(tempfile.TemporaryDirectory()), "cloud.npz")
        clouds.save_cloud(name, options.data, cloud, options.voxels)
        inputs = Inputs(cloud)
        pairs = len(inputs.lists[0])
        title = f"{name}: {inputs.rows:,} voxels, {pairs:,} pairs, float32, {os.cpu_count()} cores"
        print(title)

        def start(side: str, **environment: str) -> Side:
            return Side(side, pythons.get(side, sys.executable), cloud, **environment)

        sides = [stack.enter_context(start(side)) for side in report.TITLES]
        for side in sides:
            print(f"{report.TITLES[side.name]}: {side.version or f'skipped ({side.missing})'}")
        sides = [side for side in sides if not side.missing]
        with start("blas") as blas:
            gemm = race([*sides, blas], ["gemm 2048"], options.rounds)["gemm 2048"]
        ceiling = GEMM_GIGAFLOP / min(gemm.values())
        print(f"dense GEMM, the fastest at hand: {ceiling:.0f} GFLOP/s")

        peers = [side.name for side in sides if side.name in ("spconv", "baseline")]
        rivals = [side for side in sides if side.name in ("ours", "spconv")]
        spconv = [side.name for side in rivals[1:]]
        of_points = [side for side in sides if side.name in ("ours", "open3d", "scipy")]
        of_boxes = [side for side in of_points if side.name != "scipy"]
        timed = {
            "conv": lambda: _conv(sides, options.rounds, pairs, ceiling),
            "lists": lambda: _lists(sides, options.rounds),
            "layers": lambda: _one_by_one(sides, (f"{x} 64" for x in LAYERS), options.rounds),
            "network": lambda: _network(start, NETWORKS, peers, options.rounds, ceiling),
            "attention": lambda: _one_by_one(rivals, ATTENTION, options.rounds),
            "points": lambda: _one_by_one(of_points, POINTS, options.rounds),
            "boxes": lambda: _one_by_one(of_boxes, boxes.CASES, options.rounds),
            "transformer": lambda: _network(start, TRANSFORMERS, spconv, options.rounds, ceiling),
        }
        times: Times = {}
        for suite in filter(timed.__contains__, options.suites):
            times |= timed[suite]()
        variants = [x for x in options.variants if "AVX2" not in x or "avx512" in sides[0].version]
        others = {
            "variants": lambda: _variants(start, options.rounds, variants),
            **{
                x: functools.partial(_scaling, start, x, (options.rounds + 1) // 2)
                for x in SCALINGS
            },
            "export": lambda: exports.run(start, spconv, cloud, (options.rounds + 1) // 2),
            "detector": lambda: detector.run(start, spconv, cloud, (options.rounds + 1) // 2),
            "memory": lambda: _memory(start),
            "corners": lambda: _here("corners", inputs.coordinates, options.rounds),
            "every-layer": lambda: _here("every_layer", (options.rounds + 1) // 2),
        }
        figures = {suite: others[suite]() for suite in options.suites if suite in others}

    options.output.mkdir(parents=True, exist_ok=True)
    results = {"cloud": title, "gemm_gflops": ceiling, "seconds": times, **figures}
    (options.output / f"{name}.json").write_text(json.dumps(results, indent=1))
    if times and importlib.util.find_spec("matplotlib"):
        report.plot(times, title, options.output / f"{name}.png")
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
