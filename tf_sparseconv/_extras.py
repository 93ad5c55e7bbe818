"""Optional dependencies."""

import importlib
from types import ModuleType

_REQUIREMENTS = {"laspy": '"laspy[lazrs]"', "lzf": "python-neo-lzf"}


def require(module: str, purpose: str, extra: str = "io") -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}, from the extra `{extra}`: "
            f"pip install {_REQUIREMENTS.get(package, package)}"
        ) from None
