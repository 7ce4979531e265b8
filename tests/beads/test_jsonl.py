import json

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import Refused

FILE = ".beads/issues.jsonl"
FIRST = '{ "id": "app-1",  "title": "Café", "status": "open", "priority": 1, "mine": [1.50] }'
SECOND = '{"id":"app-2","title":"Two","dependencies":[{"depends_on_id":"app-1","type":"blocks"}]}'


def store_of(repo, text):
    repo.write({FILE: text})
    return open_store(repo.project)


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{FIRST}\r\n{SECOND}\r\n",
        f"\n{FIRST}\n \n\n{SECOND}",
        f"{FIRST}\r{SECOND}\r",
        f'{FIRST}\n{{"_type": "memory", "key": "k"}}\n{SECOND}\n{FIRST}\n',
        f'{FIRST}\n{SECOND}\n{{"id": "app-3", "status": "tombstone"}}\n',
        f"{FIRST}\n{SECOND.upper()}\n".replace("APP-2", "app-2"),
        f"{FIRST}\n{SECOND}\n".replace('"open"', '" Open"').replace(": 1,", ': "P1",'),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(repo, text):
    store = store_of(repo, text)
    assert [(bead.id, bead.priority) for bead in store.load().ready()] == [("app-1", 1)]
    store.close("app-1", "done")
    added = store.add("Three")
    assert [bead.id for bead in store.load().ready()] == ["app-2", added.id]


def test_a_write_keeps_other_lines_and_unknown_fields(repo):
    store = store_of(repo, f"\ufeff{SECOND} \r\n\r\n{FIRST}\r\n")
    (repo.path / FILE).chmod(0o664)
    store.comment("app-1", "half a pair: \ud83d")

    kept, blank, changed = (repo.path / FILE).read_bytes().decode().splitlines(keepends=True)
    assert (kept, blank, changed[-2:]) == (f"\ufeff{SECOND} \r\n", "\r\n", "\r\n")
    assert json.loads(changed).items() >= json.loads(FIRST).items()
    assert json.loads(changed)["comments"][0]["text"] == "half a pair: \ud83d"
    assert (repo.path / FILE).stat().st_mode & 0o777 == 0o664
    assert [path.name for path in (repo.path / ".beads").iterdir()] == ["issues.jsonl"]


def test_a_linked_file_stays_a_link(repo, tmp_path):
    (tmp_path / "shared.jsonl").write_text(FIRST)
    (repo.path / ".beads").mkdir()
    (repo.path / FILE).symlink_to(tmp_path / "shared.jsonl")
    open_store(repo.project).close("app-1", "done")
    assert (repo.path / FILE).is_symlink()
    assert json.loads((tmp_path / "shared.jsonl").read_text())["status"] == "closed"


@pytest.mark.parametrize("status", ["Open.", "\uff4f\uff50\uff45\uff4e"])
def test_a_status_may_be_typed_loosely(repo, status):
    repo.add_bead("app-1", status=status)
    assert [bead.id for bead in open_store(repo.project).load().ready()] == ["app-1"]


def test_a_json_array_is_named_as_such(repo):
    repo.write({".beads/issues.jsonl": '[\n  {"id": "app-1"}\n]\n'})
    assert "one JSON array" in repo.refused("beads", "ready")["message"]


def test_the_newer_of_two_lines_for_a_bead_counts(repo):
    repo.add_bead("app-1", status="closed", updated_at="2099-01-02T00:00:00Z")
    repo.add_bead("app-1", updated_at="2099-01-01T00:00:00Z")
    store = open_store(repo.project)
    assert store.load().get("app-1").status == "closed"
    store.reopen("app-1", "ann")
    assert store.load().get("app-1").status == "in_progress"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("<<<<<<< HEAD", "merge conflict"),
        ('{"id": "app-2",}', "not valid JSON"),
        ('["app-2"]', "not a JSON object"),
        ('{"title": "No id"}', '"id" is missing'),
        ('{"id": "app-1", "status": "closed"}', "also on line 1"),
        ('{"id": "app-2", "priority": "high"}', "use 0"),
        ('{"id": "app-2", "defer_until": "01/02/2099"}', "day-first or month-first"),
        ('{"id": "app-2", "defer_until": "someday"}', "not a date"),
        ('{"id": "app-2", "dependencies": ["app-1"]}', "depends_on_id"),
        ('{"id": "app-2", "title": "Caf\udce9"}', "not UTF-8"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_broken_line_is_named_and_nothing_is_written(repo, line, cause):
    data = f"{FIRST}\n{line}\n".encode(errors="surrogateescape")
    store = store_of(repo, data)
    with pytest.raises(Refused, match=f"line 2: .*{cause}"):
        store.claim("app-1", "ann")
    assert (repo.path / FILE).read_bytes() == data
    assert not store.health()[0]


@pytest.mark.parametrize(
    "date", ["2099-01-02", "2099-01-02 10:00", "2099/1/2", "2 Jan 2099", "31.01.2099"]
)
def test_a_deferral_may_be_spelled_in_many_ways(repo, date):
    repo.add_bead("app-1", defer_until=date)
    repo.add_bead("app-2", defer_until=date.replace("2099", "2001"))
    assert [bead.id for bead in open_store(repo.project).load().ready()] == ["app-2"]


def test_restoring_brings_back_a_deleted_file(repo):
    store = store_of(repo, f"{FIRST}\n{SECOND}\n")
    snapshot = store.snapshot()
    (repo.path / FILE).unlink()
    assert store.snapshot() == b""
    store.restore_states(snapshot)
    assert store.load().blocked == {"app-2"}
