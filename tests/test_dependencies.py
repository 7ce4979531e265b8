import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.support.tools import CHECKOUT


def name_in(requirement):
    return re.match(r"[\w.-]*", requirement)[0].lower().replace("_", "-")


def imported_libraries():
    for folder in ("gemba_tasks", "flows", "deployments"):
        for source in (CHECKOUT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(source.read_text())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module.partition(".")[0]


def test_every_imported_library_is_declared_and_pinned():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    declared = set(map(name_in, project["dependencies"]))
    pinned = set(map(name_in, (CHECKOUT / "constraints.txt").read_text().splitlines()))
    providers = packages_distributions()
    imported = set(imported_libraries()) - sys.stdlib_module_names
    assert "prefect" in imported
    missing = [
        module
        for module in imported
        if not module.startswith("gemba_") and declared.isdisjoint(map(name_in, providers[module]))
    ]
    assert missing == []
    assert declared - pinned == set()


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {source.parent for source in (CHECKOUT / "gemba_tasks").rglob("*.py")}
    packages = {".".join(folder.relative_to(CHECKOUT).parts) for folder in folders}
    assert packages - set(listed["packages"]) == set()
