import json
import os
import subprocess

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.checkpoints.capture import checkpoint_project
from gemba_tasks.ledger import database
from gemba_tasks.ledger.audit import trail
from gemba_tasks.rollback.restore import confirm_restore
from gemba_tasks.rollback.wording import describe_plan
from tests.checkpoints.helpers import (
    actions,
    bead_worktree,
    contents,
    failure,
    in_process,
    left_alone,
    plan,
    restore,
    take,
)
from tests.support import tools


@pytest.fixture
def wrecked(repo):
    """A checkpoint, after which two files changed."""
    repo.commit({"src/a": "1", "src/b": "1"})
    before = take(repo)
    repo.write({"src/a": "2", "README.md": "2"})
    return before


def test_a_plan_changes_nothing_and_confirming_twice_returns_the_first_result(repo, wrecked):
    everything, untouched = contents(repo.path, skip=()), (repo.path / "src/b").stat()
    planned = plan(repo, wrecked)
    assert contents(repo.path, skip=()) == everything
    first = confirm_restore(repo.project, planned["nonce"])
    assert (repo.path / "src/b").stat().st_ctime_ns == untouched.st_ctime_ns
    repo.write({"src/a": "3"})
    assert confirm_restore(repo.project, f" {planned['nonce'].upper()}\n") == first
    assert (repo.path / "src/a").read_text() == "3"


@pytest.mark.parametrize(
    "change",
    [
        lambda repo: repo.write({"src/elsewhere": "x"}),
        lambda repo: repo.git("add", "src/a"),
        lambda repo: repo.git("commit", "--allow-empty", "-m", "Moved"),
        lambda repo: database.query(repo.project, "UPDATE restores SET expires_at = 1"),
    ],
    ids=["a file", "the index", "HEAD", "time"],
)
def test_a_nonce_is_void_after_a_change(repo, wrecked, change):
    planned = plan(repo, wrecked, paths=["src"])
    change(repo)
    everything = contents(repo.path, skip=())
    assert failure(confirm_restore, repo.project, planned["nonce"]).exit_status == 3
    assert contents(repo.path, skip=()) == everything


def test_the_audit_trail_has_plans_restores_and_refusals(repo, wrecked):
    restore(repo, wrecked)
    failure(confirm_restore, repo.project, "made-up")
    failure(plan, repo, "never heard of it")
    entries = trail(repo.project)[::-1]
    assert [e["outcome"].split()[0] for e in entries] == ["planned", "restored", *["refused:"] * 2]
    assert (entries[1]["who"], wrecked.id in entries[1]["resolved"]) == ("tester", True)


def test_path_restores_only_those_files_and_undo_only_those_too(repo, wrecked):
    repo.git("add", ".")
    assert actions(restore(repo, wrecked, paths=["./src/"])) == {"src/a": "modify"}
    assert repo.git("status", "--short") == "M  README.md"
    repo.write({"README.md": "3"})
    assert actions(restore(repo, "undo")) == {"src/a": "modify"}
    assert failure(plan, repo, wrecked, paths=["scr"]).code == "no_such_path"
    assert failure(plan, repo, wrecked, paths=["../x"]).code == "bad_path"


def test_restoring_to_a_commit_converts_as_git_would_and_leaves_untracked_files(repo):
    repo.commit({".gitattributes": "*.bat eol=crlf\n", "run.bat": b"a\r\n"})
    commit = repo.commit({"freed": "1", "hidden": "1", "spot": "1"})
    repo.git("rm", "-q", "freed", "hidden", "spot")
    tip = repo.commit({"run.bat": b"b\r\n", "added/later": "x"})
    repo.write({"notes": "mine", "freed": "mine", "hidden": "mine", "spot/x": "mine"})
    repo.write({".git/info/exclude": "hidden\n"})
    later = contents(repo.path)
    planned = restore(repo, commit[:8])
    assert actions(planned) == {"run.bat": "modify", "added/later": "delete"}
    assert left_alone(planned) == {"freed", "hidden", "spot"}
    assert (repo.path / "run.bat").read_bytes() == b"a\r\n"
    assert repo.git("rev-parse", "HEAD") == tip
    restore(repo, "undo")
    assert contents(repo.path) == later


def test_head_moves_the_branch_and_undo_outlives_garbage_collection(repo):
    before = take(repo)
    tip = repo.commit({"new": "x"}, "The agent's work")
    planned = restore(repo, before, head=True)
    assert "The agent's work" in planned["heads"][0]["dropped"][0]
    assert (repo.git("rev-parse", "main"), repo.git("status", "--short")) == (before.head, "")
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "-q", "--prune=now")
    restore(repo, "undo")
    assert (repo.git("rev-parse", "main"), repo.git("status", "--short")) == (tip, "")
    repo.git("fsck")


