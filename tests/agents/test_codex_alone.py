"""The real Codex with no service at all, and with sandboxes other than the usual one."""

import os
import time
from pathlib import Path

import pytest

from gemba_tasks.agents import controls
from gemba_tasks.agents.providers import provider_of
from gemba_tasks.core import caller
from gemba_tasks.ledger.sessions import find_session
from gemba_tasks.sessions import agent_process, lifecycle
from gemba_tasks.work import claim
from gemba_tasks.worktrees import preparation
from tests.agents.watching import Watched
from tests.support.agent_homes import codex_env
from tests.support.model_script import Call, Shell
from tests.support.service import Service

pytestmark = pytest.mark.slow


@pytest.fixture
def start(repo, model, tmp_path):
    """Starts Codex as a dispatch does, in a `GEMBA_HOME` whose service never runs."""
    home = Service(tmp_path / "state")
    repo.env |= codex_env(tmp_path / "codex", model) | home.env
    repo.add_bead("app-1")

    def start_codex(*args):
        repo.add_agent("codex", binary="gemba-codex-driver", args=args)
        with home.at_home(), caller.acting_for(os.environ | repo.env):
            session = claim.claim(repo.project, claim.Order("app-1"), "run", "", time.time)
            preparation.make_worktree(session)
            agent_process.start_agent(session, provider_of(session))
        return Watched(repo, "app-1", session.worktree)

    yield start_codex
    home.close()


def test_a_read_only_agent_reports_and_is_steered_with_the_service_down(repo, model, start):
    model.when("Your task", Shell("touch a; gemba-ask --kind blocker --text 'Cannot write'"))
    escalated = {"cmd": "touch b", "sandbox_permissions": "require_escalated"}
    model.when("Ask for leave", Call("exec_command", escalated))
    codex = start("--sandbox", "read-only")

    codex.until_turn(1)
    codex.answer("blocker", "Cannot write", "modify", "Ask for leave")
    stale = codex.asked("permission_prompt", "touch b")
    assert codex.send("Mind the gap") == "queued"
    assert repo.refused("send", "app-1", "-", stdin="x" * 2**20)["code"] == "queue_full"
    repo.gemba("recycle", "app-1")
    assert codex.until_turn(3)["prompt"].count("Mind the gap") == 1
    assert model.requests[-1].mentions("Mind the gap")
    assert codex.send("Ask for leave") == "confirmed"
    fresh = codex.asked("permission_prompt", "touch b")
    repo.refused("respond", stale["id"], "deny")
    repo.gemba("respond", fresh["id"], "approve")
    codex.until_turn(4)

    # As if the service died between sending a follow-up and striking it off.
    with Service(repo.env["GEMBA_HOME"]).at_home():
        session = lifecycle.leave_follow_up(find_session(repo.project, "app-1"), "Only once")
        provider_of(session).send(session, session.follow_up)
        codex.until_turn(5)
        controls.deliver_follow_up(session)
    assert len(codex.thread()) == 5

    assert repo.git("-C", str(codex.worktree), "status", "--porcelain") == "?? b"
    assert not Path(repo.env["GEMBA_HOME"], "service/ready.json").exists()


def test_the_users_own_permissions_hold_and_a_crash_is_reported(repo, model, start, tmp_path):
    (tmp_path / "secret").write_text("the combination")
    config = tmp_path / "codex/.codex/config.toml"
    config.write_text(f"""\
default_permissions = "mine"
shell_environment_policy.inherit = "none"
{config.read_text()}
[permissions.mine]
extends = ":workspace"
filesystem = {{ "{tmp_path / "secret"}" = "deny", ":slash_tmp" = "read" }}
""")
    work = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m Made"
    ask = "gemba-ask --kind question --text Heard"
    model.when("Your task", Shell(f"cat {tmp_path / 'secret'}; {work} && {ask}"))
    codex = start()

    codex.until_turn(1)
    codex.asked("question", "Heard")
    assert repo.git("log", "--format=%s", "main..bead/app-1") == "Made"
    assert not model.requests[-1].mentions("the combination")

    for process in codex.processes():
        if process.info["cmdline"][1:] == ["app-server"]:
            process.kill()
    codex.until(lambda: codex.show()["exit_status"] == 1, "the driver to give up")
    assert "codex app-server exited" in codex.screen()
    assert "has exited" in repo.refused("send", "app-1", "Hello")["message"]
