"""Kills, full disks and damage."""

import pytest

from gemba_tasks.checkpoints.health import verify
from gemba_tasks.checkpoints.scan_cache import cache_path
from gemba_tasks.checkpoints.store import open_store
from gemba_tasks.ledger.checkpoints import list_checkpoints
from gemba_tasks.rollback.recovery import recover_interrupted_restore
from gemba_tasks.rollback.restore import confirm_restore
from tests.checkpoints.helpers import (
    confirm_and_die,
    contents,
    failure,
    in_process,
    index_of,
    plan,
    restore,
    take,
)

# No file may grow past 1 MB, which a program meets just as it meets a full disk.
NO_ROOM = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))\n"


@pytest.fixture
def planned(repo):
    """A plan that creates, changes and deletes files, and moves the index and the branch."""
    repo.commit({"first": "1", "second/inner": "1", "third": "1"})
    saved, before = (contents(repo.path), index_of(repo)), take(repo)
    repo.git("rm", "-qr", "second")
    repo.commit({"first": "2", "second": "2", "third": "2", "extra": "2"})
    return plan(repo, before, head=True)["nonce"], saved


@pytest.mark.parametrize(
    ("event", "name"),
    [("os.remove", "extra"), ("os.rename", "third"), ("os.rename", ".git/index")],
)
def test_a_killed_restore_is_finished_by_the_next_command(repo, planned, event, name):
    nonce, saved = planned
    later = contents(repo.path), index_of(repo)
    confirm_and_die(repo, nonce, event, name)
    assert "is now finished" in recover_interrupted_restore(repo.project)
    assert (contents(repo.path), index_of(repo)) == saved
    assert repo.git("status", "--short") == ""
    assert recover_interrupted_restore(repo.project) is None
    assert confirm_restore(repo.project, nonce)["undo_checkpoint"]
    restore(repo, "undo")
    assert (contents(repo.path), index_of(repo)) == later


def test_a_restore_killed_before_it_began_leaves_no_lock(repo, planned):
    later = contents(repo.path, skip=())
    memory = cache_path(open_store(repo.project), repo.path)
    confirm_and_die(repo, planned[0], "sqlite3.connect", memory.name)
    assert (repo.path / ".git/index.lock").exists()
    assert recover_interrupted_restore(repo.project) is None
    assert contents(repo.path, skip=()) == later


def test_recovery_keeps_what_was_edited_since_the_kill(repo, planned):
    confirm_and_die(repo, planned[0], "os.rename", "third")
    repo.write({"third": "edited after the kill"})
    assert "third" in recover_interrupted_restore(repo.project)
    assert (repo.path / "third").read_text() == "edited after the kill"


def test_a_restore_that_fails_late_is_undone(repo, planned):
    later = contents(repo.path), index_of(repo)
    repo.write({".git/refs/heads/main.lock": ""})
    assert "was undone" in failure(confirm_restore, repo.project, planned[0]).message
    assert (contents(repo.path), index_of(repo)) == later
    assert recover_interrupted_restore(repo.project) is None


def test_a_full_disk_fails_a_capture_and_the_next_one_is_whole(repo):
    first = take(repo)
    done = in_process(
        repo,
        f"""
        import resource
        take(repo, "dispatch")
        repo.write({{"a/noise": os.urandom(2 * 10**6)}})
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, -1))
        print(failure(take, repo, "turn").code)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        from gemba_tasks.checkpoints.compare import changed_files
        print(changed_files(repo.project, {first.id!r}, take(repo, "turn").id)[0]["path"])
        """,
    )
    assert done.stdout.split() == ["disk_full", "a/noise"], done.stderr
    assert (len(list_checkpoints(repo.project)), verify(repo.project)["ok"]) == (3, True)


def test_a_full_disk_stops_a_restore_before_it_changes_anything(repo):
    repo.write({"a": "1", "large": bytes(2 * 10**6)})
    before = take(repo)
    repo.write({"a": "2", "large": "", "new": ""})
    later, nonce = contents(repo.path, skip=()), plan(repo, before)["nonce"]
    done = in_process(repo, f"{NO_ROOM}print(failure(confirm_restore, repo.project, {nonce!r}))")
    assert "was undone" in done.stdout, done.stderr
    assert contents(repo.path, skip=()) == later


def test_objects_are_synced_before_the_record_that_names_them(repo):
    take(repo)
    repo.write({"new": "x"})
    done = in_process(
        repo,
        """
        from gemba_tasks.ledger import checkpoints
        def trace(frame, event, function):
            if event == "call" and frame.f_code is checkpoints.record.__code__:
                print("record")
            elif event == "c_return" and function is os.fsync:
                print(frame.f_back.f_locals["path"].name)
        sys.setprofile(trace)
        take(repo)
        """,
    )
    assert done.stdout.split() == ["draft.pack", "draft.idx", "pack", "record"], done.stderr
