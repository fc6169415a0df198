"""The code keeps the shape that docs/architecture.md describes."""

import ast
from importlib.util import resolve_name

from support import ROOT

# A folder imports only from those after it. What is not listed is a module that all may use.
LAYERS = ["commands", "api", "captures", "generation", "planning", "memory", "models", "adapters", "transport"]
LAYERS += ["templates", "parsers"]


def layer_of(parts):
    return next((LAYERS.index(part) for part in parts[:2] if part in LAYERS), None)


def test_imports_run_downwards():
    checked = 0
    for path in (path for folder in ("app", "templates", "parsers") for path in (ROOT / folder).rglob("*.py")):
        package = path.relative_to(ROOT).parent.parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level and (own := layer_of(package)) is not None:
                target = resolve_name("." * node.level + (node.module or ""), ".".join(("root", *package)))
                if (other := layer_of(target.split(".")[1:])) is not None:
                    assert other >= own, f"{path} imports {target}"
                    checked += 1
    assert checked > 100


def test_the_top_of_app_stays_small():
    assert len(list((ROOT / "app").glob("*.py"))) <= 12
