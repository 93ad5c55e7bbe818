"""The public API and the op definitions, a line each. Run this file to list them as they now are.

Its arguments are the names in api.txt that may break. docs/contributing.md says when one may.
"""

import argparse
import ast
import inspect
import sys
from pathlib import Path

import keras
from google.protobuf import text_format
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.python.framework import op_def_registry

import tf_sparseconv as sc
from tf_sparseconv import cli
from tf_sparseconv._library import raw
from tf_sparseconv.cli._main import _parser

FOLDER = Path(__file__).parent


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("tf_sparseconv")


def _parameters(function):
    # For a layer, some Pythons would describe the `__new__` that it has from Keras.
    is_layer = inspect.isclass(function) and issubclass(function, keras.layers.Layer)
    if inspect.isclass(function) and issubclass(function, Warning):
        return ""
    signature = inspect.signature(function.__init__ if is_layer else function)
    parameters = list(signature.parameters.values())[is_layer:]
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return str(bare).replace("<factory>", "...")  # a dataclass's default


def _members(cls):
    for base in filter(_is_ours, cls.__mro__):
        yield from (name for name in [*vars(base), *inspect.get_annotations(base)])


def _is_the_frameworks(cls, member):
    """Keras or TensorFlow defines it, and calls it."""
    of_layers = issubclass(cls, keras.layers.Layer) and hasattr(keras.layers.Layer, member)
    return member == "is_tensor_like" or (of_layers and member != "call")


def _entries(name, value):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from _entries(f"{name}.{member}", getattr(value, member))
        return
    yield name, _parameters(value) if callable(value) else ""
    for member in _members(value) if inspect.isclass(value) else ():
        if member.startswith("_") or _is_the_frameworks(value, member):
            continue
        method = getattr(value, member, None)
        yield f"{name}.{member}", _parameters(method) if inspect.isroutine(method) else ""


def _commands():
    """Each as if it were a function, with a keyword for each flag."""
    (commands,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        positional = [action for action in parser._actions if not action.option_strings]
        parts = [each.dest + "=None" * (each.nargs == "?") for each in positional]
        for action in parser._actions:
            for flag in action.option_strings if action.dest != "help" else ():
                keyword = flag.lstrip("-").replace("-", "_")
                parts += ["*"] * ("*" not in parts)
                parts += [keyword if action.required else f"{keyword}={action.default!r}"]
        yield f"command:{name}", f"({', '.join(parts)})"


def api():
    saved = [name for name in keras.saving.get_custom_objects() if name.startswith("tf_sparseconv")]
    return dict(
        [
            *_entries("sc", sc),
            *_entries("sc.cli", cli),
            *_commands(),
            *((f"saved:{name}", "") for name in saved),
        ]
    )


def ops():
    definitions = [op_def_registry.get(name) for name in dir(raw) if name.startswith("Tfsc")]
    return {each.name: text_format.MessageToString(each, as_one_line=True) for each in definitions}


def _parse(parameters):
    """The positional names in order, each name's default, and whether there are * and **."""
    arguments = ast.parse(f"def f{parameters}: pass").body[0].args
    positional = [each.arg for each in arguments.posonlyargs + arguments.args]
    names = positional + [each.arg for each in arguments.kwonlyargs]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    defaults = [each and ast.unparse(each) for each in defaults + arguments.kw_defaults]
    variadic = {kind for kind in ("vararg", "kwarg") if getattr(arguments, kind)}
    return positional, dict(zip(names, defaults, strict=True)), variadic


def call_still_works(old, new):
    if not (old and new):
        return old == new
    (positional, defaults, variadic), (now_positional, now, now_variadic) = map(_parse, (old, new))
    return (
        now_positional[: len(positional)] == positional
        and variadic <= now_variadic
        and all(name in now and each in (None, now[name]) for name, each in defaults.items())
        and all(now[name] is not None for name in now.keys() - defaults.keys())
    )


def _attr_still_works(old, new):
    before, now = ({*a.allowed_values.list.type, *a.allowed_values.list.s} for a in (old, new))
    return (
        old.type == new.type
        and (not old.HasField("default_value") or old.default_value == new.default_value)
        and (not now or (bool(before) and before <= now))
        and (not new.has_minimum or (old.has_minimum and new.minimum <= old.minimum))
    )


def op_still_works(old, new):
    old, new = (text_format.Parse(each, OpDef()) for each in (old, new))
    before, now = ({attr.name: attr for attr in each.attr} for each in (old, new))
    return (
        (old.input_arg, old.output_arg) == (new.input_arg, new.output_arg)
        and all(name in now and _attr_still_works(attr, now[name]) for name, attr in before.items())
        and all(now[name].HasField("default_value") for name in now.keys() - before.keys())
    )


LISTINGS = {"api.txt": (api, call_still_works), "ops.txt": (ops, op_still_works)}


def listed(file):
    return dict(line.partition(" ")[::2] for line in (FOLDER / file).read_text().splitlines())


def broken(file, meant=()):
    """Stored files hold the names of ops and saved classes, so no break of those is `meant`."""
    describe, still_works = LISTINGS[file]
    now, excused = describe(), {name for name in meant if name.startswith(("sc.", "command:"))}
    before = {name: old for name, old in listed(file).items() if name not in excused}
    return [n for n, old in before.items() if n not in now or not still_works(old, now[n])]


if __name__ == "__main__":
    for file, (describe, _) in LISTINGS.items():
        if names := broken(file, sys.argv[1:]):
            raise SystemExit(f"These have changed incompatibly: {names}. See docs/contributing.md.")
        lines = [f"{name} {text}".rstrip() + "\n" for name, text in sorted(describe().items())]
        (FOLDER / file).write_text("".join(lines))
