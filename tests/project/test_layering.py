"""Dependencies point the way that docs/architecture.md says."""

import ast
import graphlib
import importlib.util
import re

import keras
import pytest
import tensorflow as tf
from helpers import ROOT

PACKAGE = ROOT / "tf_sparseconv"
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}
APPLICATION = ("cli", "scans")
# In each row, a part may use only those to its right.
ORDERS = {
    "tf_sparseconv": ("cli", "scans", "models", "layers", "nn", "_tensors", "_primitives"),
    "tf_sparseconv.scans": (
        "_training",
        "_classifier",
        "_inference",
        "_reading",
        "_features",
        "_networks",
    ),
}

# A front end makes a back end, and hands it to the operations.
FOR_FRONT_ENDS = {
    "cc/operations.h",
    "cc/cpu/backend.h",
    "cc/cpu/block_pool.h",
    "cc/cpu/memory.h",
    "cc/cuda/backend.h",
}


def test_front_ends_call_only_the_checked_operations():
    for path in [
        *(ROOT / "ops").iterdir(),
        *(ROOT / "ort").iterdir(),
        ROOT / "cc/python/module.cc",
    ]:
        text = path.read_text()
        assert set(re.findall(r'#include "(cc/.*)"', text)) <= FOR_FRONT_ENDS, path
        assert not re.search(r"backend(\.|->)[A-Z]|\bRequire\(|\bFail\(", text), path


def nodes(module):
    return ast.walk(ast.parse(MODULES[module].read_text()))


def imports(module):
    """For each name that it takes from the package: the module that gives it, and the name."""
    package = module if MODULES[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in nodes(module):
        if isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            found = [(source, each.name) for each in node.names]
        elif isinstance(node, ast.Import):
            found = [each.name.rpartition(".")[::2] for each in node.names]
        else:
            continue
        yield from (each for each in found if each[0] in MODULES)


def used_modules(module):
    for source, name in imports(module):
        used = f"{source}.{name}" if f"{source}.{name}" in MODULES else source
        # A package that holds the module is imported first, whatever the module says.
        if not module.startswith(f"{used}."):
            yield used


def part_of(module, package="tf_sparseconv"):
    """The module or folder of `package` that holds `module`, if there is one."""
    return module.startswith(f"{package}.") and module[len(package) + 1 :].partition(".")[0]


def declared(module):
    for node in nodes(module):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return ast.literal_eval(node.value)
    return []


def test_no_modules_import_each_other():
    graph = {module: set(used_modules(module)) for module in MODULES}
    assert sum(map(len, graph.values())) > len(MODULES)
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError


@pytest.mark.parametrize("package", ORDERS)
def test_each_part_uses_only_those_below_it(package):
    ranks = {part: rank for rank, part in enumerate(ORDERS[package])}
    ranked = {each: ranks[part] for each in MODULES if (part := part_of(each, package)) in ranks}
    assert set(ranked.values()) == set(ranks.values())
    upward = [
        (module, used)
        for module, rank in ranked.items()
        for used in used_modules(module)
        if ranked.get(used, rank) < rank
    ]
    assert upward == []


def test_the_library_does_not_use_the_application():
    library = [each for each in MODULES if part_of(each) and part_of(each) not in APPLICATION]
    uses = [(module, used) for module in library for used in used_modules(module)]
    assert [each for each in uses if part_of(each[1]) in APPLICATION] == []


@pytest.mark.parametrize("part", APPLICATION)
def test_the_application_imports_only_what_is_declared(part):
    """That is a public name, or one that a `_toolkit` lists."""

    def is_declared(source, name):
        if "._" in source.removesuffix("._toolkit"):
            return False
        return name in declared(source)

    taken = [
        (module, source, name)
        for module in MODULES
        if part_of(module) == part
        for source, name in imports(module)
        if part_of(f"{source}.{name}") != part
    ]
    assert taken and [each for each in taken if not is_declared(*each[1:])] == []


def test_the_toolkits_declare_only_what_is_used():
    users = [each for each in MODULES if part_of(each) in APPLICATION]
    taken = {each for module in users for each in imports(module)}
    offered = {(x, name) for x in MODULES if x.endswith("._toolkit") for name in declared(x)}
    assert offered and offered - taken == set()


@pytest.mark.parametrize("part", APPLICATION)
def test_the_application_reads_no_private_attribute_of_others(part):
    """Neither the library's, nor those of Keras and TensorFlow. A subclass may use its base's."""
    own, read = set(), set()
    for node in (node for each in MODULES if part_of(each) == part for node in nodes(each)):
        if isinstance(node, ast.FunctionDef):
            own.add(node.name)
        elif isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
            if ast.unparse(node.value) != "self":
                read.add(node.attr)
            elif isinstance(node.ctx, ast.Store):
                own.add(node.attr)
    assert read - own == set()


# The guards, and the private parts of Keras and TensorFlow, each stay in their own place.

TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text()) for path in MODULES.values()
}
PRIVATE = "_keras/private.py"
STACK_READERS = {
    *("_getframe", "_current_frames", "currentframe", "getouterframes", "walk_stack"),
    *("extract_stack", "f_back", "f_locals", "f_globals", "tb_frame"),
}


def modules_with(is_found):
    return {name for name, tree in TREES.items() if any(map(is_found, ast.walk(tree)))}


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
    others = [tree for name, tree in TREES.items() if name != PRIVATE]
    ours = {"_fields", "_asdict", "_make", *STACK_READERS}.union(*map(defined_names, others))
    leaks = {
        f"{module}: {name}"
        for module, tree in TREES.items()
        for name in private_names(used_attributes(tree)) - ours
    }
    assert f"{PRIVATE}: _flatten_layers" in leaks
    assert [leak for leak in leaks if not leak.startswith(PRIVATE)] == []


def test_one_module_overrides_private_methods():
    kinds = keras.Sequential, keras.optimizers.Adam, keras.Metric, keras.Loss
    theirs = private_names(name for kind in (*kinds, tf.TypeSpec) for name in dir(kind))

    def overrides(node):
        is_heir = isinstance(node, ast.ClassDef) and (node.bases or node.name == "Spec")
        return is_heir and {name for each in node.body for name in defined_names(each)} & theirs

    assert modules_with(overrides) <= {PRIVATE}
