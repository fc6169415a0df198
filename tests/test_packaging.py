"""What the code imports is declared, and what is declared is pinned and shipped."""

import ast
import re
import sys
import tomllib
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
NEEDED, EXTRAS = PYPROJECT["project"]["dependencies"], PYPROJECT["project"]["optional-dependencies"]
OPTIONAL = [line for extra, lines in EXTRAS.items() if extra != "dev" for line in lines]
SOURCE = ("app", "parsers", "templates")


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def imported(paths):
    modules = set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.add(node.module)
    return {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"thinkproxy"}


def undeclared(modules, requirements):
    providers = metadata.packages_distributions()
    return {module for module in modules if not names(providers.get(module, [module])) & names(requirements)}


def source_files():
    return [path for folder in SOURCE for path in (ROOT / folder).rglob("*.py")]


def test_what_the_source_imports_is_declared():
    assert undeclared(imported(source_files()), NEEDED + OPTIONAL) == set()


def test_what_the_tests_import_is_declared():
    """Rigs and clients are left out, since some run in an environment of their own."""
    tests = ROOT / "tests"
    files = [path for path in tests.rglob("*.py") if path.parent.name not in ("rigs", "clients")]
    own = {"support", *(path.stem for path in (ROOT / "benchmarks").glob("*.py"))}
    assert undeclared(imported(files) - own, NEEDED + OPTIONAL + EXTRAS["dev"]) == set()


def test_what_is_declared_is_pinned():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pinned = names(line for line in lines if "==" in line)
    assert names(NEEDED + OPTIONAL + EXTRAS["dev"]) - pinned <= {"thinkproxy"}


def test_every_folder_is_shipped():
    folders = {".".join(("thinkproxy", *path.parent.relative_to(ROOT).parts)) for path in source_files()}
    assert folders == set(PYPROJECT["tool"]["setuptools"]["packages"])


def test_the_changelog_begins_with_this_version():
    sections = re.findall(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)
    assert next(name for name in sections if name != "Unreleased") == PYPROJECT["project"]["version"]


def test_the_deployments_name_this_versions_image():
    for name in "compose.yaml", "deploy/kubernetes.yaml":
        assert f"image: thinkproxy:{PYPROJECT['project']['version']}\n" in (ROOT / name).read_text()
