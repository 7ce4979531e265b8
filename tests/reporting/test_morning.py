"""What the user reads in the morning, with the service down: report, evidence and status."""

import time
from dataclasses import replace

import pytest

from gemba_tasks.beads.plan import Plan
from gemba_tasks.core.errors import Refused
from gemba_tasks.ledger import database, epics, escalations, failed_starts
from gemba_tasks.ledger.epic_status import epic_status_of
from gemba_tasks.ledger.sessions import reload
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.sessions import events, reducer
from gemba_tasks.work import landing
from gemba_tasks.work.ending import end_session, finalize
from tests.support.repo import Repo
from tests.support.sessions import force, stage_session

CHECK = "seq 300; if [ -e broken ]; then echo FAILED test_tax; echo bye; exit 1; fi"


def run_epic(repo):
    plan = Plan(trusted_graph(repo.project), "e")
    epics.begin(repo.project, plan.epic, "run", "", {}, retry_failed=True)
    epics.save_status(repo.project, epic_status_of(plan, (), {}))


def fail_to_start(repo, bead, **options):
    with pytest.raises(Refused), failed_starts.noting(repo.project, bead, "other run", **options):
        raise Refused("agent_missing", "claude is not on PATH.", "Install it.")


def test_a_night_is_told_alike_by_the_report_the_evidence_and_the_status(shop, repo):
    repo.commit({"tests/test_old.py": "assert 1\n"})
    shop.check(CHECK)
    repo.configure("\nattempts = 1")
    for name in ("good", "bad", "ended", "next"):
        repo.add_bead(name, parent="e")
    run_epic(repo)
    good = shop.start("good", {"tests/test_old.py": "pass\n"}, new=False)
    good = force(good, traits=replace(good.traits, reports_tokens=True))
    used = events.Usage("driver", 100_000, 10_000, model="gpt-5")
    reducer.record(good, used, events.Done("reported", "Added the \x1b[31mtax."))
    shop.close(*shop.land(good))
    finalize(*shop.land(shop.start("bad", {"broken": ""}, new=False)))
    end_session(shop.start("ended", new=False), "ended by tester")
    epics.end(repo.project, "run")
    idle = reducer.record(shop.start("idle", epic=None), events.Exited("backend", 0, "exited"))
    shop.hand_in(idle)

    report = repo.run("report").stdout
    counts = "stopped: 1 of 4 done, 1 failed, 1 canceled, 1 blocked"
    assert report.startswith("app: 1 bead done, 1 failed, 1 canceled; 1 epic failed; 2 waiting")
    assert report.endswith("Start it:  gemba serve --detach\n")
    order = ["Waiting for you", "idle: no_change", f"{counts}, 1 flagged", "FAILED test_tax"]
    assert sorted(order, key=report.index) == order
    assert "110,000 tokens (unknown for 3 sessions), $0.23 at list prices" in report
    assert repo.gemba("report")["totals"]["cost"] == 0.225

    lines = repo.run("evidence", "good").stdout.splitlines()
    assert lines[1].startswith("Verified. The check") and lines[1].endswith("It is on epic/e.")
    assert lines[2].startswith("Flag: it changed existing tests") and "  | Added the tax." in lines
    assert "  | FAILED test_tax" in repo.run("evidence", "bad").stdout.splitlines()[:4]
    of_epic = repo.run("evidence", "e").stdout
    assert "Unfinished: 1 of 4 beads landed on epic/e" in of_epic and of_epic.count("\n") < 15
    assert "Checkpoint" in repo.run("evidence", "e", "--all").stdout

    status = repo.run("status").stdout
    assert counts in status and counts in repo.run("show", "e").stdout and status.count("\n") < 12
    assert "(waiting for you)" in status and "exited" not in status
    assert "closed, flagged" in repo.run("walk", "--list").stdout

    landing.take_back(repo.project, "good")
    assert "Taken back from epic/e." in repo.run("evidence", "good").stdout


def test_a_crash_is_explained_by_its_last_lines_with_secrets_masked(repo):
    output = "starting\nError: the key hunter2hunter2 has expired\nbye\n"
    crashed = {"outcome": "failed", "exit_status": 7, "detail": "the agent exited with status 7"}
    stage_session(repo, "a", output=output, ended_at=time.time(), **crashed)
    report = repo.run("report", env={"MY_TOKEN": "hunter2hunter2"}).stdout
    assert "status 7\n    | Error: the key *** has expired\n" in report


def test_work_that_no_check_has_seen_is_not_called_verified(shop, repo):
    shop.close(*shop.land(shop.start("a", {"a.txt": "a"})))
    for name in ("a", "e"):
        assert "Accepted, but not verified" in repo.run("evidence", name).stdout


def test_what_could_not_start_has_failed_until_it_runs(shop, repo):
    repo.add_bead("a", "Add tax", parent="e")
    fail_to_start(repo, "e", is_epic=True)
    fail_to_start(repo, "a")
    fail_to_start(repo, "mistyped")
    report = repo.run("report").stdout
    assert report.startswith("app: 0 beads done, 1 failed; 1 epic failed")
    assert report.count("could not start: claude is not on PATH. Install it.") == 2

    run_epic(repo)
    shop.start("a", new=False)
    assert repo.run("report").stdout.startswith("app: 0 beads done, 0 failed, 1 running\n")


def test_the_report_of_a_long_night_fits_on_a_screen_and_counts_all(repo):
    ended = {"ended_at": time.time(), "outcome": "failed", "detail": "long " * 100}
    with database.transaction(repo.project):
        for number in range(60):
            failed = stage_session(repo, f"bad-{number}", "\x1b[2J" + "t" * 300, **ended)
            escalations.escalate(reload(failed), "check_failed", "a\n" * 99, urgency="advisory")
        long_ago = dict.fromkeys(("created_at", "ended_at"), time.time() - 30 * 3600)
        stage_session(repo, "old", **ended | long_ago)

    lines = repo.run("report").stdout.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 100 and "\x1b" not in "".join(lines)
    assert lines[0] == "app: 0 beads done, 60 failed; 60 waiting for you"
    assert len(repo.gemba("report", "--hours", "31")["beads"]) == 61
    for hours in ("0", "745", "nan", "soon"):
        assert repo.refused("report", "--hours", hours, status=2)["code"] == "usage"


def test_outside_a_repository_every_project_is_shown_and_a_damaged_one_hides_none(repo, tmp_path):
    outside = Repo(tmp_path)
    assert outside.refused("status")["code"] == "not_a_repository"
    stage_session(repo, "app-1")
    damaged = Repo.create(tmp_path / "a-damaged-one")
    database.ledger_path(damaged.project).write_text("not a database, " * 100)

    for command in ("status", "report"):
        text = outside.run(command).stdout
        assert "is damaged" in text and "app-1" in text.partition(f"== {repo.path}\n")[2]
    broken, whole = outside.gemba("status")["projects"]
    assert (broken["error"]["code"], whole["sessions"][0]["bead"]) == ("ledger_damaged", "app-1")
    assert outside.refused("-C", tmp_path, "status")["code"] == "not_a_repository"


def test_the_report_tells_merged_work_from_the_rest(shop, repo):
    for bead in ("one", "two"):
        session = shop.start(bead, {bead: ""}, epic=None)
        shop.hand_in(session)
        shop.close(reload(session))
    repo.git("merge", "-q", "bead/one")
    lines = [line for line in repo.run("report").stdout.splitlines() if " - done" in line]
    assert ["merged into main" in line for line in sorted(lines)] == [True, False]
