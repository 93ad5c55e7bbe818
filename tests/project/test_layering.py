"""Dependencies point the way that docs/architecture.md says."""

import ast
import graphlib
import re

from helpers import ROOT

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


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for name in node.names:
                places = (base / name.name, base)
                files = (
                    f for each in places for f in (each.with_suffix(".py"), each / "__init__.py")
                )
                found = next(filter(lambda file: file.exists(), files), None)
                # A package that holds the module is imported first, whatever the module says.
                if found and not (found.name == "__init__.py" and found.parent in path.parents):
                    yield found


def test_no_modules_import_each_other():
    modules = sorted((ROOT / "tf_sparseconv").rglob("*.py"))
    imports = {path: set(imported_modules(path)) for path in modules}
    assert sum(map(len, imports.values())) > len(modules)
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError
