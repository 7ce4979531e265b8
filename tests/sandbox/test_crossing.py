"""The real Claude Code and Codex meet the edge of the sandbox, and ask to cross it."""

import json

import pytest

from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.ledger.sessions import find_session
from tests.sandbox.fetching import get
from tests.support import agent_homes
from tests.support.model_script import Call, Say, Shell, Write
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def leaving(agent, command):
    if agent == "claude":
        return Call("Bash", {"command": command, "dangerouslyDisableSandbox": True})
    escalated = {"sandbox_permissions": "require_escalated", "justification": "It is needed."}
    return Call("exec_command", {"cmd": command, **escalated})


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_named_port_opens_another_host_is_refused_and_always_is_asked_once(
    agent, repo, service, model, tmp_path, port
):
    home, log = tmp_path / "home", tmp_path / "outside.log"
    trusted = {"trusted": repo.path} if agent == "claude" else {}
    repo.env |= getattr(agent_homes, f"{agent}_env")(home, model, **trusted)
    repo.env["GEMBA_SANDBOX__WRITE"] = "[]"
    repo.configure(f'[sandbox]\ndomains = ["localhost:{port}"]')
    fetches = [Shell(get(f"http://{host}/heard")) for host in (f"localhost:{port}", "no.invalid")]
    remembered, other = (leaving(agent, f"echo {word} >> {log}") for word in ("same", "other"))
    steps = [*fetches, remembered, remembered, other, Write("a.txt", "A\n")]
    finish = Shell("git add -A && git commit -m Work && gemba-state bead-done")
    model.when("app-1", *steps, finish, Say("Done."))
    repo.add_bead("app-1")
    repo.gemba("dispatch", "app-1", "--agent", agent)

    for word, decision in (("same", "always"), ("other", "deny")):
        (asked,) = wait_for(lambda: open_escalations(repo.project), f"a request for {word}")
        assert f"echo {word}" in asked.prompt
        repo.gemba("respond", asked.id, decision)
    wait_for(lambda: find_session(repo.project, "app-1").state == "completed")

    assert "/heard" in model.requests[-1].results[0]
    assert log.read_text() == "same\nsame\n"
    assert "no.invalid" in json.dumps(repo.gemba("evidence", "app-1"))
    assert f"run outside the sandbox: echo same >> {log}" in repo.run("agents").stdout


def test_codex_in_dangerous_mode_works_inside_and_is_refused_outside(
    repo, service, model, tmp_path
):
    repo.env |= agent_homes.codex_env(tmp_path / "home", model) | {"GEMBA_SANDBOX__WRITE": "[]"}
    finish = Shell("rm -f README.md && git commit -am Work && gemba-state bead-done")
    model.when("Decide for yourself", finish, Say("Done."))
    model.when("app-1", leaving("codex", f"touch {tmp_path}/outside"))
    repo.add_bead("app-1")
    repo.add_agent("codex", binary="gemba-codex-driver", interaction_mode="dangerous")

    assert repo.gemba("dispatch", "app-1", "--wait")["state"] == "completed"
    assert not (tmp_path / "outside").exists()
    assert "rejected" in model.requests[-1].results[0]
