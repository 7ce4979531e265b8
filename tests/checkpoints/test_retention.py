import os
import shutil
import time
from dataclasses import replace

from gemba_tasks.checkpoints import nightly, packs
from gemba_tasks.checkpoints.health import store_problems, verify
from gemba_tasks.checkpoints.retention import DAY, expired, prune
from gemba_tasks.checkpoints.store import open_store
from gemba_tasks.ledger.checkpoints import list_checkpoints
from tests.checkpoints.helpers import backdate, contents, failure, restore, take


def test_checkpoints_thin_with_age(repo):
    model = take(repo)
    now = model.created_at
    half_hourly = [replace(model, id=str(n), created_at=now - n * 1800) for n in range(48 * 500)]
    dropped = {each.id for each in expired(half_hourly, set(), now)}
    ages = [(now - each.created_at) / DAY for each in half_hourly if each.id not in dropped]
    bands = {(0, 2): 96, (3, 6): 72, (10, 50): 40, (100, 240): 20, (370, 492): 4}
    for (start, end), number in bands.items():
        assert abs(sum(start <= age < end for age in ages) - number) <= 1


def test_pruning_frees_space_but_keeps_labels_and_the_way_back(repo):
    repo.write({"file": os.urandom(2**20)})
    plain = take(repo)
    repo.write({"file": "labelled"})
    labelled = take(repo, label="keep")
    repo.write({"file": "before the restore"})
    later = contents(repo.path)
    restore(repo, labelled)
    take(repo)
    old = time.time() - 20 * DAY
    for each in list_checkpoints(repo.project):
        backdate(repo, each, old)
    assert prune(repo.project, dry_run=True) == prune(repo.project)
    assert [each.trigger for each in list_checkpoints(repo.project)] == [
        "manual",
        "restore",
        "manual",
    ]
    assert plain.id not in [each.id for each in list_checkpoints(repo.project)]
    assert sum(pack.stat().st_size for pack in packs.own_packs(open_store(repo.project))) < 20_000
    assert verify(repo.project)["ok"]
    restore(repo, "undo")
    assert contents(repo.path) == later


def test_three_missed_nights_are_caught_up_once(repo):
    assert nightly.is_owed(repo.project, time.time() + DAY + 3600)
    backdate(repo, take(repo, "nightly"), time.time() - 3 * DAY)
    assert nightly.missed()
    assert [bool(nightly.take_nightly(repo.project)) for _ in range(3)] == [True, False, False]


def test_a_project_may_have_its_own_time_or_none(repo):
    backdate(repo, take(repo, "nightly"), time.time() - 3 * 3600)
    for hours_ago, owed in ((4, False), (2, True), (None, False)):
        when = hours_ago and time.strftime("%H:%M", time.localtime(time.time() - hours_ago * 3600))
        repo.write({".gemba/config.toml": f'[checkpoints]\nnightly = "{when or "off"}"'})
        assert nightly.is_owed(repo.project, time.time()) == owed


def test_an_empty_store_can_be_pruned_and_verified(repo):
    assert prune(repo.project) == {"dropped": [], "kept": 0}
    assert verify(repo.project)["ok"]


def test_automatic_checkpoints_thin_quickly_and_displace_no_other(repo):
    model = take(repo)
    now = model.created_at
    minutes = [
        replace(model, id=str(n), trigger="auto", created_at=now - n * 60) for n in range(43200)
    ]
    manual = replace(model, created_at=now - 20 * DAY - 1)
    known = sorted([*minutes, manual], key=lambda each: -each.created_at)
    kept = {each.id for each in known} - {each.id for each in expired(known, set(), now)}
    assert {manual.id, *map(str, range(120))} <= kept
    assert len(kept) < 120 + 22 * 6 + 6 * 24 + 23 + 10


def test_a_beads_checkpoints_go_in_the_end(repo):
    model = take(repo)
    now, main = model.created_at, model.parts[0]

    def kept(days, **facts):
        parts = [[main._replace(worktree=repo.path / str(n))] for n in range(100)]
        parts = [[main, *each] for each in parts] if "scope" in facts else parts
        known = [replace(model, created_at=now - days * DAY, parts=p, **facts) for p in parts]
        return len(known) - len(expired(known, set(), now))

    assert [kept(days, session_id="s") for days in (30, 90)] == [100, 0]
    assert [kept(days, scope="project") for days in (30, 90)] == [100, 1]


def test_the_cap_drops_automatic_checkpoints_first_and_never_a_labelled_one(repo):
    repo.configure("[checkpoints]\nmax_store_mb = 2")
    taken = []
    for trigger, label in [("manual", "keep"), ("manual", None), *[("auto", None)] * 4]:
        repo.write({"data": os.urandom(2**19)})
        taken.append(take(repo, trigger, label=label).id)
    assert "over its cap" in store_problems(repo.project)[0][0]
    assert prune(repo.project, thorough=False)["dropped"] == taken[2:5][::-1]
    assert (store_problems(repo.project), verify(repo.project)["ok"]) == ([], True)


def test_a_large_capture_leaves_the_last_of_the_disk_free(repo, monkeypatch):
    take(repo)
    usage = shutil.disk_usage(repo.path)._replace(free=205 * 2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    repo.write({"data": os.urandom(9 * 2**20)})
    assert failure(take, repo).code == "disk_full"
