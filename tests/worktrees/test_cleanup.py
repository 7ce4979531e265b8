"""What `clean` takes for work, with sessions that are in the ledger only."""

import subprocess
import sys
import time

import pytest

from gemba_tasks.core.settings import load_settings
from gemba_tasks.scm.worktrees import add_worktree
from gemba_tasks.worktrees import cleanup, setup
from gemba_tasks.worktrees.checkout import fill_checkout
from tests.support import kinds
from tests.support.sessions import force, stage_session

TAG = "Signature: 8a477f597d28d172789f06886806bc55"
NPM = """mkdir -p node_modules/a; echo a > node_modules/a/index.js
echo {} > node_modules/.package-lock.json"""
VENV = f"{sys.executable} -m venv --without-pip .venv"
IGNORED = "build/\ndeps/\nout/\nnode_modules/\n.venv/\n.cache/\n__pycache__/\n.env\n"


def finished(repo, script):
    """The worktree of an ended session, which was set up and in which `script` then ran."""
    path = repo.path.parent / "bead-b"
    add_worktree(repo.project, path, "bead/b", "main")
    fill_checkout(repo.project, path)
    session = stage_session(repo, "b", worktree=path)
    setup.set_up(session, load_settings(repo.project))
    subprocess.run(["sh", "-ec", script], cwd=path, check=True)
    force(session, ended_at=time.time(), outcome="completed")
    return path


def reason_to_keep(repo, path):
    [finding] = cleanup.clean(repo.project, dry_run=False, discard_ignored=False)
    assert path.exists() == bool(finding.reason)
    return finding.reason


@pytest.fixture
def project(repo):
    repo.commit(
        {".gitignore": IGNORED, ".worktreeinclude": ".env\n", "test_it.py": "def test(): pass\n"}
    )
    repo.write({".env": "KEY=1"})
    repo.configure(
        '[worktrees]\nsetup = "mkdir deps; echo a > deps/a; touch -t 200001010000 deps/old"'
    )
    return repo


@pytest.mark.parametrize(
    "script",
    [
        f"{sys.executable} -m pytest -q",
        f"mkdir -p out/deep; echo '{TAG}' > out/CACHEDIR.TAG; echo x > out/deep/x",
        f"{NPM}; {VENV}",
        "chmod a-w deps .",
    ],
    ids=["pytest", "tagged", "installed", "read-only"],
)
def test_caches_and_what_was_installed_are_not_work(project, script):
    assert reason_to_keep(project, finished(project, script)) is None


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("mkdir build; echo idea > build/notes", "build/notes"),
        ("echo mine > deps/mine", "deps/mine"),
        ("echo patched >> deps/a", "deps/a"),
        (f"{NPM}; sleep 0.02; echo patched >> node_modules/a/index.js", "node_modules/a/index.js"),
        (f"{VENV}; sleep 0.02; echo idea > .venv/notes", ".venv/notes"),
        (
            "git init -q .cache/own; git -C .cache/own commit -qm Mine --allow-empty",
            ".cache/own/.git",
        ),
        ("echo MORE=2 >> .env", ".env"),
        ("git update-index --assume-unchanged README.md; echo more >> README.md", "README.md"),
    ],
    ids=["build", "added", "edited", "patched", "venv", "repository", "included", "overlooked"],
)
def test_whatever_exists_nowhere_else_is_work(project, script, named):
    assert named in reason_to_keep(project, finished(project, script))


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("true", None),
        ("echo idea > glaze/notes", "such as ext/tiles/glaze/notes"),
        ("echo notes > .git/info/exclude; echo idea > notes", "such as ext/tiles/notes"),
        ("echo blue > colour; git stash -q", "ext/tiles has commits that exist nowhere else"),
        ("git switch -qc mine; git commit -qm Mine --allow-empty; git checkout -q -", "commits"),
    ],
)
def test_work_in_a_submodule_counts(tmp_path, script, reason):
    repo = kinds.submodules(tmp_path).repo
    found = reason_to_keep(repo, finished(repo, f"cd ext/tiles; {script}"))
    assert found is None if reason is None else reason in found


def test_a_file_that_a_filter_has_written_is_unchanged(tmp_path):
    repo = kinds.own_filter(tmp_path).repo
    assert reason_to_keep(repo, finished(repo, "touch vault")) is None


def test_merged_branches_are_offered_and_deleted_when_asked(repo, tmp_path):
    def branch(name, start="main"):
        repo.git("switch", "-qc", name, start)
        repo.commit({name.replace("/", "-"): name})
        repo.git("switch", "-q", "main")

    for name in ("bead/one", "bead/merged", "bead/unmerged", "bead/in-use", "bead/live"):
        branch(name)
    branch("epic/e", "bead/one")
    repo.git("merge", "-q", "--no-edit", "bead/merged", "bead/in-use", "bead/live")
    repo.git("merge", "-q", "--squash", "epic/e")
    repo.git("commit", "-qm", "Squash")
    repo.git("worktree", "add", "-q", str(tmp_path / "side"), "bead/in-use")
    live = stage_session(repo, "live")

    merged = ["bead/merged", "bead/one", "epic/e"]
    assert repo.gemba("clean", "--branches", "--dry-run")["merged"] == merged
    assert "gemba clean --branches" in repo.run("clean").stdout
    assert repo.gemba("clean", "--branches")["deleted"] == merged
    left = repo.git("branch", "--format=%(refname:short)").split()
    assert left == ["bead/in-use", "bead/live", "bead/unmerged", "main"]
    force(live, ended_at=time.time(), outcome="canceled")
