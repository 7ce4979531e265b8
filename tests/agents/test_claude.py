"""The real Claude Code and a scripted model. Each test chains behaviours, as starts are slow."""

import json
from pathlib import Path

import pytest

from gemba_tasks.agents.claude.screen import CURSOR
from gemba_tasks.ledger.events import events_of
from tests.agents.watching import Watched
from tests.support.claude import BEAD, COMMIT, TASK, guarded, outside_the_sandbox, times_heard
from tests.support.model_script import Call, Fail, Hang, Mcp, Say, Shell, Write

pytestmark = pytest.mark.slow


def question(text, *labels, several=False):
    options = [{"label": label, "description": f"Use {label}"} for label in labels]
    return {"question": text, "header": "Pick", "options": options, "multiSelect": several}


def ask(*questions):
    return Call("AskUserQuestion", {"questions": list(questions)})


def test_a_bead_goes_from_dispatch_to_closed_with_no_prompt_for_permission(claude, repo, model):
    description = "".join(f"\tLine {n}: 'é' $HOME \\\n" for n in range(8000)).strip()
    repo.configure("[verify]\ncommand = \"sh -c 'test -f a.txt'\"")
    check, done = Shell("sh -c 'test -f a.txt'"), Mcp("report_state", {"state": "bead-done"})
    model.when(TASK, Write("a.txt", "A\n"), check, COMMIT, done, Say("All done."))
    repo.env |= {"CLAUDECODE": "1", "CLAUDE_CODE_CHILD_SESSION": "1"}  # As if Claude dispatched it.

    session = claude.dispatch(
        "--wait", description=description, preamble="claude_md", model="claude-opus-4-7"
    )

    assert (session["state"], session["fidelity"]) == ("completed", "Integrated")
    assert repo.gemba("beads", "show", BEAD)["status"] == "closed"
    assert repo.git("diff", "--name-only", "main", session["branch"]) == "a.txt"
    assert len(description) > 150_000 and description in model.requests[0].prompt
    assert model.requests[0].body["model"] == "claude-opus-4-7"
    (turn,) = claude.gemba("thread")["turns"]
    assert (turn["reply"], turn["files"]) == ("All done.", ["a.txt"])
    assert 0 < claude.session.tokens_in == 10 * claude.session.tokens_out <= 500
    events = events_of(claude.session)
    tools = [each.data for each in events if each.data.get("status") == "finished"]
    assert [(each["name"], each["files"]) for each in tools] == [
        ("Write", ["a.txt"]),
        ("Bash", []),
        ("Bash", []),
        ("mcp__gemba__report_state", []),
    ]
    assert {each.source for each in events if each.kind == "tool"} == {"hook"}
    assert [each.source for each in events if each.kind == "done"] == ["reported"]


def test_requests_are_answered_from_outside_or_in_the_pane_and_only_once(claude, repo, model):
    slow = outside_the_sandbox("sh -c 'until [ -e go ]; do sleep 0.1; done'")
    one, two = question("Which store?", "SQLite", "Postgres"), question("Where?", "A", "B", "C")
    steps = guarded("yes"), guarded("no"), slow, guarded("next"), ask(one)
    model.when(TASK, *steps, ask(one, two | {"multiSelect": True}), guarded("never"))
    worktree = Path(claude.dispatch()["worktree"])

    first = claude.escalation("permission_prompt")
    assert "echo ran > yes" in first.prompt
    assert claude.gemba("show")["state"] == "prompting"
    claude.respond(first, "approve")

    second = claude.escalation("permission_prompt")
    assert (worktree / "yes").exists()
    claude.respond(first, "approve", status=3)
    claude.respond(second, "deny", "Not that file.")

    # Approved in the pane: it closes while the command still runs.
    third = claude.escalation("permission_prompt")
    assert "Not that file." in model.requests[-1].results[-1]
    claude.shows(f"{CURSOR} 1. Yes")
    claude.until(lambda: claude.press("Enter") or "1. Yes" not in claude.screen, "the approval")
    claude.until(lambda: not claude.waiting("permission_prompt"), "the request to close")
    (worktree / "go").touch()
    fourth = claude.escalation("permission_prompt")
    claude.respond(third, "approve", status=3)
    claude.respond(fourth, "deny")

    asked = claude.escalation("question")
    assert asked.as_json()["options"] == ["SQLite", "Postgres"]
    assert claude.send("1 is not an answer") == "queued"
    claude.respond(asked, "modify", "postgres")
    both = claude.escalation("question")
    assert '"Which store?"="Postgres"' in model.requests[-1].results[-1]
    claude.respond(both, "modify", "Only one line", status=2)
    claude.respond(both, "modify", "Flat files\n1, c")

    claude.escalation("permission_prompt")
    assert '"Which store?"="Flat files", "Where?"="A, C"' in model.requests[-1].results[-1]
    claude.shows("1. Yes")
    claude.press("Escape")
    assert claude.ended(1).ending == "interrupted"
    assert not claude.waiting("permission_prompt")
    assert claude.ended(2).prompt == "1 is not an answer"
    assert not {"no", "next", "never"} & {path.name for path in worktree.iterdir()}


