"""A bead that passes from one agent to the next."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from gemba_tasks.agents import controls
from gemba_tasks.agents.providers import provider_of
from gemba_tasks.backends.tmux_server import tmux
from gemba_tasks.checkpoints.compare import changed_files
from gemba_tasks.cli.dispatch import needs_trust
from gemba_tasks.core import progress
from gemba_tasks.core.errors import Refused
from gemba_tasks.ledger import budgets, evidence
from gemba_tasks.ledger.session_settings import session_settings
from gemba_tasks.ledger.sessions import Stage, find_session, new_id, reload
from gemba_tasks.ledger.shares import shares_of
from gemba_tasks.ledger.turns import list_turns
from gemba_tasks.rollback.planning import plan_restore
from gemba_tasks.rollback.request import RestoreRequest
from gemba_tasks.rollback.restore import confirm_restore
from gemba_tasks.sessions import agent_files, events, lifecycle
from gemba_tasks.sessions.agent_process import start_agent
from gemba_tasks.sessions.checkpoints import checkpoint_start, checkpoint_turn
from gemba_tasks.sessions.lifecycle import Action
from gemba_tasks.sessions.reducer import record
from gemba_tasks.work import ending, fallback, hand_over
from gemba_tasks.work.claim import Order, claim
from gemba_tasks.work.supervision import next_step
from tests.support.agent_homes import claude_env, codex_env
from tests.support.model_script import Fail, Shell
from tests.support.model_server import ModelServer
from tests.support.repo import Repo
from tests.support.sessions import force
from tests.support.waiting import wait_for

HOUR = 3600
KEY = "only-for-the-first"
# It holds a lock in the worktree for as long as it lives, as a second agent there would notice.
IDLE = """
exec python3 -ISc '
import fcntl, os, time
fcntl.flock(lock := open("lock", "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)
print("alone with", os.environ.get("MODEL_KEY"), flush=True)
time.sleep(600)'
"""


@pytest.fixture
def team(shop):
    """Write the agents: `hands`, on which the shop starts beads, and those that may follow."""

    def hire(first=(), **others):
        shop.repo.write({".gemba/agents.toml": ""})
        keys = {"fallback": list(others), **dict(first)}
        shop.repo.add_agent("hands", IDLE, f'env.MODEL_KEY = "{KEY}"', **keys)
        for name, keys in others.items():
            shop.repo.add_agent(name, **({} if "binary" in keys else {"script": IDLE}) | keys)

    yield hire
    tmux("kill-server", check=False)


def turn(session, reply="", told="Go on.", **ending):
    ended = events.TurnEnded("driver", reply, **ending)
    checkpoint_turn(record(session, events.TurnStarted("driver", told), ended))
    return reload(session)


def limited(session, seconds=HOUR):
    session = force(session, process="none") if session.process == "exited" else session
    return turn(session, ending="limited", error="No more.", retry_at=time.time() + seconds)


def carry_on(session):
    """Do what the session's run would for as long as that is to pass it on."""
    settings = session_settings(session)
    while (step := next_step(reload(session), settings))[1] in (Action.PASS_ON, Action.CHECKPOINT):
        checkpoint_turn(session)
        fallback.make_ready(fallback.pass_on(step[0], settings), settings)
    return step[0]


def items(session):
    return {each["ref"]: each for each in evidence.evidence_of(reload(session))}


def await_words(repo, words):
    wait_for(lambda: words in find_session(repo.project, "a").transcript.read_text(), words)


def test_killed_at_every_point_it_still_passes_once_with_all_the_work(shop, team, monkeypatch):
    class Killed(BaseException):
        pass

    def die(*_, **__):
        raise Killed

    team(second={"interaction_mode": "dangerous"})
    session = shop.start("a", {"first.txt": "1"})
    checkpoint_start(session)
    session = start_agent(force(session, process="none"), provider_of(session))
    wait_for(session.transcript.exists)
    await_words(shop.repo, f"alone with {KEY}")
    (session.worktree / "half.txt").write_text("half")
    (session.kit / "settings-of-the-first").write_text(KEY)
    turn(session, f"The key is {KEY}.\n```\nDone.", told="Use tabs.")
    lifecycle.leave_follow_up(limited(session), f"The check printed {KEY}.")

    for module, name in (
        (lifecycle, "finish_stop"),
        (hand_over, "checkpoint_session"),
        (hand_over, "record_share"),
        (agent_files, "lay_out"),
        (fallback, "fill_checkout"),
        (lifecycle, "finish_passing"),
    ):
        with monkeypatch.context() as patched, pytest.raises(Killed):
            patched.setattr(module, name, die)
            carry_on(session)
        if reload(session).stage is Stage.PASSING:
            assert controls.recycle(session).process == "none"
    controls.deliver_follow_up(carry_on(session))
    await_words(shop.repo, "alone with None")

    session = reload(session)
    [first] = session.earlier
    assert (first.agent, first.turns, session.agent) == ("hands", 3, "second")
    saved = changed_files(session.project, session.start_checkpoint, first.checkpoint)
    assert "half.txt" in [each["path"] for each in saved]
    assert (session.worktree / "half.txt").read_text() == "half"
    prompt = session.prompt_file.read_text()
    for words in ("Your task is bead a", "Do a\n", "- half.txt", "It was told: Use tabs."):
        assert words in prompt
    assert prompt.count("What hands did") == 1 and "The check printed ***." in prompt
    assert "Nobody will answer" in prompt and "gemba-ask" not in prompt
    given = [each.read_text() for each in session.kit.glob("*") if each.is_file()]
    assert KEY not in "".join(given)
    assert shop.questions() == []
    ending.end_session(session, "enough")


def test_only_a_long_limit_or_no_credit_passes_it_on(shop, team):
    team(second={})
    short, broken, poor = (force(shop.start(bead, epic=None), process="none") for bead in "abc")

    assert carry_on(limited(short, 200)).agent == "hands"
    assert carry_on(turn(broken, ending="error", error="Bad request")).agent == "hands"
    assert carry_on(turn(poor, ending="error", no_credit=True)).agent == "second"
    assert sorted(shop.questions()) == ["provider_error", "usage_limit"]
    assert "It has no credit" in items(poor)["agent-1"]["summary"]


def test_agents_that_cannot_run_are_named_early_and_skipped(shop, team, monkeypatch):
    def no_sandbox():
        raise Refused("no_sandbox", "bubblewrap is missing.", "Install it.")

    asks = {"sandbox": False, "interaction_profile": "no.md"}
    team({"sandbox": False}, gone={"binary": "no-such-agent"}, unfenced={}, asks=asks)
    monkeypatch.setattr("gemba_tasks.sandbox.machine.sandbox_program", no_sandbox)
    shop.repo.add_bead("a")
    with progress.reporting_to((told := []).append):
        fallback.look_ahead(claim(shop.repo.project, Order("a", "hands"), new_id(), "", time.time))
    for words in ("not on PATH", "has no sandbox here", "no.md"):
        assert words in "\n".join(told)

    session = carry_on(limited(shop.start("b")))
    assert session.agent == "hands" and session.wake_at and not session.leaving
    assert "no other agent can take over" in session.detail
    assert "no-such-agent" in items(session)["no-fallback"]["summary"]
    assert shop.questions() == ["usage_limit"]


def test_trust_is_asked_for_a_claude_code_that_is_only_a_fallback(shop, team):
    team(second={})
    assert not needs_trust(shop.repo.project, "hands")
    team({"fallback": ["second"]}, second={"fallback": ["claude"]}, claude={"binary": "claude"})
    assert needs_trust(shop.repo.project, "hands")


def test_an_agent_that_counts_no_tokens_does_not_escape_a_token_cap(shop, team):
    team(second={})
    session = limited(shop.start("a"))
    shop.repo.configure("[budget.bead]\ntokens = 1000")
    session = carry_on(session)
    assert session.agent == "hands" and "reports no tokens" in session.detail


def test_each_agent_has_its_attempts_in_the_merge_queue_and_then_the_bead_fails(shop, team):
    team({"fallback": ["second"]}, second={"fallback": ["third"]}, third={})
    shop.check("echo it is broken; false")
    shop.repo.configure("\nattempts = 2\n[budget.bead]\nturns = 50")
    session, tried = shop.start("a"), []
    while not session.outcome:
        tried.append(session.agent)
        Repo(session.worktree).commit({f"try-{len(tried)}": ""}, "Try")
        session = carry_on(*shop.land(force(turn(session), process="exited")))
        assert "it is broken" in session.follow_up

    assert tried == ["hands", "hands", "second", "second", "third", "third"]
    assert session.detail.startswith("gave up after 6 attempts")
    assert shop.questions() == ["check_failed"] and not shop.files()
    meters = budgets.meters(session.project, "a", "e", session_settings(session))
    assert [(it.used, it.cap) for it in meters if it.setting == "budget.bead.turns"] == [(6, 50)]
    assert [(each.turns, each.attempts) for each in shares_of(session)] == [(2, 2)] * 3
    told = items(ending.finalize(session))
    assert all("made 2 commits in 2 turns" in told[f"agent-{n}"]["summary"] for n in (1, 2, 3))


def test_an_epics_other_beads_pass_over_an_agent_at_its_limit(shop, team):
    def claimed(bead, epic):
        shop.repo.add_bead(bead, parent=epic)
        order = Order(bead, "hands", epic=epic)
        return carry_on(fallback.look_ahead(claim(shop.repo.project, order, bead, "", time.time)))

    team(second={})
    early, first = shop.start("early"), carry_on(limited(shop.start("a")))
    later = claimed("b", "e")
    assert (later.agent, later.stage, later.follow_up) == ("second", Stage.CLAIMED, "")
    assert claimed("alone", None).agent == "hands"

    # With both at a limit, a bead waits for the one that lifts first.
    assert carry_on(limited(first, 5 * HOUR)).agent == "second"
    assert '"second" is at a limit too' in carry_on(limited(early)).detail
    assert claimed("c", "e").agent == "hands"


def test_no_rollback_of_turns_crosses_the_hand_over(shop, team):
    def roll_back(target=None, turns=None):
        plan = plan_restore(shop.repo.project, RestoreRequest(target, session="a", turns=turns))
        return confirm_restore(shop.repo.project, plan["nonce"])

    team(second={})
    checkpoint_start(session := force(shop.start("a"), process="none"))
    (session.worktree / "early").touch()
    turn(session, "Taken back.")
    way_back = roll_back(turns=1)["undo_checkpoint"]
    session = turn(turn(carry_on(limited(reload(session))), "First."), "Second.")

    with pytest.raises(Refused, match="second took a over from hands at turn 2"):
        roll_back(turns=2)
    roll_back(turns=1)
    roll_back(way_back)
    assert (session.worktree / "early").exists()
    assert [each.reply for each in list_turns(session)] == ["", "First."]


@pytest.mark.slow
def test_a_bead_moves_from_claude_code_at_its_limit_to_codex_and_lands(service, repo, tmp_path):
    reset = (datetime.now(UTC) + timedelta(hours=3)).replace(minute=0, second=0, microsecond=0)
    limit = Fail(429, f"You've hit your limit · resets {reset:%-I%p} (UTC)", "rate_limit_error")
    done = Shell("git add -A && git commit -qm 'Finish it' && gemba-state bead-done")
    news = tmp_path / "news"
    with ModelServer() as anthropic, ModelServer() as openai:
        claude = claude_env(tmp_path / "claude", anthropic) | {"CLAUDE_CODE_MAX_RETRIES": "0"}
        repo.env |= {"GEMBA_NOTIFY__COMMAND": f"cat >> {news}"}
        for name, binary, env, keys in (
            ("claude", "claude", claude, {"fallback": ["gone", "codex"], "max_parallel": 1}),
            ("codex", "gemba-codex-driver", codex_env(tmp_path / "codex", openai), {}),
        ):
            own = "\n".join(f"env.{key} = {json.dumps(value)}" for key, value in env.items())
            repo.add_agent(name, toml=own, binary=binary, **keys)
        repo.add_agent("gone", binary="no-such-agent")
        repo.configure("[verify]\ncommand = 'test -e one && test -e two && test -e three'")
        repo.add_bead("e", issue_type="epic")
        repo.add_bead("a", parent="e")
        repo.add_bead("b", parent="e", after=["a"])
        begin = Shell("touch one && git add one && git commit -qm 'Begin it' && touch two")
        anthropic.when("Your task is bead a", begin, limit)
        openai.when("Your task is bead a", Shell("env > three"), done)
        openai.when("Your task is bead b", Shell("touch four"), done)

        result = repo.run("--json", "dispatch", "e", "--agent", "claude", "--trust", "--wait")

    assert json.loads(result.stdout)["done"] == ["a", "b"]
    assert '"gone" could not take over from "claude"' in result.stderr
    assert set(repo.git("ls-tree", "--name-only", "epic/e").split()) > {"one", "two", "four"}
    assert "ANTHROPIC_BASE_URL" not in repo.git("show", "epic/e:three")
    assert not anthropic.asked("Your task is bead b")
    told = openai.requests[0].prompt
    assert "claude, which is at a usage limit" in told and "Begin it" in told and "- two" in told

    found = {each["ref"]: each for each in repo.gemba("evidence", "a")}
    first, second = found["agent-1"], found["agent-2"]
    assert "claude, made 1 commit" in first["summary"] and "Begin it" in first["detail"]
    assert "codex, made 1 commit" in second["summary"] and "Finish it" in second["detail"]
    assert "100 tokens in" in first["summary"] and "300 tokens in" in second["summary"]
    assert found["tokens"]["summary"] == "400 tokens in, 40 out"
    assert repo.gemba("escalations") == []
    wait_for(lambda: news.exists() and "a: codex takes over from claude" in news.read_text())


def test_two_agents_may_name_each_other(repo):
    repo.add_agent("a", "true", fallback=["b"])
    repo.add_agent("b", "true", fallback=["a"])

    assert [each.name for each in fallback.successors(repo.project, "b")] == ["a"]
