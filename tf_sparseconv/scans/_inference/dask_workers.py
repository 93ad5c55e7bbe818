"""Classifying files on Dask's workers, which must see the same files under the same paths."""

import contextlib
import dataclasses
import functools
import logging
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..._toolkit import integer, require
from .._paths import Job
from .borders import Bounds
from .engine import Engine
from .loading import read_engine
from .one_file import Options, Outcome, attempt, failure, write_border

# One file at a time in a process: TensorFlow uses all its cores, and memory then stays bounded.
_BUSY = threading.Lock()


def _distributed() -> Any:
    return require("distributed", "Working on several files at once", extra="dask")


@contextlib.contextmanager
def local_workers(count: int, **options: Any) -> Iterator[Any]:
    """Starts `count` Dask workers on this machine, and gives a client for `predict_files`.

    They share the cores equally, listen only on 127.0.0.1, and end with the `with` block. A script
    that uses this must guard its work with `if __name__ == "__main__":`. `options` go to Dask's
    `LocalCluster`, and take the place of ours.
    """
    count, distributed = integer(count, "workers"), _distributed()
    threads = str(max(1, len(os.sched_getaffinity(0)) // count))
    environment = {"TF_NUM_INTRAOP_THREADS": os.environ.get("TF_NUM_INTRAOP_THREADS", threads)}
    settings = {
        "threads_per_worker": 1,
        "processes": True,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "memory_limit": None,  # Dask would restart a worker whose share of memory a tile exceeds
        "silence_logs": logging.CRITICAL,
        **options,
        "env": environment | options.get("env", {}),
    }
    if settings["dashboard_address"] is None:  # the scheduler would still serve on every address
        hidden = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        settings["scheduler_kwargs"] = hidden | options.get("scheduler_kwargs", {})
    with (
        distributed.LocalCluster(n_workers=count, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def connect(address: str) -> Any:
    return _distributed().Client(address, set_as_default=False)


class Workers:
    """Those of a Dask client, with the model. Dask gives a lost worker's files to another."""

    def __init__(self, client: Any, engine: Engine, options: Options) -> None:
        if not isinstance(client, _distributed().Client):
            raise TypeError(f"client: expected a Dask Client, but got {type(client).__qualname__}.")
        self._client, self._options = client, options
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            engine.model.save(path := Path(folder, "model.keras"))
            # A task, because scattered data would be lost with the workers that hold it.
            self._model = client.submit(bytes, path.read_bytes(), pure=False)

    def _finished(
        self, work: Callable[..., Any], tasks: Sequence[tuple]
    ) -> Iterator[tuple[int, Any]]:
        """Each task's number and future, in the order in which they finish."""
        client = self._client
        pending = {
            client.submit(_on_worker, work, self._model, *task, self._options, pure=False): number
            for number, task in enumerate(tasks)
        }
        try:
            for future in _distributed().as_completed(pending, loop=client.loop):
                yield pending.pop(future), future
        finally:
            if pending and client.status == "running":
                client.cancel(list(pending))

    def borders(
        self, sources: Sequence[Path], names: Sequence[Path]
    ) -> Iterator[tuple[int, Bounds]]:
        # A worker has a working folder of its own.
        tasks = [(source.absolute(), name) for source, name in zip(sources, names, strict=True)]
        for number, future in self._finished(write_border, tasks):
            # A file that kills every worker fails in its own turn.
            is_fatal = isinstance(future.exception(), _distributed().KilledWorker)
            yield number, None if is_fatal else future.result()

    def outcomes(self, jobs: Sequence[Job]) -> Iterator[Outcome]:
        tasks = [(Job(x.source.absolute(), x.target.absolute(), None, x.borders),) for x in jobs]
        for number, future in self._finished(attempt, tasks):
            job = jobs[number]
            try:
                outcome = future.result()
            except Exception as error:  # Dask's own, such as for a file that kills every worker
                reason = ValueError(f"{job.source}: no worker could classify it: {error!r}")
                outcome = Outcome(failure(job.source, job.target, reason))
            result = dataclasses.replace(outcome.result, source=job.source, output=job.target)
            yield dataclasses.replace(outcome, result=result)


def _on_worker(work: Callable[..., Any], model: bytes, *arguments: Any) -> Any:
    with _BUSY:
        return work(_engine(model), *arguments)


@functools.lru_cache(1)
def _engine(model: bytes) -> Engine:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.keras")).write_bytes(model)
        return read_engine(path)
