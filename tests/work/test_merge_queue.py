"""Landing on an epic's branch, with real git and checks and no service."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import Refused
from gemba_tasks.ledger import epics, evidence, landings
from gemba_tasks.ledger.sessions import reload
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.sessions import lifecycle
from gemba_tasks.work import epic_branch, merge_queue
from gemba_tasks.work.landing import gather, take_back
from tests.support.repo import Repo


def started(shop, beads):
    return [shop.start(bead, {bead: bead}) for bead in beads]


def commit_on_the_epic(repo, files):
    repo.git("switch", "epic/e")
    commit = repo.commit(files)
    repo.git("switch", "main")
    return commit


def test_the_culprit_gets_the_output_and_the_rest_land(shop, repo):
    shop.check("test ! -e c || { echo c is wrong; exit 1; }")
    main = repo.git("rev-parse", "main")
    a, b, c, d = shop.land(*started(shop, "abcd"))

    assert shop.batches == ["abcd", "ab", "c", "d"]
    assert [each.attempts for each in (a, b, c, d)] == [0, 0, 1, 0]
    assert "c is wrong" in c.follow_up and shop.files() == set("abd")
    log = repo.git("log", "--first-parent", "--format=%s", "main..epic/e").splitlines()
    assert log == [f"Merge bead/{bead}: Do {bead}" for bead in "dba"]
    assert d.verified_commit == repo.git("rev-parse", "epic/e")
    assert repo.git("rev-parse", "HEAD") == main
    for session in (a, b, c, d):
        evidence.record_commits(session)
        own = [it["summary"][18:] for it in evidence.evidence_of(session) if it["kind"] == "commit"]
        assert own == [f"Do {session.bead}"]


def test_a_batch_that_fails_and_then_passes_is_flagged_as_flaky(shop, tmp_path):
    shop.check(f"! mkdir {tmp_path}/failed-once")
    a, b = shop.land(*started(shop, "ab"))
    assert a.accepted and b.accepted and "flaky" in shop.flags(b)


def test_runs_that_wait_side_by_side_land_once_each(shop, repo):
    def land(session):
        head = shop.hand_in(session).commit
        return merge_queue.land(reload(session), head).landed

    shop.check("true")
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(land, started(shop, "abcd")))
    assert repo.git("rev-list", "--count", "--merges", "epic/e") == "4"


def test_only_what_was_handed_in_lands_and_a_new_turn_takes_that_back(shop):
    a, b = started(shop, "ab")
    for session in (a, b):
        shop.hand_in(session)

    def meanwhile(batch):
        Repo(a.worktree).commit({f"late-{len(batch.beads)}": ""})
        lifecycle.begin_turn(b)
        return merge_queue.check_batch(batch)

    while merge_queue.take_turn(a, meanwhile):
        pass
    assert shop.files() == {"a"} and "not verified" in shop.flags(a)
    assert not reload(b).accepted


def test_beads_that_edit_one_file_resolve_one_conflict_each_for_free(shop, repo):
    sessions = shop.land(*(shop.start(bead, {"f": f"{bead}\n"}) for bead in "abcd"))
    for bead in "bcd":
        [told] = [each for each in sessions if each.follow_up]
        assert told.bead == bead and "in: f\nRun `git merge epic/e`" in told.follow_up
        Repo(told.worktree).git("merge", "epic/e", check=False)
        (told.worktree / "f").write_text(f"{repo.git('show', 'epic/e:f')}\n{bead}\n")
        sessions = shop.land(*(each for each in sessions if not each.accepted))
        assert not any(each.attempts for each in sessions)
    assert repo.git("show", "epic/e:f").split() == list("abcd")


def test_a_conflict_that_is_ignored_left_marked_or_given_up_never_lands(shop, repo):
    _, loser = shop.land(*(shop.start(bead, {"f": f"{bead}\n"}) for bead in "ab"))
    side = Repo(loser.worktree)
    assert shop.land(loser)[0].attempts == 1

    side.git("merge", "epic/e", check=False)
    side.git("commit", "-am", "Left unresolved")
    assert "markers from a merge are still in: f" in shop.land(loser)[0].follow_up

    side.git("reset", "--hard", "epic/e")
    assert "none of the work would land" in shop.land(loser)[0].follow_up
    assert not shop.land(loser)[0].accepted and shop.questions() == ["no_change"]


def test_a_landing_waits_while_the_user_has_the_epic_checked_out(shop, repo):
    sessions = started(shop, "ab")
    repo.git("switch", "epic/e")
    shop.land(*sessions)
    assert (shop.questions(), shop.files()) == (["epic_checked_out"], set())
    repo.commit({"mine": "the user's"})
    repo.git("switch", "--detach")
    shop.land(*sessions)
    assert (shop.questions(), shop.files()) == ([], {"a", "b", "mine"})


def test_failing_commits_put_on_the_branch_are_set_aside_and_blame_nobody(shop, repo):
    shop.check("test ! -e bad")
    shop.land(*started(shop, "a"))
    theirs = commit_on_the_epic(repo, {"bad": ""})
    assert "not verified" in evidence.evidence_for(repo.project, "e")[0]["summary"]

    [b] = shop.land(*started(shop, "b"))
    assert (shop.files(), b.attempts) == ({"a", "b"}, 0)
    assert repo.git("rev-parse", f"moved/e-{theirs[:8]}") == theirs
    shop.close(b)
    assert shop.questions() == ["epic_moved"]


def test_a_branch_that_was_deleted_or_reset_drops_no_bead(shop, repo):
    a, b = started(shop, "ab")
    shop.land(a)
    repo.git("branch", "-D", "epic/e")
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "--prune=now")
    epic_branch.restore(repo.project, "e")
    assert shop.files() == {"a"}

    repo.git("branch", "-f", "epic/e", repo.commit({"newer": ""}))
    shop.land(b)
    assert shop.files() == {"a", "b", "newer"}


def test_a_rollback_of_the_branch_stands_and_can_be_undone(shop, repo):
    a, b = started(shop, "ab")
    shop.land(a)
    before = repo.git("rev-parse", "epic/e")
    after = shop.land(b)[0].verified_commit

    repo.git("branch", "-f", "epic/e", before)
    assert epic_branch.accept_rollback(repo.project, "e") == ["b"]
    epic_branch.restore(repo.project, "e")
    assert shop.files() == {"a"} and not landings.standing(repo.project, "b")

    repo.git("branch", "-f", "epic/e", after)
    assert epic_branch.accept_rollback(repo.project, "e") == []
    assert landings.standing(repo.project, "b")


def test_a_running_epic_keeps_its_check_for_beads_that_start_after_it_vanished(shop, repo):
    shop.check("test ! -e b")
    epics.begin(
        repo.project, open_store(repo.project).load().get("e"), "run", "", {}, retry_failed=True
    )
    first = started(shop, "a")
    (repo.path / ".gemba/config.toml").unlink()
    shop.land(*first, *started(shop, "b"))
    assert shop.files() == {"a"}


def test_a_stashed_tracker_repeats_no_bead_but_a_reopening_counts(shop, repo):
    repo.add_bead("a", parent="e")
    tracker = repo.path / ".beads/issues.jsonl"
    before = tracker.read_bytes()
    shop.close(shop.land(shop.start("a", {"a": ""}, new=False))[0])

    tracker.write_bytes(before)
    assert trusted_graph(repo.project).get("a").status == "closed"
    with pytest.raises(Refused, match="closed"):
        shop.start("a", new=False)
    open_store(repo.project).reopen("a")
    assert trusted_graph(repo.project).get("a").status == "open"


def test_a_take_back_goes_through_the_gate_whatever_the_commits_are_called(shop, repo):
    shop.check("test -e a || test ! -e b")
    shop.land(*started(shop, "ab"))
    repo.git("switch", "epic/e")
    repo.commit({"mine": ""}, "Merge bead/b: not the bead's")
    repo.git("switch", "main")

    with pytest.raises(Refused, match="would fail without a"):
        take_back(repo.project, "a")
    assert take_back(repo.project, "b") == repo.git("rev-parse", "epic/e")
    assert shop.files() == {"a", "mine"}
    with pytest.raises(Refused, match="no work on an epic's branch"):
        take_back(repo.project, "b")


def test_a_bead_done_apart_is_gathered_through_the_gate_once(shop, repo):
    shop.check("test ! -e a || test ! -e c")
    b, c = (shop.land(shop.start(bead, {bead: ""}, epic=None))[0] for bead in "bc")
    shop.land(*started(shop, "a"))
    Repo(b.worktree).commit({"unverified": ""})

    gather(b, "e", "main")
    with pytest.raises(Refused, match="would fail with c"):
        gather(c, "e", "main")
    assert shop.files() == {"a", "b"}
    take_back(repo.project, "b")
    gather(b, "e", "main")
    assert shop.files() == {"a"}
