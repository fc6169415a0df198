"""The code keeps the shape that docs/architecture.md describes."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from support import ROOT

# A folder imports only from those after it. What is not listed is a module that all may use.
LAYERS = ["commands", "api", "accounting", "captures", "generation", "planning", "memory", "models", "adapters"]
LAYERS += ["transport", "templates", "parsers"]
SOURCE = [path for top in ("app", "templates", "parsers") for path in (ROOT / top).rglob("*.py")]


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imported_by(path):
    """Every dotted name that the file imports, also in a function or for type checking alone."""
    package = name_of(ROOT / "thinkproxy" / path.relative_to(ROOT).parent)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.removeprefix("thinkproxy.") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}".removeprefix("thinkproxy.") for alias in node.names)


@cache
def import_graph():
    """Each module of the product, with those that it imports."""
    paths = {name_of(path): path for path in SOURCE}

    def module_of(name):
        return name if name in paths else name.rpartition(".")[0]

    return {name: set(map(module_of, imported_by(path))) & paths.keys() for name, path in paths.items()}


def layer_of(module):
    return next((LAYERS.index(part) for part in module.split(".")[:2] if part in LAYERS), None)


def test_imports_run_downwards():
    pairs = [(module, target) for module, targets in import_graph().items() for target in targets]
    layered = [pair for pair in pairs if None not in map(layer_of, pair)]
    assert len(layered) > 100
    assert [(module, target) for module, target in layered if layer_of(target) < layer_of(module)] == []


def test_imports_form_no_circle():
    order = list(TopologicalSorter(import_graph()).static_order())  # its CycleError names the circle
    assert order.index("parsers.splitter") < order.index("app.server")


def test_no_test_imports_another():
    imports = [(path.name, name) for path in (ROOT / "tests").rglob("*.py") for name in imported_by(path)]
    assert ("test_layout.py", "support.ROOT") in imports
    tests = {path.stem for path in (ROOT / "tests").rglob("test_*.py")} | {"conftest"}
    assert [(file, name) for file, name in imports if tests.intersection(name.split("."))] == []


def test_the_folders_of_tests_mirror_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert len(folders) > 15
    assert [folder for folder in folders if not (ROOT / folder).is_dir()] == []


def test_the_top_of_app_stays_small():
    assert len(list((ROOT / "app").glob("*.py"))) <= 12


def parts_of(condition):
    if isinstance(condition, ast.UnaryOp):
        return parts_of(condition.operand)
    return sum(map(parts_of, condition.values)) if isinstance(condition, ast.BoolOp) else 1


def test_a_condition_with_three_parts_has_a_name():
    nodes = [(path, node) for path in SOURCE for node in ast.walk(ast.parse(path.read_text()))]
    branches = [(path, node) for path, node in nodes if isinstance(node, ast.If | ast.IfExp | ast.While)]
    assert max(parts_of(node.test) for _, node in branches) > 1
    assert [f"{name_of(path)}:{node.lineno}" for path, node in branches if parts_of(node.test) > 2] == []
