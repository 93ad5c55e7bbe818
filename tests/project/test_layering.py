"""Dependencies point the way that docs/architecture.md says."""

import ast
import graphlib
import importlib.util
import re

import pytest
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
