"""The real Claude Code in a project with hooks and subagents of its own, and with nobody there."""

import json
import os
import pty
import subprocess

import pytest

from tests.support.claude import BEAD, COMMIT, TASK
from tests.support.model_script import Call, Say, Shell, Write
from tests.support.repo import GEMBA

pytestmark = pytest.mark.slow

DONE = Shell("gemba-state bead-done")


def stop_hook(command):
    return json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}})


def test_the_projects_stop_hook_sends_the_model_back_before_the_work_is_judged(claude, repo, model):
    blocks = "sleep 2; test -e notes.txt || { echo Write the notes. >&2; exit 2; }"
    repo.commit({".claude/settings.json": stop_hook(blocks)})
    # As in the user's checkout, although git does not track these.
    subagent = "---\nname: critic\ndescription: Finds fault with prose\n---\nFind fault.\n"
    local = stop_hook(f"touch {claude.home}/local-hook-ran")
    repo.write({".claude/agents/critic.md": subagent, ".claude/settings.local.json": local})
    first = (Write("a.txt", "A\n"), COMMIT, DONE)
    model.when(TASK, *first, Say("Done."))
    model.when("Write the notes.", Write("notes.txt", "Notes\n"), COMMIT, Say("Now with notes."))

    claude.dispatch("--wait")

    assert repo.git("show", f"bead/{BEAD}:notes.txt") == "Notes"
    assert [(turn.ending, turn.reply) for turn in claude.turns] == [("finished", "Now with notes.")]
    assert model.requests[0].mentions("Finds fault with prose")
    assert (claude.home / "local-hook-ran").exists()


def test_a_turn_that_waits_for_its_background_command_asks_nobody(claude, repo, model):
    waits = "until [ -e go ]; do sleep 0.1; done"
    model.when(TASK, Call("Bash", {"command": waits, "run_in_background": True}), Say("Waiting."))
    model.when("<task-notification>", COMMIT, DONE, Say("Done."))
    claude.dispatch(args=["--allowedTools", "Bash"])

    claude.ended(1)
    assert claude.gemba("show")["detail"] == "waiting for its background command"
    assert repo.gemba("escalations") == []
    (claude.session.worktree / "go").touch()

    claude.until(lambda: claude.session.accepted, "the bead to close")


def test_one_answer_clears_every_trust_dialog(claude, repo, model):
    (claude.home / ".claude.json").write_text('{"hasCompletedOnboarding": true}')
    repo.add_bead("app-2")
    claude.dispatch()
    told = repo.run("dispatch", "app-2").stderr
    assert "will wait until you trust" in told and "Nothing will be checked" in told
    claude.until(lambda: len(claude.waiting("trust_dialog")) == 2, "both dialogs")

    claude.respond(claude.escalation("trust_dialog"), "approve")

    for bead in (BEAD, "app-2"):
        model.wait_until_asked(f"Your task is bead {bead}")
    assert not claude.waiting("trust_dialog")


def test_dispatch_asks_for_trust_before_anything_starts(claude, repo, model):
    (claude.home / ".claude.json").write_text('{"hasCompletedOnboarding": true}')
    repo.add_bead(BEAD)

    def dispatch(answer):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        streams = {"stdin": terminal, "stdout": terminal, "env": os.environ | repo.env}
        try:
            return subprocess.run([GEMBA, "dispatch", BEAD], cwd=repo.path, **streams).returncode
        finally:
            os.close(keyboard)
            os.close(terminal)

    assert dispatch(b"\n") == 3
    assert repo.bead(BEAD)["status"] == "open"
    assert dispatch(b"y\n") == 0
    model.wait_until_asked(TASK)
    assert not claude.waiting("trust_dialog")
