import os
import shlex
import subprocess
import sys

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import caller
from tests.agents.conftest import claude, model  # noqa: F401
from tests.support import bd_stand_in
from tests.support.bd import bd_repo, bd_server  # noqa: F401


@pytest.fixture
def new_bd_repo(repo, tmp_path):
    """A repository whose beads the stand-in for bd 1.3 owns."""
    program = tmp_path / "new-bd/bd"
    program.parent.mkdir()
    command = shlex.join([sys.executable, "-IS", bd_stand_in.__file__])
    program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)
    repo.write({".beads/metadata.json": '{"backend": "dolt"}'})
    subprocess.run([program, "init"], cwd=repo.path, check=True)
    repo.env["PATH"] = f"{program.parent}{os.pathsep}{os.environ['PATH']}"
    with caller.acting_for(os.environ | repo.env):
        yield repo


@pytest.fixture(params=["repo", "new_bd_repo", pytest.param("bd_repo", marks=pytest.mark.slow)])
def any_repo(request):
    """A repository with each kind of store."""
    repo = request.getfixturevalue(request.param)
    with caller.acting_for(os.environ | repo.env):
        yield repo


@pytest.fixture
def store(any_repo):
    return open_store(any_repo.project)
