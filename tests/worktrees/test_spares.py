from pathlib import Path

import pytest

from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_a_large_repository_gets_a_spare_that_is_used_only_as_it_was_made(service, repo):
    repo.write({f"src/{'x' * 200}/{'y' * 200}-{number}": "" for number in range(2500)})
    repo.git("add", "src")
    repo.git("commit", "-qm", "Many files")
    for bead in ("app-1", "app-2", "app-3"):
        repo.add_bead(bead)
    repo.add_agent("writer", "touch work")
    spare = Path(f"{repo.path}.worktrees/.gemba-spare")

    def ready():
        wait_for((repo.project.state / "spare.ready").exists, "a spare")
        return spare.stat().st_ino

    repo.gemba("dispatch", "app-1", "--wait")
    made = ready()
    newer = repo.commit({"README.md": "Changed since."})
    used = Path(repo.gemba("dispatch", "app-2", "--wait")["worktree"])

    assert used.stat().st_ino == made and (used / "README.md").read_text() == "Changed since."
    assert repo.git("diff", "--name-only", newer, "bead/app-2") == "work"

    ready()
    (spare / "mine.txt").write_text("someone's")
    repo.gemba("dispatch", "app-3", "--wait")
    assert repo.git("diff", "--name-only", newer, "bead/app-3") == "work"
    assert str(spare) not in repo.gemba("clean")["removed"]
    (spare / "mine.txt").unlink()
    assert repo.gemba("clean")["removed"] == [str(spare)]
