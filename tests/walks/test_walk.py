import json
import os
import pty
import subprocess
from pathlib import Path

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import Refused, UsageError
from gemba_tasks.ledger import placements
from gemba_tasks.ledger.revisions import notes_for
from gemba_tasks.walks.decisions import decide
from gemba_tasks.walks.walk import end_walk, resume_walk
from tests.support.repo import GEMBA


@pytest.fixture(autouse=True)
def a_days_beads(repo, ago):
    repo.add_bead("app-1", status="closed", created_at=ago(90), closed_at=ago(3))
    repo.add_bead("app-2", status="closed", created_at=ago(4), closed_at=ago(2))
    repo.add_bead("app-3", created_at=ago(1))
    repo.add_bead("app-old", status="closed", created_at=ago(90), closed_at=ago(30))
    repo.add_bead("app-undated", created_at="some day")


def agenda(repo, **options):
    walk = resume_walk(repo.project, **options)
    return [(item.bead, item.kind) for item in walk.pending] if walk else []


def decided(repo, reference, decision, note=""):
    return decide(repo.project, resume_walk(repo.project).find(reference), decision, note)


def test_the_agenda_is_the_last_days_closed_and_filed_beads(repo):
    assert agenda(repo) == [("app-1", "closed"), ("app-2", "closed"), ("app-3", "filed")]
    assert ("app-old", "closed") in agenda(repo, hours=48)


def test_ratify_accepts_and_modify_reopens_with_the_note(repo, bead):
    decided(repo, "app-1", "ratify")
    decided(repo, "2", "modify", "Use the existing parser")
    assert (bead("app-1")["status"], bead("app-2")["status"]) == ("closed", "open")
    assert "ratified by tester" in bead("app-1")["comments"][0]["text"]
    assert "Use the existing parser" in bead("app-2")["comments"][0]["text"]
    assert notes_for(repo.project, "app-2") == ["Use the existing parser"]
    assert agenda(repo) == [("app-3", "filed")]


def test_reject_reopens_a_closed_bead_and_its_epic_and_closes_a_filed_one(repo, bead, ago):
    repo.add_bead("app-4", issue_type="epic", status="closed", closed_at=ago(1))
    repo.add_bead("app-4.1", parent="app-4", status="closed", closed_at=ago(1))
    decided(repo, "app-4.1", "reject")
    decided(repo, "app-3", "reject")
    statuses = [bead(each)["status"] for each in ("app-4.1", "app-4", "app-3")]
    assert statuses == ["open", "open", "closed"]
    assert [name for name, _ in agenda(repo)] == ["app-1", "app-2"]


def test_defer_and_handoff_are_recorded_and_only_the_deferred_comes_back(repo, bead):
    resume_walk(repo.project, hours=48)
    decided(repo, "app-old", "defer")
    decided(repo, "app-1", "handoff", "To the storage team")
    assert "deferred" in bead("app-old")["comments"][0]["text"]
    assert "To the storage team" in bead("app-1")["comments"][0]["text"]
    end_walk(repo.project)
    assert [name for name, _ in agenda(repo)] == ["app-old", "app-2", "app-3"]


def test_a_bead_that_closes_again_is_reviewed_again(repo):
    decided(repo, "app-1", "modify", "Again")
    open_store(repo.project).close("app-1", "Done")
    assert ("app-1", "closed") in agenda(repo)


def test_what_was_dealt_with_elsewhere_leaves_the_agenda(repo):
    resume_walk(repo.project)
    open_store(repo.project).reopen("app-1")
    assert resume_walk(repo.project).find("1").decision == "settled"


def test_work_from_another_host_is_shown_alone_and_can_be_reverted(repo):
    repo.git("switch", "-q", "-c", "bead/app-1")
    repo.commit({"own.txt": "Own"})
    repo.git("switch", "-q", "-c", "epic/app-0", "main")
    repo.commit({"sibling.txt": "Another bead's"})
    repo.git("merge", "-m", "Merge bead/app-1: Do app-1", "bead/app-1")
    repo.git("branch", "-f", "bead/app-1")
    repo.git("switch", "-q", "main")
    said = {"ref": "abc", "summary": "Its commit", "detail": ""}
    evidence = [{"kind": "commit", "source": "observed", **said}]
    where = {"epic": "app-0", "bead": "app-1", "host": "beta", "session": "s-1", "lease_seconds": 9}
    receipt = json.dumps({"evidence": evidence})
    placements.add(repo.project, "t-1", ending="landed", receipt=receipt, **where)

    shown = repo.run("walk", "app-1").stdout
    assert "Its commit" in shown and "own.txt" in shown and "sibling.txt" not in shown
    repo.gemba("walk", "app-1", "reject", "--take-back")
    assert repo.git("diff", "--name-only", "main", "epic/app-0") == "sibling.txt"


def test_a_refused_decision_changes_nothing(repo):
    item = resume_walk(repo.project).find("1")
    before = open_store(repo.project).snapshot()
    with pytest.raises(UsageError, match="needs a note"):
        decide(repo.project, item, "modify", " \n")
    with pytest.raises(Refused, match="at most"):
        decide(repo.project, item, "modify", "x" * 30_000)
    assert open_store(repo.project).snapshot() == before
    decide(repo.project, item, "ratify")
    with pytest.raises(Refused, match="no longer open"):
        decide(repo.project, item, "reject")


def test_a_script_can_walk_and_gets_a_summary_in_which_text_stays_text(repo, ago):
    repo.add_bead("app-4", "```\n# ![x](http://a.test/x)\x1b[2J", created_at=ago(0))
    assert repo.gemba("walk")["pending"] == 4
    assert repo.gemba("walk", "--item", "1", "--decision", "ratify")["walk"]["pending"] == 3
    assert repo.refused("walk", "9", "ratify")["code"] == "unknown_item"
    ended = repo.gemba("walk", "--end")
    assert Path(ended["summary_path"]).read_text() == ended["summary"]
    assert "4 items: 1 ratified, 3 not reviewed." in ended["summary"]
    assert "````text\n2. app-2" in ended["summary"] and "\x1b" not in ended["summary"]


def test_at_a_terminal_it_can_be_left_and_resumed(repo, bead):
    def typing(keys):
        ours, theirs = pty.openpty()
        with open(ours, "r+b", buffering=0) as terminal:
            process = subprocess.Popen([GEMBA, "walk"], cwd=repo.path, stdin=theirs, stdout=theirs)
            os.close(theirs)
            terminal.write(keys.encode())
            shown = b""
            try:
                while chunk := terminal.read(4096):
                    shown += chunk
            except OSError:
                pass  # How Linux says that the terminal has closed.
        assert process.wait() == 0
        return shown.decode()

    first = typing("r\nRat\nmodify\nShorter, please\nquit\n")
    assert "Type one of those words" in first and "1 item to go" in first
    assert "Shorter, please" in bead("app-2")["comments"][0]["text"]
    second = typing("defer\n")
    assert "3 of 3" in second and "1 of 3" not in second
    assert "# Gemba Walk 1" in second


def test_a_note_on_a_closed_epic_becomes_a_bead_of_it(repo, bead, ago):
    repo.add_bead("app-4", issue_type="epic", status="closed", closed_at=ago(1))
    assert "app-4.1" in decided(repo, "app-4", "modify", "Use one parser").outcome
    assert (bead("app-4")["status"], bead("app-4.1")["description"]) == ("open", "Use one parser")
