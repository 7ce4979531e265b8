"""Faults that must cost a session nothing: a reboot, a bad report, a claim that breaks off."""

import json
import time

import pytest

from gemba_tasks.agents.providers import provider_named, refresh
from gemba_tasks.beads.jsonl import JsonlStore
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.settings import load_settings
from gemba_tasks.ledger import budgets, escalations, turns
from gemba_tasks.ledger.events import events_of
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.sessions import all_sessions, reload, seconds_spent
from gemba_tasks.sessions import events, lifecycle, spool
from gemba_tasks.sessions.lifecycle import Action
from gemba_tasks.sessions.reducer import BACKGROUND_SECONDS, record
from gemba_tasks.work import supervision
from gemba_tasks.work.answers import respond
from gemba_tasks.work.claim import Order, claim
from tests.support.sessions import stage_session


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMBA_HOME", str(tmp_path / "state"))


def codex_session(repo, **fields):
    profile = Profile("codex", "gemba-codex-driver", "codex")
    traits = provider_named("codex").traits(profile)
    return stage_session(repo, "app-1", profile=profile, traits=traits, **fields)


def test_the_hours_after_a_reboot_are_not_charged(repo):
    before = {"active_seconds": 600, "active_since": time.monotonic() - 8 * 3600}
    session = codex_session(repo, process="running", active_boot="an earlier boot", **before)
    assert budgets.spent(repo.project, "app-1", None, load_settings(), starting=True) is None
    assert seconds_spent(
        record(session, events.Exited("backend", None, "was lost"))
    ) == pytest.approx(600, abs=1)


@pytest.mark.parametrize(
    "event",
    [
        ["state", {"state": None}],
        ["usage", {"input": "many"}],
        ["asked", {"kind": "question", "prompt": "?", "choices": [1]}],
        ["turn_ended", {"ending": "limited", "retry_at": 1e300}],
        ["tool", {"name": "shell", "colour": "red"}],
    ],
)
def test_a_report_that_cannot_be_applied_is_set_aside_whole(repo, event):
    session = codex_session(repo)
    bad = json.dumps({"version": 1, "events": [["turn_started", {}], event]}).encode()
    spool.write_report(session.spool, "codex", bad)
    spool.write_report(session.spool, "state", b"state\0bead-done\0")

    assert refresh(session).reported_done
    assert [each.kind for each in events_of(session)] == ["rejected", "done"]
    assert turns.count_turns(session) == 0 and not any(session.spool.iterdir())
    assert (session.folder / "rejected-report").read_bytes() == bad


def test_a_claim_that_breaks_off_leaves_no_session_and_an_open_bead(repo, monkeypatch):
    repo.add_bead("app-1")
    repo.add_agent("script", "true")
    real = JsonlStore.claim

    def claim_and_fail(*args):
        real(*args)
        raise GembaError("bd_failed", "it gave no answer.")

    monkeypatch.setattr(JsonlStore, "claim", claim_and_fail)
    with pytest.raises(GembaError, match="no answer"):
        claim(repo.project, Order("app-1"), "run", "url", time.time)
    assert all_sessions(repo.project) == [] and repo.bead("app-1")["status"] == "open"


def test_an_unexpected_error_holds_the_run_until_the_operator_says_to_try_again(repo):
    session, settings = codex_session(repo), load_settings()
    for _ in range(supervision.MAX_FAULTS - 1):
        supervision.note_fault(session, OSError("disk full"), transient=True)
    assert supervision.action_for(reload(session), settings) is Action.START

    supervision.note_fault(session, KeyError("colour"), transient=False)
    [asked] = escalations.open_escalations(repo.project)
    assert "KeyError" in asked.prompt and reload(session).state == "prompting"
    assert supervision.action_for(reload(session), settings) is Action.WAIT
    respond(repo.project, asked.id, "approve")
    assert supervision.action_for(reload(session), settings) is Action.START


def test_a_turn_that_waits_for_its_background_command_is_left_alone_for_a_while(repo):
    session = codex_session(repo, process="running")

    def action_after(seconds):
        ended = events.TurnEnded("driver", background=True, at=time.time() - seconds)
        record(session, events.TurnStarted("driver"), ended)
        turns.set_checkpoint(session, turns.awaiting_checkpoint(session), None)
        return supervision.action_for(lifecycle.describe(session, ""), load_settings())

    assert action_after(5) is Action.WAIT
    assert action_after(BACKGROUND_SECONDS + 5) is Action.NUDGE
