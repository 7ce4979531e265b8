"""What the cockpit shows, at 80x24 unless a test says otherwise."""

import json
import tempfile
import time
from pathlib import Path

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.cli import desktop
from gemba_tasks.core.locks import Lock, file_lock
from gemba_tasks.ledger import epics, pull_requests, turns
from gemba_tasks.ledger.database import ledger_path
from gemba_tasks.ledger.epic_status import EpicStatus
from gemba_tasks.ledger.escalations import escalate, open_escalations
from gemba_tasks.ledger.sessions import reload
from gemba_tasks.work.answers import respond
from tests.cli.cockpit.piloting import at_cockpit
from tests.support.repo import Repo
from tests.support.sessions import force, stage_session

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("no_service")]
ESCAPES = "\x1b[2J\x1b]0;title\x07\x1b]52;c;aGk=\x07\x9b31m\x1bc\r\x08\u202e"
MARKUP = "[bold]x[/nothing] [@click=app.quit]y"


@pytest.fixture
def repo():
    """At a path that takes one line, wherever the tests run."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Repo.create(Path(folder) / "app")


def stage_epic(repo, title, **standing):
    repo.add_bead("app-9", title, issue_type="epic")
    epics.begin(
        repo.project,
        open_store(repo.project).load().get("app-9"),
        "run",
        "url",
        {},
        retry_failed=True,
    )
    epics.save_status(repo.project, EpicStatus("app-9", **standing))


async def test_with_no_work_it_says_how_to_start_and_follows_the_first_session(repo):
    async with at_cockpit(repo) as operator:
        await operator.sees("Press n to type a task", "n new task", "Git main")
        await operator.press("a")
        await operator.sees("Cannot attach: choose a bead or an epic.")

        stage_session(repo, "app-1", output="first words")

        await operator.sees("1 live", "app-1 initializing script", "first words")


async def test_outside_a_repository_with_no_project_it_says_where_to_begin():
    async with at_cockpit(None) as operator:
        await operator.sees("Start the cockpit in a repository")
        await operator.press("down", "end", "enter", "w", "n")
        await operator.sees("Cannot start a task: there is no project.")


async def test_every_project_is_shown_and_a_damaged_one_spoils_no_other(repo):
    others = {name: Repo.create(repo.path.with_name(name)) for name in ("ledger", "beads", "shop")}
    stage_session(repo, "app-1")
    ledger_path(others["ledger"].project).write_bytes(b"no database" * 1000)
    stage_session(others["beads"], "beads-1")
    others["beads"].write({".beads/metadata.json": "[]"})
    escalate(stage_session(others["shop"], "app-1"), "blocker", "Which colour?")

    async with at_cockpit(None, (120, 30)) as operator:
        await operator.sees("3 live", "is damaged", "beads-1", "is not a JSON object")
        await operator.sees("shop 1 waiting · 1 live", "! app-1", "r respond")
        await operator.press("end")
        await operator.sees("Put a copy back")
        await operator.press("w", "r", *"blue", "enter")
        await operator.sees("app-1, modify")

    assert not open_escalations(others["shop"].project)
    snapshot = json.loads(Repo(repo.path.parent).run("--json", "cockpit").stdout)
    assert len(snapshot["projects"]) == 4 and len(snapshot["sessions"]) == 3
    assert {each["code"] for each in snapshot["faults"]} == {"ledger_damaged", "bad_beads"}


async def test_a_project_whose_beads_hang_holds_up_no_other(repo):
    stuck = Repo.create(repo.path.with_name("stuck"))
    stage_session(stuck, "stuck-1")
    stuck.write({".beads/metadata.json": '{"backend": "dolt"}'})

    with file_lock(stuck.project.state / Lock.BEADS) as held:
        async with at_cockpit(repo) as operator:
            await operator.sees("stuck-1")
            repo.add_bead("app-1", "Added meanwhile")
            await operator.sees("app-1 queued Added meanwhile")
    assert held


async def test_epics_hold_their_beads_and_the_rest_are_queued_by_priority(repo):
    repo.add_bead("app-1", "Later", priority=3)
    repo.add_bead("app-2", "Held", after=["app-1"], priority=0)
    repo.add_bead("app-3", "Urgent", priority=1, description="The whole story.")
    repo.add_bead("app-4", "Long closed", status="closed")
    repo.add_bead("app-5", "Checkout", issue_type="epic")
    repo.add_bead("app-5.1", "Tax", parent="app-5")

    async with at_cockpit(repo) as operator:
        await operator.sees("3 queued", "0/1 Checkout", "g go")
        listed = [line.strip(" ▾").split()[:2] for line in operator.lines[2:7]]
        assert [each[0] for each in listed] == ["app-5", "app-5.1", "app-3", "app-1", "app-2"]
        assert "Long closed" not in operator.words

        await operator.press("enter")
        await operator.sees_no("Tax")
        await operator.press("down")
        await operator.sees("Task The whole story.")
        await operator.press("end", "g")
        await operator.sees("Cannot start it: app-2 is blocked by app-1 (Later).")
        assert "g go" not in operator.words

        await operator.press("slash", *"TAX", "enter")
        await operator.sees_no("Urgent")
        await operator.sees("app-5.1 queued Tax")


async def test_a_beads_tries_are_one_row_with_the_question_of_any_of_them(repo):
    for cause in ("the first cause", "the second cause"):
        earlier = stage_session(repo, "app-1", detail=cause)
        force(earlier, outcome="failed", ended_at=time.time())
    escalate(earlier, "check_failed", "Try again?", urgency="advisory")
    latest = stage_session(repo, "app-1", output="the third try")

    async with at_cockpit(repo, (130, 40)) as operator:
        await operator.sees("! app-1 \N{MULTIPLICATION SIGN}3", latest.id, "the third try")
        await operator.sees("failed: the first cause", "failed: the second cause", "Try again?")
        assert sum("script" in line and "app-1" in line for line in operator.lines) == 1


async def test_old_work_is_listed_until_main_has_it_even_by_a_squash(repo):
    repo.git("switch", "-qc", "bead/app-1")
    head = repo.commit({"hours.txt": "Nine to five.\n"})
    repo.git("switch", "-q", "main")
    repo.add_bead("app-1", "From last week", status="closed")
    url = "https://example.com/pull/7"
    pull_requests.begin(repo.project, "app-1", "bead/app-1", url, 7, head)

    async with at_cockpit(repo) as operator:
        await operator.sees("1 unmerged", "app-1 unmerged From last week", f"following {url}")
        repo.git("merge", "--squash", "bead/app-1")
        repo.git("commit", "-qm", "Add the hours")
        await operator.sees_no("From last week")


async def test_a_full_board_fits_80x24_with_every_fact_and_key(repo):
    for number in range(10):
        stage_session(repo, f"app-{number}")
    session = stage_session(repo, "app-10", output="latest output", pane_id="%7", activity="make")
    escalate(session, "blocker", "Which colour?")
    stage_epic(repo, "Checkout", done=["a"], running=["b"], failed=["c"])

    async with at_cockpit(repo) as operator:
        await operator.sees(
            *("11 live", "1 waiting for you", "service down", "gemba serve --detach"),
            *("! app-10", "Which colour?"),
            *("script (Invoked, provider generic), model not reported", "Backend tmux %7"),
            *("Worktree", "(its cwd)", "Branch bead/app-10", "Git main", "Command make"),
            *("r respond", "p peek t turns", "n new task", "q quit"),
            "latest output",
        )
        await operator.press("p")
        await operator.until(lambda: "Worktree" not in operator.words)
        await operator.sees("latest output")
        await operator.press("slash", *"Checkout", "enter")
        await operator.sees("1/3 Checkout", "1 of 3 done, 1 running, 1 failed", "z pause")
        await operator.press("z")
        await operator.sees("app-9 is paused.", "z resume")
        await operator.press("e", "y")
        await operator.sees("app-9 is canceled.")
    assert epics.find(repo.project, "app-9").canceled


async def test_of_100_sessions_the_one_that_asks_comes_first_and_the_selection_stays(repo):
    sessions = [stage_session(repo, f"app-{n}", output=f"output of {n}.") for n in range(100)]

    async with at_cockpit(repo) as operator:
        await operator.sees("100 live", "output of 0.")
        await operator.press("end", "k")
        await operator.sees("output of 98.")

        escalate(sessions[99], "blocker", "Help")
        await operator.sees("1 waiting for you")
        assert operator.app.board.selected.id == "app-98"

        await operator.press("w")
        await operator.sees("! app-99", "output of 99.")
        await operator.press("c")
        await operator.sees(f"Copied {sessions[99].id}")
        assert operator.app.clipboard == sessions[99].id


async def test_wide_output_wraps_its_words_and_cuts_its_frames(repo):
    screen = f"{'word ' * 20}last{' ' * 50}│\n{'─' * 160}\n{' ' * 150}│"
    stage_session(repo, "app-1", output=screen)

    async with at_cockpit(repo) as operator:
        await operator.sees("word last")
        assert sum(set(line.strip()) == {"─"} for line in operator.lines) == 1


async def test_an_unavailable_key_gives_its_reason_and_opens_nothing(repo):
    session = stage_session(repo, "app-1")
    reasons = {
        "a": "Cannot attach: the agent has not started yet.",
        "s": 'Cannot send: "script" is an Invoked agent with no safe way to type a turn.',
        "i": 'Cannot interrupt: "script" is an Invoked agent and has no interrupt of its own.',
        "r": "Cannot respond: nothing is waiting for an answer.",
        "g": "Cannot start it: an agent has it.",
        "d": "Cannot show a diff: there is no work yet.",
        "m": "Cannot merge: there is no work yet.",
        "b": "Cannot roll back: the session has no checkpoint.",
        "z": "Cannot pause: the agent has not started yet.",
        "o": "Cannot open: there is no desktop, and neither $VISUAL nor $EDITOR is set.",
    }
    if desktop.opener():
        del reasons["o"]

    async with at_cockpit(repo) as operator:
        await operator.sees("app-1")
        for key, reason in reasons.items():
            await operator.press(key)
            await operator.sees(reason)
            assert operator.app.screen is operator.app.board
            assert f" {key} " not in " ".join(operator.lines[-2:])

        await operator.press("question_mark")
        await operator.sees("m merge Not now: there is no work yet.", "c copy id Copy its id.")
        await operator.press("escape")

        force(session, outcome="canceled", ended_at=time.time(), worktree=repo.path / "gone")
        await operator.sees("0 live", "canceled")
        for key, reason in {"e": "the session has ended", "o": "its worktree is gone"}.items():
            await operator.press(key)
            await operator.sees(reason)


async def test_escape_sequences_and_markup_stay_text_on_every_screen(repo):
    text = f"{ESCAPES}{MARKUP}"
    session = stage_session(repo, "app-1", text, output=text, activity=text, detail=text)
    escalate(session, "question", text, choices=[text], answers={"modify": text})
    turns.start_turn(session, text, time.time(), {})
    stage_epic(repo, text, running=["app-1"])
    repo.add_bead(f"app-2{MARKUP}", text, description=text, labels=[text])

    async with at_cockpit(repo, (160, 40)) as operator:
        await operator.sees("queued")
        for key in ("end", "g", "escape", "question_mark", "escape", "home", "down"):
            await operator.press(key)
            await operator.sees(MARKUP)
            assert operator.screen.replace("\n", "").isprintable()
        await operator.press("w")
        await operator.until(lambda: operator.words.count("[bold]x[/nothing]") == 8, "each place")
        for key, heading in (("r", "choose"), ("t", "Turns of app-1"), ("p", "Output")):
            assert operator.screen.replace("\n", "").isprintable()
            await operator.press(key)
            await operator.sees(heading, MARKUP)
            assert operator.screen.replace("\n", "").isprintable()
            await operator.press("escape")


async def test_a_long_request_can_be_read_to_its_end_and_a_stray_enter_answers_nothing(repo):
    session = stage_session(repo, "app-1")
    escalate(session, "blocker", f"run {'a' * 3000} && the-last-word")
    escalate(session, "blocker", "The second question")

    async with at_cockpit(repo) as operator:
        await operator.sees("2 waiting for you")
        await operator.press("r", "enter")
        await operator.sees("Choose an answer", "approve", "defer", "Esc cancel")
        await operator.press(*["pagedown"] * 6)
        await operator.sees("the-last-word")
        assert len(open_escalations(repo.project)) == 2

        # What was chosen for one question must not carry over to the next.
        await operator.press("down", "x", "tab", "enter")
        await operator.sees("The second question", "Choose an answer")
        await operator.write("quit and end")
        await operator.press("enter")
        await operator.sees("app-1, modify", "1 waiting for you")

    assert reload(session).follow_up.endswith("The operator answers: quit and end")


async def test_an_answer_that_comes_too_late_is_refused_and_keeps_its_text(repo):
    escalate(stage_session(repo, "app-1"), "blocker", "Which colour?")

    async with at_cockpit(repo) as operator:
        await operator.sees("1 waiting for you")
        await operator.press("r", *"blue")
        respond(repo.project, open_escalations(repo.project)[0].id, "deny")
        await operator.press("enter")
        await operator.sees("is already closed: answered deny", "blue")


async def test_a_task_that_is_refused_or_put_off_is_still_there_after_a_restart(repo):
    repo.configure('[dispatch]\nagent = "nobody"')

    async with at_cockpit(repo) as operator:
        await operator.sees("n new task")
        await operator.press("n", *"Quit", "ctrl+j", *"me", "enter")
        await operator.until(lambda: operator.words.count('there is no agent "nobody"') == 2)
        await operator.press(*"rge", "escape", "n")
        await operator.sees("Quit merge")
        await operator.press(*" now")

    async with at_cockpit(repo) as operator:
        await operator.sees("n new task")
        await operator.press("n", "exclamation_mark")
        await operator.sees("Quit merge now!")
    assert not open_store(repo.project).load().beads


async def test_quitting_in_the_middle_of_reading_is_no_error(repo):
    turns.start_turn(stage_session(repo, "app-1"), "Work", time.time(), {})

    for keys in ("", "", "t", "t"):
        async with at_cockpit(repo) as operator:
            await operator.sees("app-1")
            await operator.press(*keys)
            operator.app.board.read_again()
        assert not operator.app.return_code


def test_without_a_terminal_it_refuses_and_json_gives_a_snapshot(repo):
    stage_session(repo, "app-1")
    escalate(stage_session(repo, "app-2"), "blocker", "Help")

    assert "gemba status" in repo.run("cockpit", status=3).stderr
    snapshot = repo.gemba("cockpit")
    assert [each["bead"] for each in snapshot["sessions"]] == ["app-2", "app-1"]
    assert [each["prompt"] for each in snapshot["escalations"]] == ["Help"]
