"""Reading a saved network."""

import zipfile
from pathlib import Path

import keras

from .._features.by_network import FEATURES
from .engine import Engine

SHIPPED = {"aerial": Path(__file__).parents[1] / "aerial.keras"}


def model_file(path: Path) -> Path:
    return path if path.is_file() else SHIPPED.get(str(path), path)


def read_engine(path: Path) -> Engine:
    path = model_file(path)
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path}: is empty, truncated or not a .keras file.")
    try:
        model = keras.models.load_model(path, compile=False)
    except Exception as error:  # a damaged archive can raise nearly anything
        reason = " ".join(str(error).split())[:200]
        raise ValueError(f"{path}: cannot be loaded: {reason}") from error
    if type(model) not in FEATURES:
        raise ValueError(f"{path}: was not made by `tf-sparseconv train` or sc.scans.train.")
    engine = Engine(model)
    if unknown := engine.features.unknown:
        raise ValueError(f"{path}: needs the feature {unknown[0]}. Upgrade tf-sparseconv.")
    return engine
