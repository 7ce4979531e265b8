import json
import time

import pytest

from gemba_tasks.core.clock import iso


@pytest.fixture
def ago():
    return lambda hours: iso(time.time() - hours * 3600)


@pytest.fixture
def bead(repo):
    """The bead's record as it is in the file now."""

    def read(bead_id):
        lines = (repo.path / ".beads/issues.jsonl").read_text().splitlines()
        return [each for each in map(json.loads, lines) if each["id"] == bead_id][-1]

    return read
