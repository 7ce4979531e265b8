"""A damaged store, a lost ledger, and a store that the released version wrote."""

import os
import shutil

import pytest

from gemba_tasks.checkpoints import catalog
from gemba_tasks.checkpoints.health import store_problems, verify
from gemba_tasks.checkpoints.retention import prune
from gemba_tasks.checkpoints.store import open_store
from gemba_tasks.checkpoints.writer import export
from gemba_tasks.ledger import database
from gemba_tasks.ledger.checkpoints import list_checkpoints
from tests.checkpoints.helpers import (
    collect_garbage,
    contents,
    failure,
    in_process,
    largest_pack,
    restore,
    spoil,
    take,
)


def lose_the_ledger(repo):
    path = database.ledger_path(repo.project)
    database._connections.by_path.pop(path).close()
    for file in path.parent.glob("ledger.db*"):
        file.unlink()


@pytest.mark.parametrize("size", [200_000, 9 * 2**20], ids=["whole", "in pieces"])
def test_a_restore_does_not_destroy_a_file_whose_saved_copy_has_rotted(repo, size):
    empty = take(repo)
    repo.write({"data": os.urandom(size)})
    later, _ = contents(repo.path), take(repo)
    spoil(largest_pack(repo), silently=True)
    assert "damaged" in store_problems(repo.project)[0][0]
    restore(repo, empty)
    restore(repo, "undo")
    assert contents(repo.path) == later
    assert (store_problems(repo.project), verify(repo.project)["ok"]) == ([], True)


@pytest.mark.parametrize("harm", ["written to", "cut short", "deleted", "index written to"])
def test_the_next_checkpoint_heals_a_pack_that_was_harmed(repo, tmp_path, harm):
    repo.write({"data": os.urandom(200_000)})
    saved, first = contents(repo.path), take(repo)
    pack = largest_pack(repo)
    {
        "written to": lambda: spoil(pack),
        "cut short": lambda: os.truncate(pack, 1000),
        "deleted": pack.unlink,
        "index written to": lambda: spoil(pack.with_suffix(".idx")),
    }[harm]()
    for each in (take(repo, "turn"), first):
        export(repo.project, each.parts[0], tmp_path / each.id)
        assert contents(tmp_path / each.id) == saved


def test_what_only_the_repository_has_is_healed_from_there(repo):
    repo.commit({"deep/old": os.urandom(200_000)})
    saved, before = contents(repo.path), take(repo)
    repo.commit({"deep/old": "replaced"})
    for pack in open_store(repo.project).packs.iterdir():
        if pack.suffix == ".pack" and pack.stat().st_size > 100_000:
            spoil(pack, silently=True)
    assert verify(repo.project)["healed"]
    restore(repo, before)
    assert contents(repo.path) == saved


def test_what_cannot_be_healed_is_never_restored_and_is_reported_until_it_is_dropped(repo):
    whole = take(repo)
    repo.write({"lost": os.urandom(200_000), "spared": "1"})
    damaged = take(repo, label="keep")
    repo.write({"lost": "2", "spared": "2"})
    spoil(largest_pack(repo), silently=True)
    error = failure(restore, repo, damaged)
    assert (error.exit_status, "lost" in error.message) == (3, True)
    assert [each["id"] for each in verify(repo.project)["damaged"]] == [damaged.id]
    restore(repo, damaged, paths=["spared"])
    assert [(repo.path / name).read_text() for name in ("lost", "spared")] == ["2", "1"]
    restore(repo, whole)
    assert damaged.id in store_problems(repo.project)[0][0]
    assert prune(repo.project, damaged=True)["dropped"] == [damaged.id]
    assert (store_problems(repo.project), verify(repo.project)["ok"]) == ([], True)


def test_checkpoints_outlive_the_ledger(repo):
    repo.write({"notes": "precious"})
    saved, first = contents(repo.path), take(repo, label="one")
    lose_the_ledger(repo)
    (repo.path / "notes").unlink()
    second = take(repo)
    assert prune(repo.project) == {"dropped": [], "kept": 2}
    assert list_checkpoints(repo.project) == [second, first]
    lose_the_ledger(repo)
    restore(repo, "one")
    assert contents(repo.path) == saved


def as_format_1(repo):
    store = open_store(repo.project)
    for name in ("records", "seals"):
        shutil.rmtree(store.folder / name)
    (store.folder / "format").write_text("1 sha1\n")


def test_a_store_of_format_1_gets_its_records_from_the_ledger(repo):
    first = take(repo, label="one")
    as_format_1(repo)
    take(repo, "turn")
    assert open_store(repo.project).format == 2
    lose_the_ledger(repo)
    catalog.reconcile(repo.project)
    assert list_checkpoints(repo.project)[1] == first


def test_a_store_of_format_1_whose_ledger_is_lost_gives_up_its_snapshots(repo, tmp_path):
    repo.write({"notes": "precious"})
    saved, _ = contents(repo.path), take(repo)
    as_format_1(repo)
    lose_the_ledger(repo)
    (repo.path / "notes").unlink()
    prune(repo.project)
    (found,) = list_checkpoints(repo.project)
    export(repo.project, found.parts[0], tmp_path / "out")
    assert (found.label, contents(tmp_path / "out")) == ("recovered-1", saved)


def test_a_newer_store_is_refused(repo):
    (open_store(repo.project).folder / "format").write_text("3 sha1\n")
    assert in_process(repo, "print(failure(take, repo).code)").stdout == "store_version\n"


def test_pruning_goes_on_without_a_lost_snapshot_and_says_what_to_do_about_lost_history(repo):
    take(repo)
    store = open_store(repo.project)
    earlier = set(store.packs.iterdir())
    repo.write({"README.md": "only here"})
    take(repo, "turn")
    repo.git("checkout", "-qb", "gone")
    repo.commit({"README.md": "only on this branch"})
    holder = take(repo)
    repo.git("switch", "-q", "main")
    repo.git("branch", "-qD", "gone")
    collect_garbage(repo)
    for pack in set(store.packs.glob("*.pack")) - earlier:
        if holder.head in store.git.run("verify-pack", "-v", pack).decode():
            pack.unlink()
    assert "prune --damaged" in failure(prune, repo.project).fix
    assert prune(repo.project, damaged=True)["dropped"] == [holder.id]
    for pack in store.packs.glob("*.pack"):
        pack.unlink()
    assert prune(repo.project)["kept"] == 2
