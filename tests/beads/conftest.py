import os

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import caller
from tests.support.bd import bd_repo, bd_server  # noqa: F401


@pytest.fixture(params=["jsonl", pytest.param("bd", marks=pytest.mark.slow)])
def any_repo(request):
    """A repository with each kind of store."""
    repo = request.getfixturevalue("bd_repo" if request.param == "bd" else "repo")
    with caller.acting_for(os.environ | repo.env):
        yield repo


@pytest.fixture
def store(any_repo):
    return open_store(any_repo.project)
