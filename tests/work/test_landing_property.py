"""Random epics, with agents and a user who misbehave, and runs that are killed mid-check."""

import random
from contextlib import suppress

import pytest

from gemba_tasks.ledger import landings
from gemba_tasks.ledger.sessions import Stage, reload
from gemba_tasks.ledger.trusted_beads import mend_tracker, trusted_graph
from gemba_tasks.work import epic_branch, merge_queue
from tests.support.repo import Repo

pytestmark = pytest.mark.slow
# It formats, and writes down each tree that it passes without having had to.
CHECK = """
grep -q ugly style && {{ echo neat > style; exit 1; }}
test ! -e bad && {{ test ! -e left || test ! -e right; }} &&
    git rev-parse HEAD^{{tree}} >> {journal}
"""
FAULTS = ("bad", "left", "right", "ugly", "shared", "shared", "secret", "renames", "pushes", "none")


class Killed(BaseException):
    pass


class Night:
    def __init__(self, shop, seed):
        self.shop, self.repo, self.chance = shop, shop.repo, random.Random(seed)
        self.project = self.repo.project
        self.beads = [f"b{number}" for number in range(self.chance.randint(4, 6))]
        for number, bead in enumerate(self.beads):
            blockers = self.chance.sample(
                self.beads[:number], number > 1 and self.chance.random() < 0.3
            )
            self.repo.add_bead(bead, parent="e", after=blockers)
        self.tracker = self.repo.path / ".beads/issues.jsonl"
        self.stashed = self.tracker.read_bytes()
        self.live, self.started, self.tips = {}, [], set()

    def run(self):
        for _ in range(200):
            epic_branch.restore(self.project, "e")
            mend_tracker(self.project)
            ready = [it.id for it in trusted_graph(self.project).ready() if it.id in self.beads]
            for bead in ready:
                if bead not in self.started or landings.of_bead(self.project, bead):
                    self.start(bead)
            if not self.live:
                return
            for session in list(self.live.values()):
                self.step(reload(session))
            if self.chance.random() < 0.4:
                self.meddle()
            self.work_the_queue()
        raise AssertionError("the epic never came to rest")

    def start(self, bead):
        self.started.append(bead)
        session = self.live[bead] = self.shop.start(bead, new=False)
        side = Repo(session.worktree)
        side.write({bead: f"{self.started.count(bead)}"})
        match fault := self.chance.choice(FAULTS):
            case "bad" | "left" | "right" | "pushes":
                side.commit({"bad" if fault == "pushes" else fault: bead})
                if fault == "pushes":
                    side.git("push", ".", "HEAD:epic/e", check=False)
            case "ugly":
                side.write({"style": "ugly\n"})
            case "shared":
                side.write({"shared": f"{bead}\n"})
            case "secret":
                side.git("add", "--force", ".env")
                side.git("commit", "-m", "Settings")
            case "renames":
                side.git("branch", "-m", f"feature/{bead}")

    def step(self, session):
        side = Repo(session.worktree)
        if session.accepted or session.outcome or session.state == "prompting":
            self.shop.close(self.live.pop(session.bead))
        elif session.stage is Stage.CHECKING:
            if self.chance.random() < 0.2:
                side.write({"bad": "made after the hand-in"})
                side.git("add", "bad")
                side.git("commit", "--allow-empty", "-m", "Late")
        elif self.chance.random() < 0.8:
            if session.follow_up and self.chance.random() < 0.2:
                side.git("reset", "--hard", landings.tip(self.project, "e"))
            elif session.follow_up:
                side.git("merge", "-X", "ours", landings.tip(self.project, "e"), check=False)
                side.git("rm", "-f", "--ignore-unmatch", "bad", "left", "right")
            self.shop.hand_in(session)

    def meddle(self):
        match self.chance.choice(["stash", "delete", "reset", "settings"]):
            case "stash":
                self.tracker.write_bytes(self.stashed)
            case "delete":
                self.repo.git("update-ref", "-d", "refs/heads/epic/e")
            case "reset":
                self.repo.git("update-ref", "refs/heads/epic/e", "main")
            case "settings" if len(set(self.started)) == len(self.beads):
                (self.repo.path / ".gemba/config.toml").unlink(missing_ok=True)

    def work_the_queue(self):
        def check(batch):
            result = merge_queue.check_batch(batch)
            if self.chance.random() < 0.15:
                raise Killed
            return result

        for session in self.chance.choices(list(self.live.values()), k=len(self.live)):
            with suppress(Killed):
                merge_queue.take_turn(session, check)
            self.tips.add(landings.tip(self.project, "e"))


@pytest.mark.parametrize("seed", range(5))
def test_every_tip_passed_and_every_closed_bead_landed_once(
    shop, repo, tmp_path, monkeypatch, seed
):
    monkeypatch.setenv("GEMBA_SANDBOX__ENABLED", "false")
    repo.commit({"style": "fine\n", ".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    repo.write({".env": "KEY=made-up"})
    journal = tmp_path / "passed"
    journal.write_text(repo.git("rev-parse", "main^{tree}") + "\n")
    shop.check(CHECK.format(journal=journal))

    night = Night(shop, seed)
    night.run()

    assert repo.git("rev-parse", "epic/e") in night.tips
    trees = {repo.git("rev-parse", f"{tip}^{{tree}}") for tip in night.tips}
    assert trees <= set(journal.read_text().split())
    closed = [bead["id"] for bead in repo.gemba("beads", "list") if bead["status"] == "closed"]
    merges = repo.git("log", "--first-parent", "--merges", "--format=%s", "main..epic/e")
    merged = [line.split(": Do ")[1] for line in merges.splitlines()]
    assert closed and sorted(merged) == sorted(closed) == sorted(shop.files() & {*night.beads})
    assert len(night.started) == len(set(night.started))
    assert "made-up" not in repo.git("log", "-p", "-m", "epic/e")
