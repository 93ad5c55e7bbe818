"""Doubts about a scan, which do not stop the work."""

import warnings

from .._toolkit import printable


class ScanWarning(UserWarning):
    """A scan was skipped, or was classified although it is unlike the training data."""


def warn(message: str) -> None:
    warnings.warn(printable(message), ScanWarning, stacklevel=2)
