"""The suite `export`: MinkUNet18 in each exported form, beside itself in Keras and in spconv."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from . import report
from .contest import Side, race

_CASE = "MinkUNet18-inference"
_THREADS = 32


def _first_result(cloud: Path, environment: dict[str, str]) -> tuple[float, float]:
    """The seconds from a process's start to its first result, and its peak megabytes."""
    command, start = [sys.executable, "-m", "benchmarks.sides.exported", cloud], time.perf_counter()
    options: dict[str, Any] = {"env": os.environ | environment, "cwd": Path(__file__).parents[1]}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        assert process.stdout
        peak = float(process.stdout.readline())
        return time.perf_counter() - start, peak


def run(
    start: Callable[..., Side], peers: Sequence[str], cloud: Path, rounds: int
) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        sides = [stack.enter_context(start(name)) for name in ("ours", *peers)]
        forms = sides[0].ask("measure", "export_network", str(cloud.parent))
        sides += [stack.enter_context(start(f"exported, {x}", **forms[x])) for x in forms]
        times = race(sides, [_CASE], rounds)[_CASE]
    with start("exported", **forms["ONNX with our library"]) as server:
        held = server.ask("measure", "one_request_on_each", _THREADS)
    firsts = {
        f"exported, {x}": min(_first_result(cloud, forms[x]) for _ in range(2)) for x in forms
    }
    rows = [
        [
            name.removeprefix("exported, "),
            f"{seconds * 1e3:.0f}",
            *(f"{times[other] / seconds:.2f}" for other in ("ours", *peers)),
            *(f"{x:.1f}" if x else "" for x in firsts.get(name, (0, 0))),
        ]
        for name, seconds in times.items()
    ]
    speeds = [f"speed against {name}" for name in ("ours", *peers)]
    report.print_table([_CASE, "ms", *speeds, "first result, s", "peak MB"], rows)
    print(f"Our ONNX library: {held[0]:.0f} MB on 1 thread, and {held[1]:.0f} MB on {_THREADS}.")
    return {"seconds": times, "first result": firsts, "megabytes on many threads": held}