def test_a_request_outlives_the_service_and_the_resume_form_answers_it(
    claude, repo, model, service
):
    model.when(TASK, guarded("ran"))
    run = claude.dispatch()["flow_run_id"]
    request = claude.escalation("permission_prompt")
    before = service.await_state(run, "PAUSED")["state"]
    claude.until(lambda: service.events("gemba.escalation.opened", repo.path), "the event")

    def paused_again():
        state = service.run(claude.session.flow_run_id)["state"]
        return state["type"] == "PAUSED" and state["id"] != before["id"] and state

    service.stop()
    try:
        assert [each["id"] for each in repo.gemba("escalations")] == [request.id]
    finally:
        service.start()
    paused = claude.until(paused_again, "the run to pause again")
    assert "echo ran > ran" in paused["message"]
    assert len(service.events("gemba.escalation.opened", repo.path)) == 1
    run = claude.session.flow_run_id
    answer = {"run_input": {"decision": "approve", "escalation": request.id}}
    key = paused["state_details"]["run_input_keyset"]["schema"]
    form = ("POST", f"/flow_runs/{run}/input/filter", {"prefix": key})
    claude.until(lambda: service.api(*form), "the form")
    service.api("POST", f"/flow_runs/{run}/resume", answer)

    claude.ended(1)
    assert (claude.session.worktree / "ran").exists() and claude.session.launches == 1
    claude.respond(request, "deny", status=3)


def test_an_error_escalates_and_a_limit_is_waited_out(claude, repo, model):
    model.when(TASK, Fail(400, "the request is broken"))
    model.when("too fast", Fail(429, "slow down", "rate_limit_error"))
    model.when("pay up", Fail(400, "Your credit balance is too low to access the Anthropic API"))
    repo.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    claude.dispatch()

    failure = claude.escalation("provider_error")
    assert "the request is broken" in failure.prompt
    claude.respond(failure, "modify", "pay up")
    claude.ended(2)
    assert "Add credit" in claude.escalation("provider_error").prompt

    assert claude.turn("too fast").ending == "limited"
    assert not claude.escalation("usage_limit").blocking
    assert claude.gemba("show")["state"] == "stalled"
    claude.skip_the_wait()
    assert claude.ended(4).ending == "finished"
    assert not claude.waiting("usage_limit")
    assert claude.session.attempts == 0


def test_dialogs_at_the_start_and_a_missing_login_wait_for_the_operator(claude, repo, model):
    (claude.home / ".claude.json").write_text('{"hasCompletedOnboarding": true}')
    del repo.env["ANTHROPIC_AUTH_TOKEN"]
    repo.env["ANTHROPIC_API_KEY"] = "sk-ant-made-up-0123456789"
    claude.dispatch()

    trust = claude.escalation("trust_dialog")
    assert f"gemba attach {BEAD}" in trust.prompt
    assert claude.gemba("show")["state"] == "prompting"
    assert claude.send("this must not answer the dialog") == "queued"
    assert "No, exit" in claude.screen
    claude.respond(trust, "approve")

    key = claude.escalation("startup_dialog")
    assert "API key" in key.prompt and "0123456789" not in key.prompt
    claude.respond(trust, "approve", status=3)
    claude.respond(key, "deny")

    assert "/login" in claude.escalation("provider_error").prompt
    assert claude.turns[0].prompt.startswith(TASK)
    assert not model.requests


def test_a_profile_keeps_its_settings_and_silent_hooks_show_as_degraded(claude, repo, model):
    own_hook = {"type": "command", "command": f"touch {claude.home}/stopped"}
    repo.write({"own.json": json.dumps({"hooks": {"Stop": [{"hooks": [own_hook]}]}})})
    model.when(TASK, Write("a.txt", "A\n"))
    args = ["--settings", "own.json", "--permission-mode", "manual"]
    claude.dispatch(args=args, interaction_mode="dangerous")

    request = claude.escalation("permission_prompt")
    claude.gemba("pause")
    claude.gemba("resume")
    claude.respond(request, "approve")
    claude.ended(1)
    claude.until((claude.home / "stopped").exists, "the profile's own hook")
    assert "AskUserQuestion" not in [tool["name"] for tool in model.requests[0].body["tools"]]

    claude.gemba("pause")
    assert "paused" in repo.refused("send", BEAD, "hello")["message"]
    claude.gemba("resume")
    Watched(repo, BEAD, claude.session.worktree).attach_and_see("OK.")

    thinking = Hang()
    model.when("carry on", thinking, Say("Nobody hears this."))
    assert claude.send("carry on") == "confirmed", claude.screen
    reporter = claude.session.kit / "bin/gemba-report"
    reporter.chmod(0o644)
    thinking.release()
    claude.until(lambda: claude.session.degraded, "the bridge to be degraded")
    shown = claude.gemba("show")
    assert shown["bridge"] == "degraded" and shown["state"] not in ("working", "ready")
    assert "hook error" not in claude.screen

    reporter.chmod(0o755)
    claude.ended(2)
    claude.turn("hello again")
    assert claude.gemba("show")["bridge"] == "ok"


def test_with_hooks_switched_off_it_is_degraded_and_send_is_unconfirmed(claude, model):
    (claude.home / ".claude").mkdir()
    (claude.home / ".claude/settings.json").write_text('{"disableAllHooks": true}')
    claude.dispatch()

    claude.until(lambda: claude.session.degraded, "the bridge to be degraded")
    shown = claude.gemba("show")
    assert shown["state"] == "stalled" and "disableAllHooks" in shown["degraded"]
    assert claude.send("are you there") == "unconfirmed"
    model.wait_until_asked("are you there")
    assert times_heard(model, "are you there") == 1
