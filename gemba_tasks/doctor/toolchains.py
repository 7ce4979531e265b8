"""The setup and the check that a project's files call for, one of each for every language."""

import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_PYTHON = ".venv/bin/python"
# Names of extras and groups that hold what the tests need. The first kind is enough.
_FOR_TESTS = (("test", "tests", "testing"), ("dev", "develop", "development"))
_NPM_HAS_NO_TEST = "no test specified"


@dataclass(frozen=True)
class Toolchain:
    name: str
    setup: str | None
    check: str | None


@dataclass(frozen=True)
class _Files:
    root: Path
    tracked: Collection[str]
    """Only a tracked lock file reaches a worktree."""

    def has(self, *names: str) -> bool:
        return any((self.root / name).is_file() for name in names)

    def text(self, name: str) -> str:
        return (self.root / name).read_text(errors="replace") if self.has(name) else ""

    def parsed(self, name: str, parse: Callable[[str], Any]) -> Any:
        """A broken manifest reads as empty. The trial then shows what its own tool says of it."""
        with suppress(ValueError):
            return parse(self.text(name))
        return {}


def find_toolchains(root: Path, tracked: Collection[str]) -> list[Toolchain]:
    """Recognise the toolchains at the top of a checkout. Make serves if no other has a check."""
    files = _Files(root, tracked)
    found = [each for find in (_python, _node, _cargo, _go) if (each := find(files))]
    if not any(each.check for each in found) and (make := _make(files)):
        found.append(make)
    return found


def _python(files: _Files) -> Toolchain | None:
    manifest = files.parsed("pyproject.toml", tomllib.loads)
    tools = _table(manifest, "tool")
    extras = _for_tests(_table(manifest, "project", "optional-dependencies"))
    groups = _for_tests(_table(manifest, "dependency-groups"))
    has_pytest = re.search(r"""(?m)(["']|^)pytest\s*["'<>=~\[-]""", files.text("pyproject.toml"))
    check = f"{_PYTHON} -m pytest -q"
    if files.has("uv.lock") or ("uv" in tools and "project" in manifest):
        frozen = ["--frozen"] if "uv.lock" in files.tracked else []
        chosen = [*_each("--extra", extras), *_each("--group", groups)]
        members = ["--all-packages"] if "workspace" in _table(tools, "uv") else []
        steps = [" ".join(["uv sync", *frozen, *members, *chosen])]
        more = [] if has_pytest else ["uv pip install -q pytest"]
        return Toolchain("uv", " && ".join([*steps, *more]), check)
    if files.has("poetry.lock") or "poetry" in tools:
        groups += _for_tests(_table(tools, "poetry", "group"))
        own = "POETRY_VIRTUALENVS_CREATE=true POETRY_VIRTUALENVS_IN_PROJECT=true"
        chosen = [*_each("--extras", extras), *_each("--with", groups)]
        steps = [" ".join([own, "poetry install --no-interaction", *chosen])]
        more = [] if has_pytest else [f"{_PYTHON} -m pip install -q pytest"]
        return Toolchain("Poetry", " && ".join([*steps, *more]), check)
    wanted = [*_each("-r", _requirements(files)), *_each("--group", groups)]
    if files.has("setup.py") or "project" in manifest or "build-system" in manifest:
        extras = extras or _for_tests(_old_style_extras(files))
        wanted.insert(0, f"-e '.[{','.join(extras)}]'" if extras else "-e .")
    if not wanted:
        return None
    pip = f"{_PYTHON} -m pip install -q"
    steps = ["python3 -m venv .venv", "echo '*' > .venv/.gitignore"]
    steps += [f"{pip} 'pip>=25.1'"] if groups else []  # The first that knows groups.
    return Toolchain("pip", " && ".join([*steps, " ".join([pip, *wanted, "pytest"])]), check)


def _requirements(files: _Files) -> list[str]:
    forms = ("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt")
    for_tests = (
        [
            path
            for name in names
            for form in (*forms, "requirements/{}.txt")
            if files.has(path := form.format(name))
        ]
        for names in _FOR_TESTS
    )
    return [*filter(files.has, ["requirements.txt"]), *next(filter(None, for_tests), [])]


def _old_style_extras(files: _Files) -> list[str]:
    """List the words that may name extras in setup.py or setup.cfg. Pip only warns of others."""
    after = (files.text("setup.py") + files.text("setup.cfg")).partition("extras_require")[2]
    return re.findall(r"""(?m)(?:^|["'])(\w+)(?:["']\s*:|\s*=)""", after)


def _node(files: _Files) -> Toolchain | None:
    if not files.has("package.json"):
        return None
    manifest = files.parsed("package.json", json.loads)
    declared = str(_table(manifest).get("packageManager", ""))
    if files.has("pnpm-lock.yaml") or declared.startswith("pnpm@"):
        name, locked = "pnpm", "pnpm-lock.yaml" in files.tracked
        # Without CI it asks before it replaces node_modules.
        setup = f"CI=true pnpm install --{'' if locked else 'no-'}frozen-lockfile"
    elif files.has("yarn.lock") or declared.startswith("yarn@"):
        modern = files.has(".yarnrc.yml") or "__metadata:" in files.text("yarn.lock")
        frozen = " --immutable" if modern else " --frozen-lockfile"
        name, setup = "yarn", f"yarn install{frozen if 'yarn.lock' in files.tracked else ''}"
    elif any(lock in files.tracked for lock in ("package-lock.json", "npm-shrinkwrap.json")):
        name, setup = "npm", "npm ci --no-audit --no-fund"
    else:
        name, setup = "npm", "npm install --no-package-lock --no-audit --no-fund"
    script = _table(manifest, "scripts").get("test", _NPM_HAS_NO_TEST)
    # CI keeps a test runner from watching for changes.
    return Toolchain(name, setup, None if _NPM_HAS_NO_TEST in script else f"CI=true {name} test")


def _cargo(files: _Files) -> Toolchain | None:
    found = Toolchain("Cargo", "cargo fetch", "cargo test --workspace")
    return found if files.has("Cargo.toml") else None


def _go(files: _Files) -> Toolchain | None:
    return Toolchain("Go", "go mod download", "go test ./...") if files.has("go.mod") else None


def _make(files: _Files) -> Toolchain | None:
    text = "\n".join(map(files.text, ("GNUmakefile", "makefile", "Makefile")))
    targets = " ".join(re.findall(r"(?m)^(\w[\w .-]*):(?!=)", text)).split()

    def first(*names: str) -> str | None:
        return next((f"make {name}" for name in names if name in targets), None)

    # Never `install`, which by custom writes outside the project.
    check = first("test", "tests", "check")
    return Toolchain("Make", first("setup", "deps", "bootstrap"), check) if check else None


def _for_tests(names: Collection[str]) -> list[str]:
    matches = ([name for name in kind if name in names] for kind in _FOR_TESTS)
    return next(filter(None, matches), [])


def _each(option: str, values: Iterable[str]) -> list[str]:
    return [f"{option} {value}" for value in values]


def _table(value: Any, *keys: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {}
    return _table(value.get(keys[0]), *keys[1:]) if keys else value
