"""What counts against a budget, and what happens at an epic's cap."""

import time

import pytest

from gemba_tasks.core.settings import load_settings
from gemba_tasks.ledger import budgets, escalations
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import create
from gemba_tasks.sessions.events import event_from
from gemba_tasks.sessions.reducer import record
from tests.support.agent_homes import codex_env
from tests.support.model_script import Hang, Shell
from tests.support.model_server import ModelServer
from tests.support.sessions import force
from tests.support.waiting import wait_for

HOUR = 3600


def running_session(repo, bead, epic="e"):
    placed = {"worktree": repo.path, "branch": "main", "base": "main", "base_commit": "HEAD"}
    agent = {"profile": Profile("a", "a", "generic"), "traits": Traits("Managed", "none", False)}
    about = {"bead": bead, "title": "", "epic": epic, "keep": False, "process": "running"}
    return create(repo.project, **placed, **agent, **about)


def used(repo, bead, level="bead"):
    meters = budgets.meters(repo.project, bead, "e", load_settings(repo.project))
    return {meter.measure: round(meter.used) for meter in meters if meter.level == level}


@pytest.fixture
def pass_time(monkeypatch):
    def skip(seconds):
        for name in ("time", "monotonic"):
            clock = getattr(time, name)
            monkeypatch.setattr(time, name, lambda clock=clock: clock() + seconds)

    return skip


def tell(session, kind, /, source="driver", **data):
    return record(session, event_from(kind, source, data))


def test_time_and_attempts_are_capped_by_default(repo):
    meters = budgets.meters(repo.project, "a", "e", load_settings(repo.project))
    assert {meter.setting for meter in meters} == {
        *("budget.bead.minutes", "verify.attempts"),
        *("budget.epic.minutes", "budget.epic.attempts"),
    }


def test_waiting_for_the_operator_costs_no_time(repo, pass_time):
    session = tell(running_session(repo, "a"), "turn_started")
    pass_time(60)
    tell(session, "asked", kind="permission_prompt", prompt="May I?", request="1")
    pass_time(8 * HOUR)
    tell(session, "settled", request="1")
    pass_time(120)
    assert used(repo, "a")["minutes"] == 3


def test_an_agent_cannot_stop_the_clock_by_saying_that_it_is_idle(repo, pass_time):
    session = tell(running_session(repo, "a"), "turn_started")
    tell(session, "state", source="reported", state="ready")
    pass_time(HOUR)
    assert used(repo, "a")["minutes"] == 60


def test_a_usage_limit_is_waited_out_at_no_cost(repo, pass_time):
    repo.configure("[budget.bead]\nturns = 1")
    session, waits = running_session(repo, "a"), []
    for _ in range(8):
        tell(session, "turn_started")
        session = tell(session, "turn_ended", ending="limited", error="Slow down")
        waits.append(round(session.wake_at - time.time(), -1))
        pass_time(waits[-1])
    assert waits == [30, 60, 120, 240, 480, 960, 1800, 1800]
    assert used(repo, "a") == {"minutes": 0, "turns": 0, "attempts": 0}
    assert not escalations.blocking_escalation(session)


def test_an_epic_pays_for_every_session_of_every_bead(repo):
    repo.configure("[budget.bead]\ntokens = 100\n[budget.epic]\ntokens = 100")
    for bead, epic in (("a", "e"), ("a", "e"), ("b", "e"), ("c", "other")):
        session = tell(running_session(repo, bead, epic), "usage", input=30, output=10)
        force(session, outcome="failed", ended_at=time.time())

    def spent():
        return budgets.spent(repo.project, "b", "e", load_settings(repo.project), starting=True)

    assert used(repo, "a")["tokens"] == 80
    assert str(spent()) == "epic e has used 120 of its 100 tokens"
    budgets.grant(repo.project, "b", "e", load_settings(repo.project))
    assert spent() is None


@pytest.mark.slow
def test_an_epic_stops_at_its_cap_and_goes_on_with_a_new_allowance(repo, crew, service):
    repo.configure("[budget.epic]\nturns = 2")
    crew.hire("chosen")
    repo.add_bead("e", issue_type="epic")
    for bead in "abc":
        repo.add_bead(bead, parent="e")

    result = repo.gemba("dispatch", "e", "--agent", "chosen", "--wait", status=1)
    assert (result["done"], result["failed"], result["blocked"]) == (["a", "b"], [], ["c"])
    assert repo.refused("dispatch", "e")["code"] == "budget_spent"
    [asked] = repo.gemba("escalations")
    assert "2 of its 2 turns" in asked["prompt"]

    repo.gemba("respond", asked["id"], "approve")
    wait_for(lambda: repo.bead("e")["status"] == "closed")
    assert crew.log()[-1] == ["end", "c", "chosen"]
    assert repo.gemba("escalations") == []


@pytest.mark.slow
def test_an_epics_token_cap_stops_a_working_agent(repo, crew, service, tmp_path):
    repo.configure("[budget.epic]\ntokens = 200")
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("a", parent="e")
    repo.add_agent("codex", binary="gemba-codex-driver", args=["-a", "never"])
    assert repo.refused("dispatch", "e", "--agent", "worker")["code"] == "tokens_not_reported"

    with ModelServer() as model:
        repo.env |= codex_env(tmp_path / "codex", model)
        forever = Hang()
        model.when("Your task is bead a", Shell("echo half > half"), Shell("true"), forever)
        result = repo.gemba("dispatch", "e", "--agent", "codex", "--wait", status=1)
        forever.release()

    assert "epic e has used 220 of its 200 tokens" in result["reasons"]["a"]
    assert [each["kind"] for each in repo.gemba("escalations")] == ["budget_exceeded"]
    taken = repo.gemba("checkpoint", "list", "--session", "a")
    last = next(each for each in taken if each["trigger"] != "after-epic")
    repo.gemba("checkpoint", "export", last["id"], tmp_path / "saved")
    assert (tmp_path / "saved/half").read_text() == "half\n"
    measured = {item["ref"]: item["summary"] for item in repo.gemba("evidence", "a")}
    assert measured["tokens"] == "200 tokens in, 20 out"
