"""Taking a turn back from an agent that can forget it."""

import pytest

from tests.agents.watching import Watched
from tests.support.agent_homes import CONVERSATION, codex_env
from tests.support.model_script import Hang, Say, Write
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.slow


def test_a_turn_comes_back_by_the_id_of_its_undo_checkpoint(service, repo, tmp_path):
    def plan(*target):
        return repo.gemba("rollback", "--session", "app-1", *target)["nonce"]

    with ModelServer() as model:
        repo.env |= codex_env(tmp_path / "codex", model) | CONVERSATION
        repo.add_bead("app-1")
        repo.add_agent("codex", binary="gemba-codex-driver", args=["-a", "never"])
        model.when("Your task is bead app-1", Say("Ready."))
        model.when("Add it", Write("added", "1\n"), Say("It is in."))
        model.when("And now", Say("Nothing."))
        codex = Watched.dispatch(repo, "app-1", "codex")
        codex.until_turn(1)
        codex.send("Add it")
        codex.until(lambda: codex.until_turn(2)["checkpoint"], "its checkpoint")

        nonce = plan("--turns", "1")
        repo.gemba("pause", "app-1")  # It cannot forget now, though the plan said that it would.
        assert "paused" in repo.refused("rollback", "--confirm", nonce)["message"]
        repo.gemba("resume", "app-1")
        way_back = repo.gemba("rollback", "--confirm", nonce)["undo_checkpoint"]
        assert len(codex.thread()) == 1 and not (codex.worktree / "added").exists()

        repo.gemba("rollback", "--confirm", plan(way_back))
        codex.send("And now")
        codex.until_turn(3)
        assert model.requests[-1].mentions("It is in.") and (codex.worktree / "added").exists()

        # A stale plan changes nothing, so it does not interrupt the turn either.
        model.when("Take your time", thinking := Hang(), Say("Done."))
        codex.send("Take your time")
        assert thinking.reached.wait(60)
        nonce = plan("--turns", "1")
        (codex.worktree / "added").write_text("since the plan")
        assert repo.refused("rollback", "--confirm", nonce)["code"] == "plan_stale"
        thinking.release()
        assert codex.until_turn(4)["reply"] == "Done."
