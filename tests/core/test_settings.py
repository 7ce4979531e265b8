import os
from datetime import time

import pytest

from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.settings import load_settings


@pytest.fixture
def load(repo, tmp_path):
    def load(project="", user="", **variables):
        repo.write({".gemba/config.toml": project, "../config/gemba/config.toml": user})
        with caller.acting_for(
            os.environ | {"XDG_CONFIG_HOME": str(tmp_path / "config")} | variables
        ):
            return load_settings(repo.project)

    return load


def test_variables_beat_the_project_which_beats_the_user(load):
    verify = load(
        project='\ufeff[Verify]\r\nCommand = "project"\r\nattempts = 4\r\n',
        user='[verify]\ncommand = "user"\nattempts = 5\nminutes = 6\n',
        GEMBA_VERIFY__ATTEMPTS="2",
    ).verify

    assert (verify.attempts, verify.command, verify.minutes) == (2, "project", 6)


@pytest.mark.parametrize("table", ['[Prefect]\napi_url = "http://x"', 'github.hosts = { a = "b" }'])
def test_a_project_cannot_say_where_tokens_or_runs_go(load, table):
    with pytest.raises(Refused, match="only the user's own settings"):
        load(project=table)


def test_every_wrong_key_is_named(load):
    with pytest.raises(Refused) as refusal:
        load(project='[verfy]\ncommand = "x"\n[budget.bead]\nminute = 5\nturns = 0\n')

    for expected in ("did you mean verify?", "did you mean minutes?", "budget.bead.turns"):
        assert expected in refusal.value.message


@pytest.mark.parametrize("spelling", ['"21:30"', '"9:30 PM"', "21:30:00"])
def test_the_nightly_time_may_be_spelled_in_several_ways(load, spelling):
    assert load(user=f"[checkpoints]\nnightly = {spelling}").checkpoints.nightly == time(21, 30)