def test_head_never_moves_over_a_pushed_commit_or_on_another_branch(repo, tmp_path):
    before = take(repo)
    tip = repo.commit({"new": "x"})
    planned = plan(repo, before, head=True)
    repo.git("init", "-q", "--bare", tmp_path / "remote")
    repo.git("remote", "add", "origin", tmp_path / "remote")
    repo.git("push", "-q", "origin", "main")
    assert "pushed" in failure(confirm_restore, repo.project, planned["nonce"]).message
    assert "pushed" in failure(plan, repo, before, head=True).message
    repo.git("switch", "-qc", "other")
    assert "taken on main" in failure(plan, repo, before, head=True).message
    assert repo.git("rev-parse", "main") == tip


def test_a_project_restore_covers_worktrees_and_bead_states_and_deletes_no_bead(repo):
    def statuses():
        lines = (repo.path / ".beads/issues.jsonl").read_text().splitlines()
        return {bead["id"]: bead["status"] for bead in map(json.loads, lines)}

    repo.add_bead("app-1")
    bead, beads = bead_worktree(repo), open_store(repo.project)
    before = checkpoint_project(repo.project, trigger="manual")
    beads.close("app-1", "done")
    repo.add_bead("app-2")
    repo.write({"README.md": "wrecked"})
    bead.write({"README.md": "wrecked"})
    planned = plan(repo, before, whole_project=True)
    assert planned["beads"] == [{"id": "app-1", "from": "closed", "to": "open"}]
    beads.comment("app-2", "Bookkeeping does not void the nonce.")
    confirm_restore(repo.project, planned["nonce"])
    assert statuses() == {"app-1": "open", "app-2": "open"}
    assert contents(bead.path)["README.md"] == (False, b"A sample project.\n")
    restore(repo, "undo")
    assert statuses() == {"app-1": "closed", "app-2": "open"}
    assert contents(bead.path)["README.md"] == contents(repo.path)["README.md"]
    assert actions(restore(repo, before)) == {"README.md": "modify"}
    assert statuses() == {"app-1": "closed", "app-2": "open"}


def test_another_worktrees_checkpoint_is_refused_with_the_way_to_restore_it(repo):
    bead = bead_worktree(repo)
    error = failure(plan, repo, take(repo, worktree=bead.path))
    assert (error.code, f"-C {bead.path}" in error.fix) == ("other_scope", True)


def test_wrecked_settings_do_not_stop_the_restore_that_mends_them(repo):
    before = take(repo)
    repo.configure("not toml")
    assert actions(restore(repo, before)) == {".gemba/config.toml": "delete"}


def test_a_path_restore_is_not_voided_by_other_files(repo, wrecked):
    planned = plan(repo, wrecked, paths=["src"])
    repo.write({"server.log": "more", "README.md": "3"})
    repo.git("add", "README.md")
    confirm_restore(repo.project, planned["nonce"])
    assert repo.git("status", "--short") == "M  README.md\n?? server.log"


def test_a_plan_lists_the_commits_whose_changes_it_undoes(repo):
    before = take(repo)
    repo.commit({"a": "1"}, "Add a")
    repo.commit({"b": "1"}, "Add b")
    assert [each["subject"] for each in plan(repo, before)["commits"]] == ["Add b", "Add a"]
    planned = plan(repo, before, paths=["a"])
    assert [each["subject"] for each in planned["commits"]] == ["Add a"]
    assert " Add a\n\nIn all: 1 file." in describe_plan(planned)


def test_read_only_folders_are_restored_and_stay_read_only(repo):
    repo.write({"cache/mod/kept": "1", "cache/gone/file": "1"})
    saved = contents(repo.path)
    subprocess.run(["chmod", "-R", "a-w", repo.path / "cache"], check=True)
    before = take(repo)
    script = "chmod -R u+w .; rm -r gone; echo 2 > mod/kept; mkdir new; touch new/x; chmod -R a-w ."
    subprocess.run(["sh", "-ec", script], cwd=repo.path / "cache", check=True)
    # Root may write anywhere, unless it gives that right up.
    bound = [tools.require("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    done = in_process(repo, f"restore(repo, {before.id!r})", under=bound)
    assert (done.stderr, contents(repo.path)) == ("", saved)
    folders = [repo.path / "cache" / name for name in ("", "mod", "gone")]
    assert [folder.stat().st_mode & 0o222 for folder in folders] == [0, 0, 0]
    subprocess.run(["chmod", "-R", "u+w", repo.path / "cache"], check=True)
