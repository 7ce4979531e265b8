"""`gemba beads update`, `close`, `reopen` and `dep`, and the bead of `gemba run`."""

import re

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import Refused
from gemba_tasks.epics import edits
from gemba_tasks.ledger import epics, landings
from gemba_tasks.ledger.landings import Landing
from gemba_tasks.ledger.trusted_beads import trusted_graph
from tests.support.tools import CHECKOUT


def ready(store):
    return [bead.title for bead in store.load().ready() if not bead.is_container]


def test_fields_are_set_and_cleared_in_every_store(any_repo, store):
    bead = store.add("Old", description="Old text", labels=["a", "b"])
    texts = ["--title", "-New, 'quoted'", "-d", "-", "--acceptance", "It works", "--notes", "N"]
    others = ["-p", "P1", "-t", "Bug", "--add-label", "c", "--remove-label", "a"]

    shown = any_repo.gemba("beads", "update", bead.id, *texts, *others, stdin="- one\n- two")

    assert (shown["title"], shown["description"]) == ("-New, 'quoted'", "- one\n- two")
    assert (shown["acceptance_criteria"], shown["notes"]) == ("It works", "N")
    assert (shown["priority"], shown["issue_type"], shown["labels"]) == (1, "bug", ["b", "c"])
    any_repo.gemba("beads", "update", bead.id, "--defer", "2999-01-31", "-d", "")
    assert ready(store) == [] and store.load().get(bead.id).description == ""
    assert (
        f"gemba beads update {bead.id} --defer ''"
        in store.load().delay(store.load().get(bead.id)).fix
    )
    edits.update_bead(any_repo.project, bead.id, {"defer_until": "", "labels": []})
    assert ready(store) == ["-New, 'quoted'"] and not store.load().get(bead.id).labels


def test_closing_reopening_and_relinking_in_every_store(any_repo, store):
    project = any_repo.project
    epic, other = (store.add(name, issue_type="epic").id for name in ("Epic", "Other"))
    first, second = (store.add(name, parent=epic).id for name in ("First", "Second"))

    assert any_repo.gemba("beads", "dep", "add", second, first)["id"] == second
    assert ready(store) == ["First"]
    closed = any_repo.gemba("beads", "close", first, "--reason", "Done by hand")
    assert (closed["status"], closed["close_reason"]) == ("closed", "Done by hand")
    assert ready(store) == ["Second"]
    edits.close_beads(project, [second, epic])

    assert any_repo.gemba("beads", "reopen", first)["status"] == "open"
    assert store.load().get(epic).status == "open"
    edits.update_bead(project, second, {"status": "Open", "parent": other})
    assert [each.id for each in store.load().parents(second)] == [other]
    assert ready(store) == ["First"]
    any_repo.gemba("beads", "dep", "remove", second, first)
    assert sorted(ready(store)) == ["First", "Second"]


@pytest.fixture
def chain(repo):
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("a", parent="e", status="closed")
    repo.add_bead("b", parent="e", after=["a"])
    repo.add_bead("c", parent="e", after=["b"])
    return repo


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("dep add a c", 3, "a → c → b → a"),
        ("dep add b b", 3, "b → b"),
        ("dep add e b", 3, "would wait for each other"),
        ("dep add b nothing", 3, 'no bead "nothing"'),
        ("dep add b a --type related", 3, "of type blocks"),
        ("dep add b c --type block", 2, "--type cannot be"),
        ("dep remove a b", 3, "a has no dependency on b"),
        ("update e --parent b", 3, "would wait for each other"),
        ("update b --title New --status done", 2, "--status cannot be"),
        ("update b --title New --parent nothing", 3, 'no bead "nothing"'),
        ("update b --defer 01/02/2030", 2, "day-first"),
        ("update b", 2, "nothing to change"),
        ("close b nothing", 3, 'no bead "nothing"'),
        ("close e b", 3, "e holds 1 open bead: c"),
    ],
)
def test_a_refusal_changes_nothing(chain, command, status, said):
    before = open_store(chain.project).snapshot()
    assert said in chain.refused("beads", *command.split(), status=status)["message"]
    assert open_store(chain.project).snapshot() == before


