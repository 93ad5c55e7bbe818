"""The suite `detector`: Waymo's CenterPoint on one cloud, from points to boxes."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from . import report
from .contest import Side, race

_CASE, _DECODING = "CenterPoint", "CenterPoint decoding"


def run(
    start: Callable[..., Side], peers: Sequence[str], cloud: Path, rounds: int
) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        sides = [stack.enter_context(start(name)) for name in ("ours", *peers)]
        race(sides, [_CASE], 1)
        peaks = {side.name: side.ask("peak") for side in sides}
        forms = sides[0].ask("measure", "export_detector", str(cloud.parent))
        sides += [stack.enter_context(start(f"exported, {x}", **forms[x])) for x in forms]
        times = race(sides, [_CASE], rounds)[_CASE]
        peaks = {side.name: side.ask("peak") for side in sides} | peaks
        decoding = race(sides[:1], [_DECODING], rounds)[_DECODING]["ours"]
    rows = [
        [
            name.removeprefix("exported, "),
            f"{seconds * 1e3:.0f}",
            *(f"{times[other] / seconds:.2f}" for other in peers),
            f"{peaks[name]:.0f}",
        ]
        for name, seconds in times.items()
    ]
    speeds = [f"speed against {name}" for name in peers]
    report.print_table([_CASE, "ms", *speeds, "peak MB beyond imports"], rows)
    print(f"Decoding and NMS: {decoding * 1e3:.1f} ms, {decoding / times['ours']:.1%} of ours")
    return {"seconds": times, "peak MB": peaks, "decoding seconds": decoding}
