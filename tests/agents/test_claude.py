"""The real Claude Code and a scripted model. Each test chains behaviours, as starts are slow."""

import json
from pathlib import Path

import pytest

from gemba_tasks.agents.claude.screen import CURSOR
from gemba_tasks.sessions.events import events_of
from tests.support.claude import BEAD, TASK, ClaudeOnBead
from tests.support.model_script import Call, Fail, Hang, Mcp, Say, Shell, Write

pytestmark = pytest.mark.slow

COMMIT = Shell("git add -A && git commit -m 'Do the work'")


@pytest.fixture
def claude(repo, model, tmp_path, service):
    return ClaudeOnBead(repo, model, tmp_path / "home")


def guarded(name):
    """A command that needs permission, and leaves a file if it runs."""
    return Shell(f"sh -c 'echo ran > {name}'")


def question(text, *labels, several=False):
    options = [{"label": label, "description": f"Use {label}"} for label in labels]
    return {"question": text, "header": "Pick", "options": options, "multiSelect": several}


def ask(*questions):
    return Call("AskUserQuestion", {"questions": list(questions)})


def times_heard(model, words):
    return sum(words in prompt for prompt in model.requests[-1].prompts)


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
    slow = Shell("sh -c 'until [ -e go ]; do sleep 0.1; done'")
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


def test_send_delivers_any_text_once_whatever_the_pane_is_doing(claude, model):
    first = Hang()
    model.when(TASK, first, Say("First."))
    worktree = Path(claude.dispatch()["worktree"])

    assert claude.send("straight after launch") == "queued"
    first.release()
    assert claude.ended(2).prompt == "straight after launch"

    long = "\n".join(f"!line {number} é $(date) /help" for number in range(3000))
    for text in ("!touch ran", " /clear", "see @README", "ends in \\", long):
        assert text.strip() in claude.turn(text).prompt
        assert text.strip() in model.requests[-1].prompt
    assert not (worktree / "ran").exists()
    assert claude.turn("hid\u200bden").prompt == "hidden"

    claude.press("-l", "my draft")
    claude.shows("my draft")
    claude.tmux("copy-mode")
    assert claude.turn("past a draft").prompt == "past a draft"
    claude.shows(f"{CURSOR}\xa0my draft")
    claude.press("C-u", "!")
    assert claude.turn("touch ran").prompt == "touch ran"
    for key, shown in (("C-o", "transcript"), ("C-r", "Search prompts"), ("C-z", "suspended")):
        claude.press(key)
        claude.shows(shown)
        assert claude.turn(f"past {shown}").prompt == f"past {shown}"

    working = Hang()
    model.when("look around", working, Shell("ls"))
    number = len(claude.turns) + 1
    assert claude.send("look around") == "confirmed"
    assert working.reached.wait(60)
    assert claude.send("and mind the gap") == "queued"
    working.release()
    assert claude.ended(number).prompt == "look around\n\nand mind the gap"
    assert len(claude.turns) == number
    for words in ("straight after launch", "past a draft", "mind the gap", TASK):
        assert times_heard(model, words) == 1
    assert times_heard(model, "my draft") == 0


def test_interrupt_leaves_it_ready_and_the_next_turn_stands_alone(claude, model):
    model.when("think forever", Hang())
    model.when("wait forever", Shell("sleep 600"))
    model.when("need leave", guarded("ran"))
    delegate = Call("Agent", {"description": "Help", "prompt": "think forever"})
    model.when("delegate", delegate)
    claude.dispatch(args=["--allowedTools", "Bash(sleep *)"])
    claude.ended(1)
    pane = claude.session.pane_id

    for prompt, busy in (
        ("think forever", lambda: model.asked("think forever")),
        ("wait forever", lambda: "sleep 600" in claude.session.activity),
        ("need leave", lambda: claude.waiting("permission_prompt")),
        ("delegate", lambda: "background" in claude.session.notes),
    ):
        assert claude.send(prompt) == "confirmed"
        claude.until(busy, prompt)
        assert claude.turns[-1].ending is None
        if prompt == "delegate":
            model.when("delegate", delegate, Hang())  # For when it hears that its helper stopped.
        claude.gemba("interrupt")
        assert claude.session.state == "ready", prompt
        assert claude.turn("now this").prompt == "now this"
        assert model.requests[-1].prompt.strip() == "now this"
    assert [turn.ending for turn in claude.turns[1::2]] == ["interrupted"] * 4

    # A message that was queued is not lost, and Escape in the pane is noticed.
    number = len(claude.turns) + 1
    assert claude.send("think forever, again") == "confirmed"
    assert claude.send("then think forever more") == "queued"
    claude.gemba("interrupt")
    assert claude.ended(number).ending == "interrupted"
    model.wait_until_asked("then think forever more")
    claude.press("Escape")
    last = claude.ended(number + 1)
    assert (last.prompt, last.ending) == ("then think forever more", "interrupted")
    assert claude.turn("at last").prompt == "at last"
    assert (claude.session.pane_id, claude.session.launches) == (pane, 1)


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


def test_rolling_back_a_turn_takes_back_files_and_conversation_and_can_be_undone(
    claude, repo, model
):
    model.when(TASK, Write("one.txt", "1\n"), COMMIT, Shell("gemba-state bead-done"), Say("One."))
    model.when("add the second", Write("two.txt", "2\n"), COMMIT, Say("Second is in."))
    worktree = Path(claude.dispatch("--keep")["worktree"])
    claude.until(lambda: claude.session.finished, "the bead to close")
    claude.turn("add the second")

    def roll_back(*target):
        plan = repo.gemba("rollback", "--session", BEAD, *target)
        repo.gemba("rollback", "--confirm", plan["nonce"])

    roll_back("--turns", "1")
    assert (worktree / "one.txt").exists() and not (worktree / "two.txt").exists()
    assert claude.turn("what now").number == 2
    request = model.requests[-1]
    assert request.mentions(TASK) and request.mentions("One.")
    assert not request.mentions("add the second") and not request.mentions("Second is in.")

    roll_back("undo")
    assert (worktree / "two.txt").exists()
    assert claude.turn("and now").number == 3
    assert model.requests[-1].mentions("Second is in.")
    assert not model.requests[-1].mentions("what now")

    roll_back("--turns", "3")
    assert claude.turn("from nothing").number == 1
    assert [prompt.strip() for prompt in model.requests[-1].prompts] == ["from nothing"]
    expected = 100 * len(model.requests)
    claude.until(lambda: claude.session.tokens_in == expected, "each reply to be counted once")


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

    claude.respond(claude.escalation("permission_prompt"), "approve")
    claude.ended(1)
    claude.until((claude.home / "stopped").exists, "the profile's own hook")
    assert "AskUserQuestion" not in [tool["name"] for tool in model.requests[0].body["tools"]]

    claude.gemba("pause")
    assert "paused" in repo.refused("send", BEAD, "hello")["message"]
    claude.gemba("resume")
    assert claude.gemba("show")["attach_command"][-1].endswith(claude.session.id)

    thinking = Hang()
    model.when("carry on", thinking, Say("Nobody hears this."))
    assert claude.send("carry on") == "confirmed"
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
