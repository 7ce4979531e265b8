import json
import os
import subprocess
import sys
import time

import pytest

from gemba_tasks.scm.local_health import local_health
from tests.support.repo import Repo


def health_of(repo, checkout=None, base=None):
    return local_health(repo.project, (checkout or repo).path, base)


def codes(health):
    return [problem.code for problem in health.problems]


def every_file(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def cloned(repo, tmp_path):
    repo.git("clone", "-q", "--bare", ".", str(tmp_path / "bare.git"))
    repo.git("clone", "-q", str(tmp_path / "bare.git"), str(tmp_path / "clone"))
    repo.git("remote", "add", "origin", str(tmp_path / "bare.git"))
    return Repo(tmp_path / "clone")


def test_a_clean_checkout_has_no_problems(repo):
    health = health_of(repo, base="main")
    assert (health.clean, health.problems, health.unpushed) == (True, [], 1)
    assert health.summary() == "main; clean; 1 unpushed"


def test_changes_are_counted_by_kind_whatever_the_settings_hide(repo):
    repo.git("config", "status.showUntrackedFiles", "no")
    repo.write({"README.md": "edited", "new dir/a\nb": "", "new dir/# é": "", "staged": ""})
    repo.git("add", "staged")
    report = health_of(repo).as_json()
    assert report["changes"] == {"staged": 1, "modified": 1, "untracked": 2, "conflicted": 0}
    assert report["clean"] is False


@pytest.mark.parametrize("operation", ["merge", "rebase", "cherry-pick"])
def test_an_unfinished_operation_is_named_and_its_fix_ends_it(repo, branch_off, operation):
    work = branch_off()
    repo.commit({"app-1.txt": "other\n"})
    work.git(operation, "main", check=False)
    health = health_of(repo, work)
    assert (health.status.operation, health.status.branch) == (operation, "bead/app-1")
    assert health.status.conflicted == ["app-1.txt"]
    subprocess.run(health.problems[0].fix.splitlines()[-1], shell=True, check=True)
    assert health_of(repo, work).problems == []


def test_a_trial_merge_finds_conflicts_and_changes_no_file(repo, branch_off, tmp_path):
    work = branch_off()
    repo.commit({"other.txt": "x"})
    assert health_of(repo, work, "main").conflicts == []
    repo.commit({"app-1.txt": "other\n"})
    os.utime(work.path / "README.md", (1, 1))
    before = every_file(tmp_path)
    health = health_of(repo, work, "main")
    assert (health.conflicts, codes(health)) == (["app-1.txt"], ["conflicts"])
    assert every_file(tmp_path) == before


def test_a_missing_base_is_unknown_and_not_healthy(repo, branch_off):
    health = health_of(repo, branch_off(), "gone")
    assert health.as_json()["merges_cleanly"] is None
    assert codes(health) == ["merge_unknown"]


def test_ahead_behind_and_unpushed(repo, cloned):
    repo.commit({"theirs": ""})
    repo.git("push", "-q", "origin", "main")
    cloned.commit({"a": ""})
    cloned.commit({"b": ""})
    cloned.git("fetch", "-q")
    report = health_of(cloned).as_json()
    shown = [report[key] for key in ("upstream", "ahead", "behind", "unpushed")]
    assert shown == ["origin/main", 2, 1, 2]
    cloned.git("push", "-q", "origin", "main:refs/heads/elsewhere")
    assert health_of(cloned).unpushed == 0


def test_figures_show_the_age_of_the_last_fetch_that_worked(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{time.time() - 5 * 86400:.0f} +0000")
    repo.git("clone", "-q", ".", str(tmp_path / "clone"))
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    clone = Repo(tmp_path / "clone")
    clone.git("fetch", str(tmp_path / "nowhere"), check=False)
    assert "as of 5 d ago" in health_of(clone).summary()
    clone.git("fetch", "-q")
    assert "5 d" not in health_of(clone).summary()


def test_a_repository_with_no_commit_and_a_detached_head_are_reported(repo, tmp_path):
    repo.git("init", "-q", str(tmp_path / "new"))
    assert codes(health_of(Repo(tmp_path / "new"), base="main")) == ["no_commits"]
    repo.git("checkout", "-q", "--detach")
    assert codes(health_of(repo)) == ["detached"]


def test_a_deleted_worktree_is_unknown(repo):
    health = local_health(repo.project, repo.path / "gone")
    assert (health.clean, codes(health)) == (None, ["worktree_gone"])
    assert health.summary().startswith("unknown")


def test_source_analysis(repo):
    def status(content):
        repo.write({".gitnexus/meta.json": content})
        return health_of(repo).analysis

    assert health_of(repo).analysis == "missing"
    current = json.dumps({"lastCommit": repo.git("rev-parse", "HEAD")})
    assert status("\ufeff" + current + "\r\n") == "current"
    assert status(json.dumps({"lastCommit": "1" * 40})) == "stale"
    assert {status(bad) for bad in ("{", "[]", '{"lastCommit": ""}', b"\xff")} == {"unavailable"}
    repo.write({"README.md": "edited"})
    assert status(current) == "stale"


@pytest.mark.parametrize("change", ["edited", "untracked", "staged"])
def test_a_dirty_submodule_is_seen_without_running_its_configuration(
    repo, branch_off, tmp_path, change
):
    library = Repo.create(tmp_path / "library")
    work = branch_off()
    work.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.path), "lib")
    work.git("commit", "-q", "-m", "Add a submodule")
    assert health_of(repo, work).clean

    nested = Repo(work.path / "lib")
    size = len((nested.path / "README.md").read_text())
    nested.write({"README.md" if change == "edited" else "new": "x" * size})
    if change == "staged":
        nested.git("add", "new")
    mark = tmp_path / "ran"
    nested.git("config", "filter.note.clean", f"touch {mark}; cat")
    with open(nested.git("rev-parse", "--git-path", "info/attributes"), "w") as attributes:
        attributes.write("* filter=note\n")
    os.utime(nested.path / "README.md", (1, 1))

    assert health_of(repo, work).status.modified == ["lib"]
    assert not mark.exists()
    work.git("status")
    assert mark.exists(), "plain git status runs it"


def test_a_rewritten_git_file_does_not_steer_git(repo, branch_off, tmp_path):
    work, other = branch_off(), Repo.create(tmp_path / "other", branch="other")
    (work.path / ".git").write_text(f"gitdir: {other.path}/.git\n")
    health = health_of(repo, work)
    assert (health.status.branch, health.clean) == ("bead/app-1", True)


def test_local_checks_load_no_heavy_library():
    script = (
        "import sys, gemba_tasks.scm.local_health\n"
        "print([name for name in ('prefect', 'github', 'git') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
