"""Giving feedback on work that exists."""

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import GembaError
from gemba_tasks.ledger import epics
from gemba_tasks.ledger.sessions import reload
from gemba_tasks.sessions import lifecycle
from gemba_tasks.work import landing, merge_queue, revision
from gemba_tasks.work.ending import close_or_release_bead, end_session
from tests.support.repo import Repo
from tests.support.sessions import force


def bead(repo, bead_id):
    return open_store(repo.project).load().get(bead_id)


def task_of(session):
    return (session.folder / "task.md").read_text()


def begin_epic(repo):
    epics.begin(repo.project, bead(repo, "e"), "run", "", {}, retry_failed=True)


def test_work_that_waits_to_land_goes_back_to_its_agent(shop, repo):
    session = shop.start("a", {"a": ""})
    shop.hand_in(session)
    revision.ask(repo.project, "a", "\ufeffa:1: say \x1b[31mhello\r\n", key="1")
    revision.ask(repo.project, "a", "The same key again", key="1")
    assert not merge_queue.take_turn(session)
    assert reload(session).follow_up == "A change is asked for:\n\na:1: say hello"


def test_a_kept_agent_makes_way_and_the_next_one_is_told(shop, repo):
    kept = force(shop.start("a", {"a": ""}, epic=None), keep=True)
    shop.hand_in(kept)
    close_or_release_bead(kept)
    revision.ask(repo.project, "a", "First", key="1")
    assert (reload(kept).state, bead(repo, "a").status) == ("completed", "open")

    second = shop.start("a", {"b": ""}, epic=None, new=False)
    assert "\n\nFirst\n" in task_of(second) and (second.worktree / "a").exists()
    shop.hand_in(second)
    shop.close(second)
    revision.ask(repo.project, "a", "Second", key="2")
    third = shop.start("a", epic=None, new=False)
    assert "Dealt with already: First\n\nSecond\n" in task_of(third)
    shop.hand_in(third)
    assert "changed nothing after the feedback" in shop.flags(third)


def test_a_bead_that_failed_in_its_epic_may_start_again(shop, repo):
    begin_epic(repo)
    for name in "ab":
        end_session(lifecycle.set_outcome(shop.start(name), "failed", "it broke"), "")
    assert revision.ask(repo.project, "a", "Try the other way", key="1").epic == "e"
    assert epics.failures(repo.project, "e") == {"b": "it broke"}


def test_a_finished_epic_gets_one_new_bead(shop, repo):
    begin_epic(repo)
    shop.close(*shop.land(shop.start("a", {"a": ""})))
    open_store(repo.project).close("e", "Done")
    asked = [revision.ask(repo.project, "e", "Rename it\nEverywhere", key=key) for key in "12"]
    assert [(each.bead, each.epic) for each in asked] == [("e.1", "e")] * 2
    assert (bead(repo, "e").status, bead(repo, "e.1").title) == ("open", "Revise: Rename it")
    assert task_of(shop.start("e.1", new=False)).count("Everywhere") == 1


def test_the_gate_holds_an_agent_to_a_merge_and_blames_it_for_nothing_merged(shop, repo):
    repo.commit({"price": "3\n", "tests/test_old.py": "assert 1\n"})
    begin_epic(repo)
    shop.close(*shop.land(shop.start("a", {"price": "4\n"})))
    main = repo.commit({"price": "5\n", "tests/test_old.py": "assert 2\n"})
    revision.ask(repo.project, "e", "Resolve", key="1", to_merge=main)
    session = shop.start("e.1", {"other": ""}, new=False)
    assert f"git merge {main}" in shop.hand_in(session).feedback

    agent = Repo(session.worktree)
    agent.git("merge", main, check=False)
    agent.git("commit", "-am", "Merge")
    assert "markers" in shop.hand_in(session).feedback
    agent.commit({"price": "4\n"})
    assert shop.land(session)[0].accepted
    assert repo.git("merge-base", "main", "epic/e") == main
    assert shop.flags(session) == ""
    with pytest.raises(GembaError, match="would undo that branch's commits"):
        landing.take_back(repo.project, "e.1")


def test_a_merge_that_keeps_all_of_the_epics_files_still_lands(shop, repo):
    begin_epic(repo)
    shop.close(*shop.land(shop.start("a", {"price": "4\n"})))
    main = repo.commit({"price": "5\n"})
    revision.ask(repo.project, "e", "Resolve", key="1", to_merge=main)
    session = shop.start("e.1", new=False)
    Repo(session.worktree).git("merge", "-X", "ours", main)
    assert shop.land(session)[0].accepted
    assert repo.git("merge-base", "main", "epic/e") == main


@pytest.mark.parametrize(
    ("named", "text", "code"),
    [
        ("a", " \n", "text_needed"),
        ("a", "x" * (revision.MAX_TEXT + 1), "text_too_long"),
        ("e", "Change it", "no_work"),
        ("nobody", "Change it", "unknown_bead"),
    ],
    ids=lambda value: value[:12],
)
def test_feedback_that_cannot_be_used_changes_nothing(shop, repo, named, text, code):
    shop.hand_in(session := shop.start("a", {"a": ""}, epic=None))
    shop.close(session)
    before = open_store(repo.project).snapshot()
    with pytest.raises(GembaError) as refusal:
        revision.revise(repo.project, named, text)
    assert (refusal.value.code, open_store(repo.project).snapshot()) == (code, before)
