"""The commands' entry points. They are outside the package so as to run before TensorFlow's import.

SIGTERM keeps its default, which ends the process even in the middle of a long op. No output is half
written then, because `tf_sparseconv._atomic` gives a file its name only once it is whole.
"""

import contextlib
import gc
import importlib.util
import io
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_INTERRUPTED = 130
# A process of its own, so that the reason still gets through if TensorFlow's import aborts.
_FILTER = r"""
import re, sys
levels = sys.argv[1].encode()
note = re.compile(rb"WARNING: All log messages before absl|[%s]\d{4} \d\d:\d\d:" % levels)
for line in sys.stdin.buffer:
    if not note.match(line):
        sys.stdout.buffer.write(line)
        sys.stdout.flush()
"""


@contextlib.contextmanager
def without_start_up_notes() -> Iterator[None]:
    """TensorFlow logs some notes, such as oneDNN's, before it looks at TF_CPP_MIN_LOG_LEVEL."""
    level = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if level not in ("1", "2", "3") or sys.stderr is None:
        yield
        return
    command = [sys.executable, "-I", "-S", "-c", _FILTER, "IWE"[: int(level)]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, start_new_session=True) as sink:
        assert sink.stdin is not None
        original = os.dup(2)
        os.dup2(sink.stdin.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)


@contextlib.contextmanager
def _as_lasting_objects() -> Iterator[None]:
    """Looking for garbage among TensorFlow's objects takes a third of a short command's time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _exit_at_ctrl_c(at_once: bool) -> None:
    """An import would turn `KeyboardInterrupt` into another error, or swallow it."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        stop = (lambda *_: os._exit(_INTERRUPTED)) if at_once else signal.default_int_handler
        signal.signal(signal.SIGINT, stop)


def print_onnx_library() -> int:
    """Finding a top-level package does not import it."""
    package = importlib.util.find_spec("tf_sparseconv")
    folders = (package and package.submodule_search_locations) or ()
    for path in (Path(folder, "libtfsc_onnx.so") for folder in folders):
        if path.exists():
            print(path)
            return 0
    print("tf-sparseconv-onnx-library: error: tf_sparseconv has not been built.", file=sys.stderr)
    return 1


def main() -> int:
    _exit_at_ctrl_c(at_once=True)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a letter of a file's name
        sys.stdout.reconfigure(errors="backslashreplace")
    # One heap for all ops: from tile to tile, malloc would hold more memory and reuse less of it.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    try:
        with without_start_up_notes(), _as_lasting_objects():
            from tf_sparseconv import cli
    except ImportError as error:
        print(f"tf-sparseconv: error: {error}", file=sys.stderr)
        return 1
    try:
        _exit_at_ctrl_c(at_once=False)
        return cli.main()
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        _exit_at_ctrl_c(at_once=True)  # Python's own exit takes a while too


if __name__ == "__main__":
    sys.exit(main())
