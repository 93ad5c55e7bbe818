"""Runs one side's cases on request. Requests and replies are lines of JSON."""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .inputs import Inputs


def resident_mb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def _best(run: Callable[[], Any], seconds: float) -> float:
    """The least time of at least two runs, or of one if it alone takes a second."""
    times: list[float] = []
    while sum(times) < seconds or (len(times) < 2 and sum(times) < 1):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def main(side_name: str, cloud: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print
    try:
        side = importlib.import_module(f"benchmarks.sides.{side_name}")
    except Exception as error:  # a peer beside the wrong framework version raises anything
        print(json.dumps({"missing": str(error).strip().splitlines()[0]}), file=replies)
        return
    inputs, imported = Inputs(Path(cloud)), resident_mb("VmHWM")
    print(json.dumps({"version": side.VERSION}), file=replies)
    cases: dict[str, Any] = {}
    for line in sys.stdin:
        verb, name, argument = json.loads(line)
        reply: Any = None
        if verb == "setup":
            cases[name] = side.setup(name, inputs)
            if reply := cases[name] is not None:
                np.savez(argument, *cases[name]())
        elif verb == "time":
            reply = _best(cases[name], argument)
        elif verb == "peak":
            reply = resident_mb("VmHWM") - imported
        elif verb == "measure":
            reply = getattr(side, name)(inputs, *filter(None, [argument]))
        else:
            cases.clear()
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
