"""The real OpenCode, against a scripted model."""

import pytest

from tests.agents.watching import Watched
from tests.support.agent_homes import opencode_env
from tests.support.model_script import Fail, Hang, Mcp, Say, Shell, Write

pytestmark = pytest.mark.slow

TASK = "Your task is bead"


def test_a_bead_from_bd_ends_as_a_commit_a_closed_bead_and_a_completed_run(
    bd_repo, service, model, tmp_path
):
    env = opencode_env(tmp_path / "opencode", model)
    bd_repo.env |= env | {"PATH": f"{tmp_path / 'opencode/bin'}:{bd_repo.env['PATH']}"}
    bead = bd_repo.create_bead("Add a greeting")
    commit = Shell("git add -A && git commit -q -m 'Add a greeting'")
    done = Mcp("report_state", {"state": "bead-done", "bead_id": bead, "note": "Greeted by MCP."})
    model.when(TASK, Write("hello.txt", "Hello\n"), commit, done, Say("Finished."))

    session = bd_repo.gemba("dispatch", bead, "--agent", "opencode", "--wait")

    assert (session["state"], session["fidelity"]) == ("completed", "Invoked")
    assert bd_repo.git("log", "--format=%s", f"main..bead/{bead}") == "Add a greeting"
    assert bd_repo.git("show", f"bead/{bead}:hello.txt") == "Hello"
    assert bd_repo.bd_json("show", bead)[0]["status"] == "closed"
    service.await_state(session["flow_run_id"], "COMPLETED")
    reports = [each for each in bd_repo.gemba("evidence", bead) if each["source"] == "reported"]
    assert [each["summary"] for each in reports] == ["Greeted by MCP."]


def test_a_long_task_arrives_whole_and_an_answer_starts_it_again(repo, service, model, tmp_path):
    repo.env |= opencode_env(tmp_path / "opencode", model)
    repo.env["OPENCODE_CONFIG_CONTENT"] = """{
        // The user's own settings, as OpenCode accepts them.
        "provider": {"test": {"models": {"chosen": {}}}},
        "permission": {"bash": {"touch *": "ask"}},
    }"""
    description = 'A "quoted" line, with $HOME, `ticks`, a \\ and naïve text.\n' * 1800 + "End."
    assert len(description) > 100_000
    repo.add_bead("app-1", description=description)
    repo.add_agent("oc", binary="opencode", model="test/chosen", args=["--title", "Mine"])
    thinking = Hang()
    blocker = Mcp("raise_blocker", {"text": "Which port?"})
    model.when(TASK, thinking, Shell("touch refused"), blocker, Say("Waiting."))
    model.when("Use 8080", Write("port.txt", "8080\n"), Say("Finished."))
    opencode = Watched.dispatch(repo, "app-1", "oc")

    request = model.wait_until_asked(TASK)
    assert description in request.prompt and request.body["model"] == "chosen"
    able = opencode.show()["capabilities"]
    commands = {"send_turn": ["send", "app-1", "Hello"], "interrupt": ["interrupt", "app-1"]}
    for name, command in (commands | {"read_thread": ["thread", "app-1"]}).items():
        assert able[name]["reason"] in repo.refused(*command)["message"]
    lacking = {name for name in able if not able[name]["available"]}
    assert lacking == {*commands, "read_thread", "rollback_conversation"}
    opencode.attach_and_see("chosen")
    repo.gemba("pause", "app-1")
    (opencode.worktree / "stray.txt").write_text("stray")
    plan = repo.gemba("rollback", "--session", "app-1", "--turns", 1)
    assert able["rollback_conversation"]["reason"] in str(plan)
    repo.gemba("rollback", "--confirm", plan["nonce"])
    repo.gemba("resume", "app-1")
    thinking.release()

    opencode.answer("blocker", "Which port?", "modify", "Use 8080")
    opencode.until_state("completed")
    assert description in model.requests[-1].prompt
    assert repo.git("diff", "--name-only", "main", "bead/app-1") == "port.txt"


def test_an_api_error_fails_the_session_and_gives_the_bead_back(repo, service, model, tmp_path):
    repo.env |= opencode_env(tmp_path / "opencode", model)
    repo.add_bead("app-1")
    model.when(TASK, Fail(400, "the request is malformed"))

    repo.run("dispatch", "app-1", "--agent", "opencode", "--wait", status=1)

    session = repo.gemba("show", "app-1")
    assert (session["state"], session["exit_status"]) == ("failed", 1)
    assert "the request is malformed" in repo.gemba("peek", "app-1")["text"]
    assert repo.gemba("beads", "show", "app-1")["status"] == "open"


def test_a_broken_configuration_is_refused_before_the_claim(repo, service):
    repo.add_bead("app-1")
    broken = {"OPENCODE_CONFIG_CONTENT": '{"model": '}

    error = repo.refused("dispatch", "app-1", "--agent", "opencode", env=broken)

    assert "OPENCODE_CONFIG_CONTENT" in error["message"]
    assert repo.gemba("beads", "show", "app-1")["status"] == "open"
