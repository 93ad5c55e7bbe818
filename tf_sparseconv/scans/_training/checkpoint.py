"""The state from which a killed training run goes on."""

import time
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..._toolkit import writing
from .._warnings import warn
from . import replicas

_SECONDS = 60


def checkpoint_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.checkpoint")


class Checkpoint(keras.callbacks.Callback):
    """Saves the weights and the optimiser every `interval` steps, and at least once a minute.

    `run` is a checksum of the data and the settings: only the same run may go on from them.
    """

    def __init__(self, path: Path, run: int, interval: int) -> None:
        super().__init__()
        self._path, self._run, self._interval = path, run, interval
        self._saved_at, self._step = time.monotonic(), 0

    def restore(self, model: keras.Model) -> int:
        """Gives the number of steps already done. Workers need not share a disk."""
        variables, strategy = _variables(model), model.distribute_strategy
        ends = np.cumsum([np.prod(each.shape, dtype=int) for each in variables])
        state = np.zeros(ends[-1] + 1)
        if replicas.is_chief(strategy) and self._path.exists():
            self._load_into(state)
        *parts, (step,) = np.split(replicas.from_chief(strategy, state), ends)
        if step:
            for variable, values in zip(variables, parts, strict=True):
                variable.assign(values.reshape(variable.shape).astype(variable.dtype))
        self._step = int(step)
        return self._step

    def _load_into(self, state: np.ndarray) -> None:
        try:
            with self._path.open("rb") as file, np.load(file) as saved:
                run, values = saved["run"], saved["state"]
        except (ValueError, EOFError, KeyError, zipfile.BadZipFile):
            warn(f"{self._path}: is damaged, so training starts from the first step.")
            return
        if run != self._run or values.shape != state.shape:
            raise ValueError(
                f"{self._path}: is from an unfinished run with other files, settings or devices. "
                "Repeat that run's command to finish it, or delete this file."
            )
        state[:] = values

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._step += 1
        is_due = self._step % self._interval == 0 or time.monotonic() - self._saved_at > _SECONDS
        if is_due and replicas.is_chief(self.model.distribute_strategy):
            parts = [np.ravel(each.numpy()) for each in _variables(self.model)]
            with writing(self._path) as file:
                np.savez(file, run=self._run, state=np.concatenate([*parts, [float(self._step)]]))
            self._saved_at = time.monotonic()


def _variables(model: keras.Model) -> list[keras.Variable]:
    return [*model.weights, *model.optimizer.variables]
