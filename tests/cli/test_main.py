import subprocess
import sys

import pytest

from gemba_tasks.cli.table import COMMANDS
from gemba_tasks.core.text import fenced, printable
from gemba_tasks.scm.branches import default_branch
from tests.support.repo import Repo


def test_every_command_has_help_and_none_imports_prefect():
    names = [name for commands in COMMANDS.values() for name in commands]
    program = (
        "import sys; from gemba_tasks.cli.main import build_app\n"
        "for name in sys.argv[1:]: build_app()([name, '--help'])\n"
        "assert 'prefect' not in sys.modules"
    )
    shown = subprocess.run([sys.executable, "-c", program, *names], capture_output=True, text=True)

    assert shown.returncode == 0, shown.stderr
    assert all(f"gemba {name}" in shown.stdout for name in names)


def test_wrong_usage_exits_2_with_the_fix(repo):
    assert "--help" in repo.refused("status", "--nope", status=2)["fix"]
    assert "Traceback" not in repo.run("frobnicate", status=2).stderr


def test_a_folder_that_is_no_repository_and_one_with_no_commit_are_refused(tmp_path):
    folder = Repo(tmp_path)
    assert "git init" in folder.refused("dispatch", "app-1")["fix"]
    folder.git("init", "-q")
    assert folder.refused("dispatch", "app-1")["code"] == "no_commit"


def test_commands_work_from_any_folder_of_any_worktree(repo, tmp_path):
    repo.add_bead("app-1")
    repo.git("worktree", "add", "-q", tmp_path / "other")
    (tmp_path / "other/deep").mkdir()

    listed = Repo(tmp_path).gemba("beads", "list", "-C", "other/deep")

    assert [bead["id"] for bead in listed] == ["app-1"]


def test_the_default_branch_is_the_remotes_whatever_is_checked_out(tmp_path):
    origin = Repo.create(tmp_path / "origin", branch="stable")
    origin.git("clone", "-q", ".", "../clone")
    clone = Repo(tmp_path / "clone")
    clone.git("switch", "-qc", "main")

    assert default_branch(clone.project) == "stable"


@pytest.mark.parametrize(
    "escape", ["\x1b[2J", "\x1b]52;c;aGk=\x07", "\x9b", "\x1bc", "\r", "\u202e"]
)
def test_escape_sequences_are_dropped(escape):
    assert printable(f"a{escape}b\n") == "ab\n"


def test_text_cannot_leave_its_fence():
    assert fenced("```\n![x](http://x)").startswith("````text\n```\n")
