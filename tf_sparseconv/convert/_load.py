"""Loading a whole checkpoint: all of it, or nothing."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from .._arguments import one_of
from .._printable import printable
from .._trainer import Model
from ..models import ConvBlock
from ._checkpoint import Checkpoint, as_array, read_state
from ._kernel import SOURCES
from ._names import find, joined, layers_by_path, modules, own_weights, within
from ._parameters import (
    BATCH_NORMS,
    DENSE,
    ON_SPCONV,
    OTHER_NORMS,
    Parameter,
    bare_parameter,
    parameters,
    spconv_filter,
)
from ._published import all_layers, dense_in_pytorch, entries_for, source_for, with_their_epsilons
from ._spconv import LAYOUTS, layout_of

_TORCH_EPSILON = 1e-5


def load(
    model: keras.Layer,
    checkpoint: Checkpoint,
    names: Mapping[str, str | keras.Layer | keras.Variable | None] | None = None,
    *,
    source: str = "minkowski",
    prefix: str = "",
    epsilon: float = 1e-5,
    keep: Sequence[str | keras.Layer] = (),
    layer_epsilon: float = 1e-5,
    layout: str | None = None,
) -> None:
    """Sets a built model's weights and moving statistics from another library's state dict.

    Weights that are missing, extra or misshapen are all listed in one `ValueError`, and the model
    is then unchanged.

    Args:
        model: Has the same architecture.
        checkpoint: A dict of arrays or torch tensors, an `.npz` or `.safetensors` file, or a
            PyTorch file. That needs no PyTorch, and none of the file's code runs. The dict may lie
            under a usual key such as "state_dict", and all its names may start with "module.".
        names: For each of the checkpoint's modules, our layer: the layer itself, its path of names
            such as "stem/conv", or `None` to leave the module out. A layer stands for all that it
            holds. A bare parameter goes to a weight, given in the same ways. You need no names if
            the modules are called as our layers or their attributes are, or for MinkowskiEngine's
            MinkUNet, OpenPCDet's SECOND and CenterPoint, and Pointcept's Point Transformer V3,
            alone or within your model.
        source: As in `kernel`, or `"pointcept"` or `"openpcdet"`.
        prefix: Reads only the names that start with this, and drops it from them. It may leave
            out "module.", and may start with the key of one of several dicts, such as "ema.".
        epsilon: That of the source's batch normalisation, which no state dict holds. Our layers
            are set to it; where a saved model would forget that, they must have it already.
        keep: Our layers that keep their weights, such as a head for other classes.
        layer_epsilon: The same as `epsilon`, for layer, group and instance normalisation.
        layout: As in `kernel`. It is needed only if the shapes of spconv's filters leave it open.
    """
    source = one_of(source, (*SOURCES, *ON_SPCONV), "source")
    layout = None if layout is None else one_of(layout, LAYOUTS, "layout")
    for name, value in (("epsilon", epsilon), ("layer_epsilon", layer_epsilon)):
        if not 0 < value < math.inf:
            raise ValueError(f"{name}: must be positive, but got {value}.")
    if not model.built:
        raise ValueError("model: has no weights yet. Call it on a batch first.")
    kept = [find(each, model, "keep") for each in ([keep] if isinstance(keep, str) else keep)]
    kept_weights = [weight for each in kept for weight in getattr(each, "weights", [each])]
    state: Mapping[str, Any] = read_state(checkpoint, prefix)
    if names is None:
        source = source_for(model, source)
        state = entries_for(model, state, source)
    roots = (
        {"": model}
        if names is None
        else {
            key: None if each is None else find(each, model, "names") for key, each in names.items()
        }
    )
    kept_ids = set(map(id, kept_weights))
    wanted, targets, skipped = _assignments(model, roots, state, source, layout, kept_ids)

    values, problems = _converted(state, wanted)
    left_out = tuple(f"{module}." for module in skipped)
    extra = [key for key in state if key not in wanted and not f"{key}.".startswith(left_out)]
    if names is None and extra and wanted.keys().isdisjoint(state):
        raise ValueError(
            f"names: are needed, because the checkpoint's names, such as {extra[0]!r}, are not the "
            f"model's, such as {next(iter(wanted), '')!r}."
        )
    problems += [f"extra: {key}" for key in extra]
    problems += _not_named_once(model, wanted, kept_weights)
    settled = with_their_epsilons(model, source)
    epsilons = {
        layer: value
        for kinds, value in ((BATCH_NORMS, epsilon), (OTHER_NORMS, layer_epsilon))
        for layer in targets
        if isinstance(layer, kinds) and layer.epsilon != value
        if not (layer in settled and value == _TORCH_EPSILON)
    }
    problems += _fixed_epsilons(model, epsilons)
    if problems:
        heading = "checkpoint: does not fit the model, which is unchanged."
        raise ValueError("\n  ".join([heading, *map(printable, problems)]))

    for key, array in values.items():
        wanted[key].variable.assign(array)
    for norm, value in epsilons.items():
        norm.epsilon = float(value)
    if epsilons and isinstance(model, keras.Model):  # their traces hold the old epsilon
        model.train_function = model.test_function = model.predict_function = None


def _assignments(
    model: keras.Layer,
    roots: Mapping[str, Any],
    state: Mapping[str, Any],
    source: str,
    layout: str | None,
    kept: Collection[int],
) -> tuple[dict[str, Parameter], list[keras.Layer], list[str]]:
    """The parameter for each key, the layers that those are of, and the modules to leave out."""
    owners = {id(weight): layer for layer in all_layers(model) for weight in own_weights(layer)}
    bare = {key: each for key, each in roots.items() if isinstance(each, keras.Variable)}
    found = [
        pair
        for name, root in roots.items()
        if name not in bare
        for pair in (modules(name, root, within(name, state), source) if root else [(name, None)])
    ]
    used = [(name, x) for name, x in found if x and not all(id(w) in kept for w in x.weights)]
    skipped = [pair[0] for pair in found if pair not in used]
    sources = dict.fromkeys(dense_in_pytorch(model), DENSE)
    layers_by_key = [(joined(name, "weight"), layer) for name, layer in used]
    layers_by_key += [(k, owners[id(w)]) for k, w in bare.items() if k.endswith("weight")]
    layout = layout or layout_of(
        [
            (expected, tuple(np.shape(state[key])))
            for key, layer in layers_by_key
            if key in state and (expected := spconv_filter(layer, sources.get(layer, source)))
        ]
    )
    wanted = {k: bare_parameter(k, w, owners[id(w)], source, layout) for k, w in bare.items()}
    for name, layer in used:
        for each in parameters(layer, sources.get(layer, source), layout, within(name, state)):
            wanted[joined(name, each.name)] = each
    targets = [layer for _, layer in used]
    skipped += [key for key, each in wanted.items() if id(each.variable) in kept]
    return {key: each for key, each in wanted.items() if key not in skipped}, targets, skipped


def _converted(
    state: Mapping[str, Any], wanted: Mapping[str, Parameter]
) -> tuple[dict[str, np.ndarray], list[str]]:
    values, problems = {}, []
    for key, (_, variable, convert) in wanted.items():
        if variable is None:
            try:
                if key in state:
                    convert(as_array(state[key], "value"))
            except (TypeError, ValueError) as error:
                problems.append(f"different: {key}: {error}")
            continue
        if key not in state:
            problems.append(f"missing: {key}, for {variable.path}")
            continue
        try:
            array = as_array(state[key], "value")
            # A view that repeats one value can be of any size, so it must not be copied yet.
            values[key] = convert(array) if array.size == math.prod(variable.shape) else array
            if values[key].shape != tuple(variable.shape):
                shapes = list(array.shape), list(variable.shape)
                raise ValueError("{} does not convert to {}.".format(*shapes))
        except (TypeError, ValueError) as error:
            problems.append(f"misshapen: {key}, for {variable.path}: {error}")
    return values, problems


def _not_named_once(
    model: keras.Layer, wanted: Mapping[str, Parameter], kept: Sequence[keras.Variable]
) -> Iterator[str]:
    keys: dict[int, list[str]] = {id(each): ["keep"] for each in kept}
    for key, parameter in wanted.items():
        keys.setdefault(id(parameter.variable), []).append(key)
    for variable in model.weights:
        found = keys.get(id(variable), [])
        if not found:
            yield f"missing: a name for {variable.path}"
        elif len(found) > 1:
            yield f"named twice: {variable.path}, by {' and '.join(found)}"


def _fixed_epsilons(model: keras.Layer, epsilons: Mapping[keras.Layer, float]) -> Iterator[str]:
    """Outside an `sc.Model`, a layer that a constructor makes would reload with its old epsilon."""
    known = {"": model, **layers_by_path(model, "/")}
    for path, layer in known.items():
        owners = [owner for start, owner in known.items() if path.startswith(f"{start}/")]
        outside = itertools.takewhile(lambda owner: not isinstance(owner, Model), owners)
        if layer in epsilons and not all(map(_saves_its_layers, outside)):
            yield (
                f"epsilon: {path[1:]} has {layer.epsilon}, not {epsilons[layer]}. Make the layer "
                "with the source's epsilon, and pass that here."
            )


def _saves_its_layers(layer: keras.Layer) -> bool:
    stock = type(layer).__module__.startswith("keras.") and isinstance(layer, keras.Model)
    return stock or type(layer) is ConvBlock
