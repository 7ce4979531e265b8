import os
import time
from dataclasses import replace

from gemba_tasks.checkpoints import nightly, packs
from gemba_tasks.checkpoints.health import verify
from gemba_tasks.checkpoints.retention import DAY, expired, prune
from gemba_tasks.checkpoints.store import open_store
from gemba_tasks.ledger.checkpoints import list_checkpoints
from tests.checkpoints.helpers import backdate, contents, restore, take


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
