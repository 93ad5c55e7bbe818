"""Names from files may hold any character, and must not steer a terminal or break a picture."""

import contextlib
from collections.abc import Iterator


def printable(text: object) -> str:
    """With escapes for control characters, and for the bytes of a name that are not UTF-8."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


@contextlib.contextmanager
def printable_errors() -> Iterator[None]:
    """For the public functions that read files. An `OSError` escapes its file's name itself."""
    try:
        yield
    except ValueError as error:
        error.args = tuple(printable(x) if isinstance(x, str) else x for x in error.args)
        raise
