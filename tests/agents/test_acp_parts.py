"""The parts of the ACP provider that need no driver."""

import json
import sys
import time
from dataclasses import replace

import pytest

from gemba_tasks.agents.acp import failures, permissions
from gemba_tasks.agents.acp.options import Habits
from gemba_tasks.agents.acp.progress import Progress, ToolCall
from gemba_tasks.agents.acp.provider import agent_launch
from gemba_tasks.agents.acp.shipped import SHIPPED
from gemba_tasks.agents.driver.reporter import Reporter
from gemba_tasks.agents.providers import provider_named
from gemba_tasks.core.errors import Refused
from gemba_tasks.doctor.handshake import check_handshake
from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.ledger.profile import Container, Profile
from gemba_tasks.sandbox.enforcement import Enforcement
from gemba_tasks.sessions.spool import pending_reports
from gemba_tasks.sessions.sync import sync
from tests.support import acp_agent
from tests.support.sessions import stage_session

ACP = provider_named("acp")
QUOTA = "You exceeded your current quota, please check your plan and billing details."


@pytest.mark.parametrize(
    ("message", "code", "meaning", "wait"),
    [
        ("Rate limit exceeded. Try again later.", 429, "limited", None),
        ("Your quota will reset after 1h2m3.5s.", 500, "limited", 3723.5),
        ("5-hour usage limit reached. Resets in 4hr 10min.", None, "limited", 15_000),
        (f"{QUOTA}\nPlease retry in 1500ms.", 429, "limited", 1.5),
        ("You have exhausted your daily quota on this model.", 429, "limited", None),
        ("Not now", -32004, "limited", None),
        (QUOTA, None, "no credit", None),
        ("You have exceeded your monthly quota", None, "no credit", None),
        ("Internal error: 402 Insufficient credits", -32603, "no credit", None),
        ("Internal error: 401 the key was revoked", -32603, "login", None),
        ("ENOSPC: Disk quota exceeded", -32603, "error", None),
        ("400 the request is malformed", None, "error", None),
    ],
)
def test_a_failed_turn_is_told_by_its_code_or_its_words(message, code, meaning, wait):
    data = failures.ending_for(message, code, "Log in.")

    assert (data["ending"] == "limited") == (meaning == "limited")
    assert data.get("no_credit", False) == (meaning == "no credit")
    assert data["error"] == (f"{message}\nLog in." if meaning == "login" else message)
    assert data.get("retry_at") == (wait and pytest.approx(time.time() + wait, abs=1))


def test_a_request_shows_all_that_bears_on_it():
    def asked(**fields):
        return permissions.ask("odd", ToolCall(fields), [{"kind": "allow_once", "optionId": "1"}])

    elsewhere = asked(kind="execute", rawInput={"command": "rm \x1b[2Jx", "workdir": "/etc"})
    assert elsewhere.prompt == 'odd wants to run: rm \\x1b[2Jx\n{"workdir": "/etc"}'
    assert elsewhere.command is None  # Or `always` would allow it in any folder.
    diff = {"type": "diff", "path": "/etc/hosts", "oldText": "a\nb\n", "newText": "a\nc\n"}
    edit = asked(kind="edit", title="Tidy", content=[diff])
    assert edit.prompt == "odd wants to edit: Tidy\n/etc/hosts\n@@ -1,2 +1,2 @@\n a\n-b\n+c"


def test_a_running_total_of_tokens_is_counted_once(tmp_path):
    reporter = Reporter(tmp_path, "acp")
    progress = Progress("odd", reporter, Habits())
    for total in (100, 100, 250):
        usage = {"totalTokens": total, "outputTokens": total // 10}
        progress.hear({"sessionUpdate": "usage_update", "cumulativeUsage": usage})
    progress.end_turn({"usage": {"inputTokens": 999}}, whole=True)
    reporter.flush()

    assert [data for _, data in pending_reports(tmp_path)[0].json()["events"]] == [
        {"counts_tokens": True},
        {"input": 90, "output": 10},
        {"input": 135, "output": 15},
    ]


def test_an_unknown_agent_promises_nothing_until_its_handshake(repo, tmp_path):
    def findings():
        return [(each.check, each.state) for each in check_handshake(profile, repo.project)]

    profile = Profile("odd", sys.executable, "acp", ["-S", acp_agent.__file__, str(tmp_path)])
    assert "not yet said" in ACP.traits(profile).lacks["rollback_conversation"]

    (tmp_path / "logged-out").touch()
    assert findings() == [("login", "problem")]
    assert "cannot fork" in ACP.traits(profile).lacks["rollback_conversation"]
    (tmp_path / "logged-out").rename(tmp_path / "forks")
    assert findings() == [("acp", "ok")]
    assert not ACP.traits(profile).lacks and not ACP.traits(profile).reports_tokens


def test_an_agent_that_turns_out_to_count_no_tokens_does_not_slip_its_budget(repo):
    repo.configure("[budget.bead]\ntokens = 1000")
    profile = Profile("gemini", "gemini", "acp")
    session = stage_session(repo, "app-1", profile=profile, traits=ACP.traits(profile))
    session.spool.mkdir(parents=True, exist_ok=True)
    report = {"version": 1, "events": [["abilities", {"counts_tokens": False}]]}
    (session.spool / "acp.1").write_text(json.dumps(report))

    assert session.traits.reports_tokens and not sync(session, ACP).traits.reports_tokens
    assert "could not be kept" in open_escalations(repo.project)[0].prompt


def test_a_shipped_profile_needs_no_args_and_keeps_its_settings_read_only(tmp_path):
    profile = Profile("mine", "/opt/gemini", "acp", ["--debug"], model="large")
    launch = agent_launch(profile, {"HOME": str(tmp_path)}, confined=True)

    assert launch.argv == ["/opt/gemini", "--acp", "--model=large", "--debug"]
    assert launch.writes == (tmp_path / ".gemini",) and launch.writes[0].is_dir()
    assert tmp_path / ".gemini/settings.json" in launch.reads


def test_what_cannot_work_or_might_act_unasked_is_refused():
    odd, no_sandbox = Profile("odd", "odd", "acp"), Enforcement(cause="none here", fix="Install it")
    for binary in SHIPPED:
        no_sandbox.require_for(replace(odd, binary=binary))
    with pytest.raises(Refused, match="has no sandbox"):
        no_sandbox.require_for(odd)
    with pytest.raises(Refused, match="needs Python"):
        ACP.program(replace(odd, container=Container("image")))
    with pytest.raises(Refused, match="over ACP"):
        ACP.program(replace(odd, args=["{{prompt}}"]))
