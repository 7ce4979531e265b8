"""Checkpoints and restores in this process, and a plain reading of a folder to compare with."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

from gemba_tasks.checkpoints.capture import checkpoint_worktree
from gemba_tasks.checkpoints.store import open_store
from gemba_tasks.core.errors import GembaError
from gemba_tasks.ledger import database
from gemba_tasks.rollback.planning import plan_restore
from gemba_tasks.rollback.request import RestoreRequest
from gemba_tasks.rollback.restore import confirm_restore
from tests.support.repo import Repo
from tests.support.tools import CHECKOUT


def take(repo, trigger="manual", worktree=None, **options):
    return checkpoint_worktree(repo.project, worktree or repo.path, trigger=trigger, **options)


def plan(repo, target, **options):
    return plan_restore(repo.project, RestoreRequest(getattr(target, "id", target), **options))


def restore(repo, target, **options):
    """Plan and confirm, and return the plan."""
    planned = plan(repo, target, **options)
    assert confirm_restore(repo.project, planned["nonce"])["left_alone"] == []
    return planned


def actions(planned):
    return {change["path"]: change["action"] for change in planned["changes"]}


def left_alone(planned):
    return {each["path"] for each in planned["untouched"]}


def failure(function, *args, **options):
    with pytest.raises(GembaError) as caught:
        function(*args, **options)
    return caught.value


def backdate(repo, checkpoint, moment):
    sql = "UPDATE checkpoints SET created_at = ? WHERE id = ?"
    database.query(repo.project, sql, moment, checkpoint.id)


def contents(root, skip=(".git",)):
    """Every path, with its link target, or its executable bit and bytes."""
    found = {}
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in skip]
        for path in (Path(folder, name) for name in subfolders + files if name not in skip):
            if path.is_symlink():
                value = ("link", os.readlink(path))
            elif path.is_file():
                value = (bool(path.stat().st_mode & 0o100), path.read_bytes())
            else:
                value = "folder" if path.is_dir() else "special"
            found[str(path.relative_to(root))] = value
    return found


def index_of(repo):
    return repo.git("ls-files", "--stage", "-v")


def in_process(repo, code, under=(), **options):
    """Run Python with `repo` and these helpers defined, as another Gemba process would."""
    start = (
        "import os, sys; from tests.checkpoints.helpers import *;"
        f"from tests.support.repo import Repo; repo = Repo(Path({str(repo.path)!r}))\n"
    )
    command = [*under, sys.executable, "-c", start + textwrap.dedent(code)]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, **options)


def bead_worktree(repo, bead="app-1"):
    place = Path(f"{repo.path}.worktrees") / f"bead-{bead}"
    repo.git("worktree", "add", "-q", "-b", f"bead/{bead}", place)
    return Repo(place)


def confirm_and_die(repo, nonce, event, name):
    """Kill the restore just as it is about to do `event` to a path that ends in `name`."""
    code = f"""
        def die(event, args):
            if event == {event!r} and any(str(arg).endswith({name!r}) for arg in args):
                os.kill(os.getpid(), 9)
        sys.addaudithook(die)
        confirm_restore(repo.project, {nonce!r})
        """
    done = in_process(repo, code)
    assert done.returncode == -signal.SIGKILL, done.stderr


def refs_of(repo):
    """Every branch, tag and stash entry."""
    named = repo.git("for-each-ref", "refs/heads", "refs/tags").splitlines()
    return named + repo.git("stash", "list", "--format=%H %gs").splitlines()


def collect_garbage(repo):
    repo.git("reflog", "expire", "--expire=now", "HEAD")
    for branch in repo.git("for-each-ref", "--format=%(refname)", "refs/heads").split():
        repo.git("reflog", "expire", "--expire=now", branch, check=False)  # It may have none.
    repo.git("gc", "-q", "--prune=now")


def largest_pack(repo):
    await_tidying()
    return max(open_store(repo.project).packs.glob("*.pack"), key=lambda pack: pack.stat().st_size)


def spoil(file, *, silently=False, where=0.5):
    """Flip a byte. A failing disk does so `silently`, leaving the file's time as it was."""
    was, data = file.stat(), bytearray(file.read_bytes())
    data[int(len(data) * where)] ^= 0xFF
    file.chmod(0o600)
    file.write_bytes(data)
    if silently:
        os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))


def await_tidying():
    for thread in threading.enumerate():
        if thread.name == "checkpoint packs":
            thread.join()
