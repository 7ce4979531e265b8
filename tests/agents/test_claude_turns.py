"""Sending to and interrupting the real Claude Code, beyond what `test_contract.py` holds."""

from pathlib import Path

import pytest

from gemba_tasks.agents.claude.screen import CURSOR
from gemba_tasks.sessions.lifecycle import can_take_follow_up
from tests.support.claude import TASK, guarded, times_heard
from tests.support.model_script import Call, Hang, Say, Shell

pytestmark = pytest.mark.slow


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
    claude.tmux("split-window", "sleep 600")
    keys = {"C-o": "transcript", "C-r": "search prompts", "C-z": "suspended", "Up": "History"}
    for key, shown in keys.items():
        claude.press(key)
        claude.shows(shown)
        assert claude.turn(f"past {shown}").prompt == f"past {shown}"

    # In a command, since a message may restart a request that the model has not begun to answer.
    model.when("look around", Shell("touch looking; until [ -e seen ]; do sleep 0.1; done"))
    number = len(claude.turns) + 1
    assert claude.send("look around") == "confirmed"
    claude.until((worktree / "looking").exists, "the command")
    assert claude.send("and mind the gap") == "queued"
    (worktree / "seen").touch()
    assert claude.ended(number).prompt == "look around\n\nand mind the gap"
    assert len(claude.turns) == number
    for words in ("straight after launch", "past a draft", "mind the gap", TASK):
        assert times_heard(model, words) == 1
    assert times_heard(model, "my draft") == 0


def test_queued_text_keeps_its_order_and_outlasts_an_editor_and_a_recycle(claude, repo, model):
    editor = claude.home / "editor"
    editor.write_text('#!/bin/sh\necho Editing; until [ -e "$0.done" ]; do sleep 0.1; done\n')
    editor.chmod(0o755)
    repo.env["EDITOR"] = str(editor)
    (claude.home / ".claude").mkdir()
    (claude.home / ".claude/settings.json").write_text('{"editorMode": "vim", "tui": "fullscreen"}')
    thinking = Hang()
    model.when(TASK, guarded("ran"), thinking)
    claude.dispatch()

    request = claude.escalation("permission_prompt")
    assert claude.send("said first") == "queued"
    claude.respond(request, "approve")
    assert thinking.reached.wait(60)
    assert claude.send("said second") == "queued"
    model.when("said second", Say("Heard."))
    claude.gemba("recycle")
    assert claude.ended(2).prompt.endswith("said first\n\nsaid second")

    claude.press("C-g")
    claude.shows("Editing")
    assert claude.send("after the editor") == "queued"
    assert claude.send("and after that") == "queued"
    assert "covers" in claude.escalation("session_stalled_turn").prompt
    # Or its run would try without a pause.
    assert not can_take_follow_up(claude.session, turn_open=False)
    editor.with_suffix(".done").touch()
    assert claude.ended(3).prompt == "after the editor\n\nand after that"
    assert not claude.waiting("session_stalled_turn")

    claude.press("-l", "my draft")
    claude.shows("my draft")
    claude.press("Escape")
    claude.until(lambda: "INSERT" not in claude.screen, "vim's normal mode")
    assert claude.turn("past vim").prompt == "past vim"
    claude.shows(f"{CURSOR}\xa0my draft\n")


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
            model.when("<task-notification>", Hang())  # For when it hears that its helper stopped.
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
