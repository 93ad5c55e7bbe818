"""The guards and the private parts of Keras and TensorFlow each stay in their own place."""

import ast

import keras
import pytest
import tensorflow as tf
from helpers import ROOT

PACKAGE = ROOT / "tf_sparseconv"
MODULES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text())
    for path in sorted(PACKAGE.rglob("*.py"))
}
PRIVATE = "_keras/private.py"
STACK_READERS = {
    *("_getframe", "_current_frames", "currentframe", "getouterframes", "walk_stack"),
    *("extract_stack", "f_back", "f_locals", "f_globals", "tb_frame"),
}


def modules_with(is_found):
    return {name for name, tree in MODULES.items() if any(map(is_found, ast.walk(tree)))}


def outside_the_guards(names):
    return {name for name in names if not name.startswith("_guards/")}


def imported(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module or ''}.{each.name}" for each in node.names]
    return [each.name for each in node.names] if isinstance(node, ast.Import) else []


def test_only_the_package_itself_imports_the_guards():
    found = modules_with(lambda node: any("_guards" in name for name in imported(node)))
    assert found == {"__init__.py"}


def test_only_the_guards_read_the_stack():
    def reads(node):
        names = {getattr(node, "attr", ""), *(each.split(".")[-1] for each in imported(node))}
        is_stack = isinstance(node, ast.Attribute) and ast.unparse(node) == "inspect.stack"
        return is_stack or names & STACK_READERS

    assert modules_with(reads) == {"_guards/callers.py"}


def test_only_the_guards_patch_keras():
    def patches(node):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "setattr":
            node = node.args[0]
        elif not (isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)):
            return False
        return ast.unparse(node).split(".")[0] in ("keras", "tf")

    assert modules_with(patches) == {"_guards/loading.py"}


@pytest.mark.parametrize("prefix", ["keras.src", "tensorflow.python"])
def test_one_module_names_private_modules(prefix):
    """The guards also know such names, as those of the frames that they look for."""

    def imports(node):
        return any(name.startswith(prefix) for name in imported(node))

    assert modules_with(imports) == {PRIVATE}
    named = modules_with(lambda node: isinstance(node, ast.Constant) and prefix in str(node.value))
    assert outside_the_guards(named) <= {PRIVATE}


def private_names(names):
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def used_attributes(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            yield str(getattr(node.args[1], "value", ""))


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] * (ast.unparse(node.value) == "self")


def test_one_module_uses_private_attributes():
    """Those are the ones that the package does not define."""
    others = [tree for name, tree in MODULES.items() if name != PRIVATE]
    ours = {"_fields", "_asdict", "_make", *STACK_READERS}.union(*map(defined_names, others))
    leaks = {
        f"{module}: {name}"
        for module, tree in MODULES.items()
        for name in private_names(used_attributes(tree)) - ours
    }
    assert f"{PRIVATE}: _flatten_layers" in leaks
    leaks.discard("scans/_fitting.py: _flatten_layers")
    assert [leak for leak in leaks if not leak.startswith(PRIVATE)] == []


def test_one_module_overrides_private_methods():
    kinds = keras.Sequential, keras.optimizers.Adam, keras.Metric, keras.Loss
    theirs = private_names(name for kind in (*kinds, tf.TypeSpec) for name in dir(kind))

    def overrides(node):
        is_heir = isinstance(node, ast.ClassDef) and (node.bases or node.name == "Spec")
        return is_heir and {name for each in node.body for name in defined_names(each)} & theirs

    assert modules_with(overrides) <= {PRIVATE}
