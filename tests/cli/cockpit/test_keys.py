"""The cockpit's keys, on the real Claude Code with a scripted model."""

from pathlib import Path

import pytest

from tests.cli.cockpit.piloting import at_cockpit
from tests.support.claude import BEAD, TASK, ClaudeOnBead, outside_the_sandbox
from tests.support.model_script import Hang, Say, Write
from tests.support.model_server import ModelServer

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def claude(repo, tmp_path, service):
    with ModelServer() as model:
        yield ClaudeOnBead(repo, model, tmp_path / "home")


async def test_a_session_is_steered_from_its_first_question_to_its_end(claude, repo):
    model, thinking = claude.model, Hang()
    model.when(TASK, outside_the_sandbox("echo one > first.txt"), Say("First is written."))
    model.when("more", Write("second.txt", "two\n"), Say("Second is written."))
    model.when("ponder", thinking)
    worktree = Path(claude.dispatch()["worktree"])

    async with at_cockpit(repo) as operator:
        await operator.sees(f"! {BEAD}", "claude (Integrated", "permission_prompt")
        await operator.press("r")
        await operator.sees("echo one > first.txt", "allow it")
        await operator.press("down", "enter")
        await operator.sees("the agent has the answer", "turn_unfinished")
        assert (worktree / "first.txt").exists()

        await operator.press("s", "enter")
        await operator.sees("there is no text to send")
        await operator.press(*"more", "ctrl+j", *"please", "enter")
        await operator.sees("Confirmed:")
        assert model.wait_until_asked("more").prompt.strip() == "more\nplease"
        await operator.until(lambda: claude.turns[-1].number == 2 and claude.turns[-1].checkpoint)

        await operator.press("t")
        await operator.sees("Second is written.", "+two")
        await operator.press("up")
        await operator.sees("First is written.", "+one")

        await operator.press("down", "b")
        await operator.sees(f"Roll back {BEAD}")
        await operator.press("enter")
        await operator.sees("delete second.txt", "y restore")
        await operator.press("escape")
        assert (worktree / "second.txt").exists()
        await operator.press("b", "enter")
        await operator.sees("delete second.txt", "y restore")
        await operator.press("y")
        await operator.sees("Restored 1 file.", "gemba rollback undo")
        assert [path.name for path in worktree.glob("*.txt")] == ["first.txt"]

        await operator.press("s", *"ponder", "enter")
        await operator.until(thinking.reached.is_set)
        await operator.sees("Confirmed:")
        await operator.press("i")
        await operator.sees(f"{BEAD} is ready.")
        assert claude.turns[-1].ending == "interrupted"

        await operator.press("z")
        await operator.sees("z resume")
        await operator.press("s")
        await operator.sees("Cannot send: the session is paused.")
        await operator.press("z")
        await operator.sees("z pause")

        await operator.press("e", "enter", "n")
        assert not claude.session.outcome
        await operator.press("e", "y")
        await operator.sees(f"{BEAD} is canceled. Its worktree is kept.")

    assert repo.bead(BEAD)["status"] == "open"
    assert (worktree / "first.txt").exists()
