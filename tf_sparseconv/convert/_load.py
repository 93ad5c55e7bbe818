"""Loading a whole checkpoint: all of it, or nothing."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from .._arguments import one_of
from .._model import Functional, Sequential
from ..models import ConvBlock
from ._checkpoint import Checkpoint, as_array, read_state
from ._kernel import SOURCES
from ._names import find, layers_by_path, modules, published_names
from ._parameters import BATCH_NORMS, Parameter, parameters


def load(
    model: keras.Layer,
    checkpoint: Checkpoint,
    names: Mapping[str, str | keras.Layer | None] | None = None,
    *,
    source: str = "minkowski",
    prefix: str = "",
    epsilon: float = 1e-5,
    keep: Sequence[str | keras.Layer] = (),
) -> None:
    """Sets a built model's weights and moving statistics from another library's state dict.

    Weights that are missing, extra or misshapen are all listed in one `ValueError`, and the model
    is then unchanged.

    Args:
        model: Has the same architecture.
        checkpoint: A dict of arrays or torch tensors, an `.npz` file, or a PyTorch file. That
            needs torch, and is opened with `weights_only=True`. The dict may lie under a usual
            key such as "state_dict", and all its names may start with "module.".
        names: For each of the checkpoint's modules, our layer: the layer itself, its path of names
            such as "stem/conv", or `None` to leave the module out. A residual block stands for
            all that it holds. Not needed for MinkowskiEngine's MinkUNet.
        source: As in `kernel`.
        prefix: Reads only the names that start with this, and drops it from them.
        epsilon: That of the source's batch normalisation, which no state dict holds. Our layers
            are set to it; where a saved model would forget that, they must have it already.
        keep: Our layers that keep their weights, such as a head for other classes.
    """
    source = one_of(source, SOURCES, "source")
    if not 0 < epsilon < math.inf:
        raise ValueError(f"epsilon: must be positive, but got {epsilon}.")
    if not model.built:
        raise ValueError("model: has no weights yet. Call it on a batch first.")
    known = layers_by_path(model)
    kept = [find(each, known, "keep") for each in ([keep] if isinstance(keep, str) else keep)]
    kept += [inner for each in kept for inner in layers_by_path(each).values()]
    names = published_names(model, source) if names is None else names
    targets = {
        module: layer
        for name, each in names.items()
        if each is not None
        for module, layer in modules(name, find(each, known, "names"))
    }
    skipped = [name for name, each in names.items() if each is None]
    skipped += [module for module, layer in targets.items() if layer in kept]
    targets = {module: layer for module, layer in targets.items() if layer not in kept}
    wanted = {
        f"{module}.{each.name}": each
        for module, layer in targets.items()
        for each in parameters(layer, source)
    }

    state = read_state(checkpoint, prefix)
    values, problems = _converted(state, wanted)
    left_out = tuple(f"{module}." for module in skipped)
    problems += [f"extra: {k}" for k in state if k not in wanted and not k.startswith(left_out)]
    problems += _not_named_once(model, wanted, kept)
    norms = [n for n in targets.values() if isinstance(n, BATCH_NORMS) and n.epsilon != epsilon]
    problems += _fixed_epsilons(model, norms, epsilon)
    if problems:
        heading = "checkpoint: does not fit the model, which is unchanged."
        raise ValueError("\n  ".join([heading, *problems]))

    for key, value in values.items():
        wanted[key].variable.assign(value)
    for norm in norms:
        norm.epsilon = float(epsilon)
    if norms and isinstance(model, keras.Model):  # their traces hold the old epsilon
        model.train_function = model.test_function = model.predict_function = None


def _converted(
    state: Mapping[str, Any], wanted: Mapping[str, Parameter]
) -> tuple[dict[str, np.ndarray], list[str]]:
    values, problems = {}, []
    for key, (_, variable, convert) in wanted.items():
        if variable is None:
            continue
        if key not in state:
            problems.append(f"missing: {key}, for {variable.path}")
            continue
        try:
            array = as_array(state[key], "value")
            values[key] = convert(array)
            if values[key].shape != tuple(variable.shape):
                shapes = list(array.shape), list(variable.shape)
                raise ValueError("{} does not convert to {}.".format(*shapes))
        except (TypeError, ValueError) as error:
            problems.append(f"misshapen: {key}, for {variable.path}: {error}")
    return values, problems


def _not_named_once(
    model: keras.Layer, wanted: Mapping[str, Parameter], kept: Sequence[keras.Layer]
) -> Iterator[str]:
    keys: dict[int, list[str]] = {id(each): ["keep"] for layer in kept for each in layer.weights}
    for key, parameter in wanted.items():
        keys.setdefault(id(parameter.variable), []).append(key)
    for variable in model.weights:
        found = keys.get(id(variable), [])
        if not found:
            yield f"missing: a name for {variable.path}"
        elif len(found) > 1:
            yield f"named twice: {variable.path}, by {' and '.join(found)}"


def _fixed_epsilons(
    model: keras.Layer, norms: Sequence[keras.Layer], epsilon: float
) -> Iterator[str]:
    """A layer that its owner's constructor makes would get its old epsilon back on reloading."""
    known = {"": model, **layers_by_path(model, "/")}
    for path, layer in known.items():
        owners = [owner for start, owner in known.items() if path.startswith(f"{start}/")]
        if layer in norms and not all(map(_saves_its_layers, owners)):
            yield (
                f"epsilon: {path[1:]} has {layer.epsilon}, not {epsilon}. Make the layer with the "
                "source's epsilon, and pass that here."
            )


def _saves_its_layers(layer: keras.Layer) -> bool:
    stock = type(layer).__module__.startswith("keras.") and isinstance(layer, keras.Model)
    return stock or type(layer) in (Functional, Sequential, ConvBlock)