def test_a_closed_epic_that_takes_a_bead_is_open_again(chain):
    chain.gemba("beads", "close", "e", "--force")
    assert "Reopened e" in chain.run("beads", "add", "More", "--parent", "e").stderr
    assert chain.bead("e")["status"] == "open"


def test_a_bead_in_work_keeps_its_state_and_its_place(chain):
    project = chain.project
    epics.begin(project, trusted_graph(project).get("e"), "run", "", {}, retry_failed=True)
    epics.add_child(project, "e", "b", "child")
    chain.add_bead("x")
    for change, bead in [
        (lambda: edits.close_beads(project, ["b"]), "b"),
        (lambda: edits.close_beads(project, ["e"], force=True), "e"),
        (lambda: edits.reopen_bead(project, "b"), "b"),
        (lambda: edits.link_beads(project, "b", "x"), "b"),
        (lambda: edits.unlink_beads(project, "b", "e"), "b"),
        (lambda: edits.update_bead(project, "b", {"assignee": "me"}), "b"),
    ]:
        with pytest.raises(Refused, match=f"gemba end {bead}"):
            change()
    assert edits.update_bead(project, "b", {"priority": 0}).priority == 0
    assert edits.close_beads(project, ["c"])[0].status == "closed"


def test_a_landed_bead_is_reopened_with_its_work_and_stays_in_its_epic(repo):
    repo.add_bead("e", issue_type="epic", status="closed")
    repo.add_bead("a", parent="e")  # As after `git stash`: only the ledger has it closed.
    landings.record(repo.project, Landing("e", "a", None, "1" * 40, "2" * 40))
    landings.record_closing(repo.project, "a", "gemba/s-1", "Done.")

    assert repo.refused("beads", "update", "a", "--parent", "")["code"] == "bead_landed"
    assert "stays on epic/e" in repo.run("beads", "reopen", "a").stderr
    assert [bead.status for bead in trusted_graph(repo.project).beads.values()] == ["open", "open"]


def test_the_same_task_is_one_bead_until_it_is_closed(repo):
    bead = edits.bead_for_text(repo.project, "\nFix the typo\r\n\r\nIn the README.\n")
    assert (bead.title, bead.description) == ("Fix the typo", "In the README.")
    assert edits.bead_for_text(repo.project, "Fix the typo\nIn the README.").id == bead.id
    edits.close_beads(repo.project, [bead.id])
    assert edits.bead_for_text(repo.project, "Fix the typo\nIn the README.").id != bead.id
    long = edits.bead_for_text(repo.project, "word " * 200 + "end")
    assert len(long.title) == 500 and long.description.endswith("word end")


def test_a_task_that_is_refused_leaves_no_bead(chain):
    chain.add_agent("coder", "true")
    before = open_store(chain.project).snapshot()
    assert chain.refused("run", "Fix it", "--agent", "nobody")["code"] == "unknown_agent"
    assert chain.refused("run", "Fix it", "--base", "nowhere")["code"] == "unknown_base"
    assert "gemba dispatch b" in chain.refused("run", "b")["fix"]
    assert "--dry-run" in chain.refused("run", "--dry-run", status=2)["message"]
    assert "empty" in chain.refused("run", " ", status=2)["message"]
    assert open_store(chain.project).snapshot() == before


def test_only_the_store_for_bd_advises_a_command_of_bd():
    advice = re.compile(r"[:\"] +bd [a-z]+|with `bd [a-z]+`")
    sources = (CHECKOUT / "gemba_tasks").rglob("*.py")
    assert [
        path.name for path in sources if path.name != "bd.py" and advice.search(path.read_text())
    ] == []
