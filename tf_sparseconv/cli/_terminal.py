"""Errors and warnings, each in one line, and the progress bar."""

import contextlib
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import rich.console
import rich.progress
import tensorflow as tf

from .._toolkit import printable
from ..scans import ScanWarning


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, tf.errors.OpError):
        return error.message.strip().splitlines()[-1]
    return re.sub(r"\s*\n\s*", " ", str(error)) or type(error).__name__


def show_error(error: Exception) -> None:
    print(f"tf-sparseconv: error: {printable(_one_line(error))}", file=sys.stderr)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


@contextlib.contextmanager
def one_line_warnings() -> Iterator[None]:
    usual, shown = warnings.showwarning, set()

    def show(message: Any, category: type[Warning], *place: Any, **options: Any) -> None:
        if not issubclass(category, ScanWarning):
            usual(message, category, *place, **options)
        elif (line := _one_line(message)) not in shown:
            shown.add(line)
            print(f"tf-sparseconv: warning: {line}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", ScanWarning)
        warnings.showwarning = show
        yield


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    """Gives a function that sets the share that is done. Only a terminal gets the bar."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    console = rich.console.Console(stderr=True, soft_wrap=True)
    with rich.progress.Progress(
        console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("Classifying", total=1)
        yield lambda share: bar.update(task, completed=share)
