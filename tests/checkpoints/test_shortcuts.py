"""Notifications, the index's word and the parallel sweep never cost exactness."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gemba_tasks.checkpoints import inotify
from gemba_tasks.checkpoints.capture import warm_worktree, worktree_moved
from gemba_tasks.checkpoints.compare import changed_files
from gemba_tasks.checkpoints.health import verify
from gemba_tasks.checkpoints.retention import prune
from gemba_tasks.checkpoints.scan_cache import WORTH_SWEEPING, cache_path
from gemba_tasks.checkpoints.store import open_store
from gemba_tasks.checkpoints.writer import export
from tests.checkpoints.helpers import bead_worktree, contents, in_process, restore, take
from tests.support.repo import Repo

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")


def changed_in_turn(repo, earlier, trigger="turn"):
    return [
        each["path"] for each in changed_files(repo.project, earlier.id, take(repo, trigger).id)
    ]


def settled(repo):
    """A checkpoint that trusts every file's status, as they are older than a clock tick."""
    time.sleep(0.05)
    return take(repo, "turn")


@linux_only
def test_a_turn_opens_only_the_folders_that_changed(repo):
    repo.commit({"a/b/file": "1", "c/d/file": "1"})
    done = in_process(
        repo,
        """
        take(repo, "dispatch")
        repo.write({"a/b/file": "2"})
        opened = []
        sys.addaudithook(lambda event, args: event == "open" and opened.append(args[0]))
        take(repo, "turn")
        print(*(name for name in "abcd" if name in opened))
        """,
    )
    assert done.stdout.split() == ["a", "b"], done.stderr


@linux_only
@pytest.mark.parametrize("room", ["_allowance = lambda: 2", "_queue = lambda: -1"])
def test_without_enough_watches_a_turn_scans(repo, room):
    repo.commit({f"{name}/file": "1" for name in "abcd"})
    done = in_process(
        repo,
        f"""
        from gemba_tasks.checkpoints import compare, inotify
        inotify.{room}
        first = take(repo, "dispatch")
        repo.write({{name + "/file": "2" for name in "abcd"}})
        print(len(compare.changed_files(repo.project, first.id, take(repo, "turn").id)))
        """,
    )
    assert done.stdout == "4\n", done.stderr


@linux_only
def test_more_events_than_the_kernel_queues_lose_no_change(repo):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if limit > 20_000:
        pytest.skip("the queue is too long to fill")
    repo.commit({"a/file": "1"})
    earlier = settled(repo)
    for _ in range(limit + 1):  # Removing a watch queues an event.
        number = inotify._libc().inotify_add_watch(inotify._queue(), bytes(repo.path / ".git"), 2)
        inotify._libc().inotify_rm_watch(inotify._queue(), number)
    repo.write({"a/file": "2"})
    assert changed_in_turn(repo, earlier) == ["a/file"]


def test_a_write_through_a_hard_link_is_seen(repo, tmp_path):
    repo.commit({"a/file": "1", "b/file": "1"})
    (tmp_path / "other-name").hardlink_to(repo.path / "a/file")
    earlier = settled(repo)
    (tmp_path / "other-name").write_text("2")
    (repo.path / "twin").hardlink_to(repo.path / "b/file")
    repo.write({"twin": "2"})
    assert changed_in_turn(repo, earlier) == ["a/file", "b/file", "twin"]


@linux_only
def test_writes_through_a_memory_map_are_seen(repo):
    repo.commit({"db/pages": "0"})
    program = (
        "import mmap, sys; file = open('db/pages', 'r+b'); pages = mmap.mmap(file.fileno(), 0)\n"
        "for line in sys.stdin.buffer: pages[0] = line[0]; print(flush=True)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", program], cwd=repo.path, **pipes) as writer:
        for digit in (b"1\n", b"2\n"):
            earlier = settled(repo)
            writer.stdin.write(digit)
            writer.stdout.readline()
            assert changed_in_turn(repo, earlier) == ["db/pages"]


def test_a_change_of_rules_or_of_the_index_reaches_quiet_folders(repo):
    repo.write({".git/info/exclude": "*.a\n", ".gitignore": "*.b\n*.c\n"})
    repo.write({"x/y/1.a": "", "x/y/2.b": "", "x/y/3.c": ""})
    earlier = settled(repo)
    repo.git("add", "-f", "x/y/3.c")
    assert changed_in_turn(repo, earlier) == ["x/y/3.c"]
    repo.write({".git/info/exclude": ""})
    assert "x/y/1.a" in changed_in_turn(repo, earlier)
    repo.write({".gitignore": ""})
    assert "x/y/2.b" in changed_in_turn(repo, earlier)


def test_a_scan_by_another_process_or_a_ruined_memory_loses_no_change(repo):
    repo.commit({"a/file": "1"})
    earlier = settled(repo)
    repo.write({"a/file": "2"})
    assert in_process(repo, "take(repo)").returncode == 0
    repo.write({"a/file": "1"})
    assert changed_in_turn(repo, earlier) == []
    cache_path(open_store(repo.project), repo.path).write_bytes(b"ruined" * 999)
    repo.write({"a/file": "3"})
    assert changed_in_turn(repo, earlier) == ["a/file"]


def test_a_warmed_worktree_can_be_moved(repo):
    repo.commit({"a/file": "1"})
    earlier, spare = take(repo), bead_worktree(repo)
    warm_worktree(repo.project, spare.path)
    moved = Repo(spare.path.with_name("moved"))
    repo.git("worktree", "move", spare.path, moved.path)
    worktree_moved(repo.project, spare.path, moved.path)
    moved.write({"a/file": "2"})
    later = take(repo, "dispatch", worktree=moved.path)
    assert changed_files(repo.project, earlier.id, later.id) == [
        {"path": "a/file", "action": "modify"}
    ]


@pytest.mark.parametrize("packed", [True, False])
def test_a_large_repository_is_exact_although_most_files_are_never_read(repo, tmp_path, packed):
    repo.git("config", "filter.upper.clean", "tr a-z A-Z")
    repo.git("config", "core.trustctime", "false")
    repo.write({f"folder-{n % WORTH_SWEEPING}/file-{n}": str(n) for n in range(1300)})
    repo.write({".gitattributes": "*.up filter=upper\n* text=auto\n", "a.up": "lower"})
    repo.write({"crlf": b"a\r\n", "sly": "1"})
    time.sleep(0.05)
    repo.git("add", ".")
    repo.git("commit", "-qm", "Many files")
    if packed:
        repo.git("gc", "-q")

    def change_slyly(name):
        was = (repo.path / name).stat()
        repo.write({name: b"x" * was.st_size})
        os.utime(repo.path / name, ns=(was.st_atime_ns, was.st_mtime_ns))

    change_slyly("sly")
    saved, before = contents(repo.path), take(repo)
    change_slyly("folder-7/file-7")
    # No event reports a write through a name made outside, so only the sweep can find it.
    (tmp_path / "other-name").hardlink_to(repo.path / "folder-9/file-9")
    (tmp_path / "other-name").write_text("x")
    assert len(restore(repo, before)["changes"]) == 2
    assert contents(repo.path) == saved
    prune(repo.project)
    shutil.rmtree(repo.path / ".git")
    prune(repo.project)
    export(repo.project, before.parts[0], tmp_path / "out")
    assert contents(tmp_path / "out") == saved
    assert verify(repo.project)["ok"]
