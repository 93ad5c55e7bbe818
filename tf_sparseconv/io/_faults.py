"""How the readers report a bad file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


class Fault(Exception):
    """What is wrong with a file, in words that follow its name. `parsing` adds the name."""


@contextlib.contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Names the file in whatever is raised about its bytes, which can be of any type."""
    if path.stat().st_size == 0:
        raise ValueError(f"{path}: is empty.")
    try:
        yield
    except (ImportError, MemoryError, Warning):
        raise
    except Fault as fault:
        raise ValueError(f"{path}: {fault}.") from None
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        # NumPy's advice about its own arguments is of no use to our caller.
        reason = str(error).partition("; use `usecols`")[0].rstrip(".") or type(error).__name__
        raise ValueError(f"{path}: cannot be read as {kind}: {reason}.") from error
