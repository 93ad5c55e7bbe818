"""Starts the sides, checks that they agree, and lets them take turns."""

import json
import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

_TURN_SECONDS = 0.25
_PAUSE_SECONDS = 0.05  # for the last side's threads to stop spinning


class Side:
    """A worker process. `missing` says why it could not start, if so.

    `name` is that of its module, and after a comma what sets it apart.
    """

    def __init__(self, name: str, python: str, cloud: Path, **environment: str) -> None:
        self.name, self.results = name, cloud.with_name(f"{name}.npz")
        self._process = subprocess.Popen(
            [python, "-m", "benchmarks.worker", name.partition(",")[0], str(cloud)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parent.parent,
            env={**os.environ, **environment},
        )
        greeting = self._reply()
        self.version, self.missing = greeting.get("version"), greeting.get("missing")

    def __enter__(self) -> "Side":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def ask(self, verb: str, name: str = "", argument: Any = None) -> Any:
        print(json.dumps([verb, name, argument]), file=self._process.stdin, flush=True)
        return self._reply()

    def _reply(self) -> Any:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"The worker for {self.name} failed.")
        return json.loads(line)


def _check(case: str, first: Side, other: Side) -> None:
    for ours, theirs in zip(*(np.load(s.results).values() for s in (first, other)), strict=True):
        is_alike = ours.shape == theirs.shape
        error = np.abs(ours - theirs).max() / np.abs(theirs).max() if is_alike else np.inf
        if not error < (5e-2 if "16" in other.name or "int8" in other.name else 1e-3):
            raise RuntimeError(f"{case}: {first.name} and {other.name} differ by {error:.1e}.")


def race(sides: Sequence[Side], cases: Sequence[str], rounds: int) -> dict[str, dict[str, float]]:
    """Each case's best seconds by side. The cases, too, take turns."""
    entrants = {}
    for case in cases:
        entrants[case] = [side for side in sides if side.ask("setup", case, str(side.results))]
        for side in entrants[case][1:]:
            _check(case, entrants[case][0], side)
    best: dict[str, dict[str, float]] = {case: {} for case in cases}
    for _ in range(rounds):
        for case in cases:
            for side in entrants[case]:
                time.sleep(_PAUSE_SECONDS)
                seconds = side.ask("time", case, _TURN_SECONDS)
                best[case][side.name] = min(seconds, best[case].get(side.name, seconds))
    for side in sides:
        side.ask("clear")
    return best
