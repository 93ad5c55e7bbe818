"""Classifying files on Dask's workers, which must see the same files under the same paths."""

import contextlib
import dataclasses
import functools
import logging
import os
import tempfile
import threading
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..._toolkit import integer, require
from .._paths import Job
from .engine import Engine
from .loading import read_engine
from .one_file import Options, Outcome, attempt, failure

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


def outcomes(
    client: Any, engine: Engine, jobs: Sequence[Job], options: Options
) -> Iterator[Outcome]:
    """In the order in which they finish. Dask gives a lost worker's files to another."""
    distributed = _distributed()
    if not isinstance(client, distributed.Client):
        raise TypeError(f"client: expected a Dask Client, but got {type(client).__qualname__}.")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        engine.model.save(path := Path(folder, "model.keras"))
        # A task, because scattered data would be lost with the workers that hold it.
        model = client.submit(bytes, path.read_bytes(), pure=False)
    pending = {
        client.submit(_on_worker, model, *_absolute(job), options, pure=False): job for job in jobs
    }
    try:
        for future in distributed.as_completed(pending, loop=client.loop):
            job = pending.pop(future)
            try:
                outcome = future.result()
            except Exception as error:  # Dask's own, such as for a file that kills every worker
                reason = ValueError(f"{job.source}: no worker could classify it: {error!r}")
                outcome = Outcome(failure(job.source, job.target, reason))
            result = dataclasses.replace(outcome.result, source=job.source, output=job.target)
            yield dataclasses.replace(outcome, result=result)
    finally:
        if pending and client.status == "running":
            client.cancel(list(pending))


def _absolute(job: Job) -> tuple[str, str]:
    """A worker has a working folder of its own."""
    return str(job.source.absolute()), str(job.target.absolute())


def _on_worker(model: bytes, source: str, target: str, options: Options) -> Outcome:
    with _BUSY:
        return attempt(_engine(model), Job(Path(source), Path(target)), options)


@functools.lru_cache(1)
def _engine(model: bytes) -> Engine:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.keras")).write_bytes(model)
        return read_engine(path)
