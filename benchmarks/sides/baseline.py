"""Another release of this library, which is installed in the Python that runs this side."""

import importlib
import sys
from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parents[2]
sys.path[:] = [each for each in sys.path if Path(each).resolve() != _CHECKOUT]
_ours = importlib.import_module("benchmarks.sides.ours")
if _CHECKOUT / "tf_sparseconv" in Path(_ours.sc.__file__).parents:
    raise ImportError("this Python has the checkout's own package")

VERSION, setup = _ours.VERSION, _ours.setup
