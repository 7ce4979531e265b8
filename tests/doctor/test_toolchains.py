import pytest

from gemba_tasks.doctor.toolchains import find_toolchains

PROJECT = '[project]\nname = "app"\n'
NPM_TEST = '{"scripts": {"test": "jest"}}'


@pytest.fixture
def found(tmp_path):
    def find(files, untracked=()):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return find_toolchains(tmp_path, set(files) - set(untracked))

    return find


@pytest.mark.parametrize(
    ("files", "name", "in_setup", "in_check"),
    [
        ({"uv.lock": "", "pyproject.toml": PROJECT}, "uv", "--frozen && uv pip install", "pytest"),
        (
            {"pyproject.toml": '[tool.poetry.group.test.dependencies]\npytest = "*"'},
            "Poetry",
            "IN_PROJECT=true poetry install --no-interaction --with test",
            ".venv/bin/python -m pytest",
        ),
        (
            {"pyproject.toml": f"{PROJECT}[project.optional-dependencies]\ndev = []\ntests = []"},
            "pip",
            "-e '.[tests]' pytest",
            "pytest",
        ),
        ({"pyproject.toml": "[dependency-groups]\ndev = []"}, "pip", "--group dev", "pytest"),
        ({"setup.py": "setup(extras_require={'test': []})"}, "pip", "-e '.[test]'", "pytest"),
        (
            {"requirements.txt": "", "requirements-dev.txt": ""},
            "pip",
            "-q -r requirements.txt -r requirements-dev.txt pytest",
            "pytest",
        ),
        ({"package.json": NPM_TEST, "package-lock.json": ""}, "npm", "npm ci", "npm test"),
        ({"package.json": NPM_TEST, "pnpm-lock.yaml": ""}, "pnpm", " --frozen-lock", "pnpm test"),
        ({"package.json": NPM_TEST, "yarn.lock": ""}, "yarn", "--frozen-lockfile", "yarn test"),
        ({"package.json": NPM_TEST, "yarn.lock": "__metadata:"}, "yarn", "--immutable", "yarn"),
        ({"Cargo.toml": "", "Makefile": "test:"}, "Cargo", "cargo fetch", "cargo test"),
        ({"go.mod": "", "pyproject.toml": "[tool.ruff]"}, "Go", "go mod download", "go test"),
        ({"Makefile": "X := 1\ninstall:\ndeps:\nlint check: deps"}, "Make", "deps", "make check"),
    ],
)
def test_each_toolchain_gets_its_own_commands(found, files, name, in_setup, in_check):
    (toolchain,) = found(files)

    assert toolchain.name == name
    assert in_setup in toolchain.setup and in_check in toolchain.check


def test_a_lock_file_that_no_worktree_will_have_is_not_required(found):
    (npm,) = found({"package.json": NPM_TEST, "package-lock.json": ""}, ["package-lock.json"])

    assert npm.setup.startswith("npm install --no-package-lock")


@pytest.mark.parametrize("manifest", ["{", "[]", '{"scripts": {"test": "echo no test specified"}}'])
def test_a_package_without_tests_leaves_the_check_to_make(found, manifest):
    npm, make = found({"package.json": manifest, "Makefile": "test:"})

    assert (npm.check, make.setup, make.check) == (None, None, "make test")
