"""Finding outside programs. `make test` installs those it can under `.tools`."""

import os
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
TOOLS = CHECKOUT / ".tools"
IN_CI = bool(os.environ.get("CI"))
# Read before the tests clear it. Only installers and the user's Docker engine may see it.
USER_ENVIRONMENT = dict(os.environ)

_FOLDERS = [TOOLS / "npm/node_modules/.bin", TOOLS / "hooks/node_modules/.bin", TOOLS / "conda/bin"]
_SEARCHED = os.pathsep.join([*map(str, _FOLDERS), os.environ["PATH"], "/usr/sbin", "/sbin"])


def missing(name):
    """Skip on a user's machine; fail in CI, where everything must run."""
    (pytest.fail if IN_CI else pytest.skip)(f"{name} is not installed; `make test` installs it")


def new_git():
    """A git with features that Debian's lacks, such as reftable."""
    return shutil.which("git", path=TOOLS / "git/bin") or missing("git 2.56")


def require(program):
    """The full path of a program that the test needs."""
    return shutil.which(program, path=_SEARCHED) or missing(program)
