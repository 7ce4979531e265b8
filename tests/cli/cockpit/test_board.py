"""What the cockpit shows, at 80x24 unless a test says otherwise."""

import tempfile
import time
from pathlib import Path

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.cli import desktop
from gemba_tasks.ledger import epics, turns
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


async def test_with_no_session_it_says_how_to_start_one_and_follows_the_first(repo):
    async with at_cockpit(repo) as operator:
        await operator.sees("No session in the last day", "gemba dispatch BEAD")
        await operator.press("a", "down", "tab")
        await operator.sees("Cannot attach: there is no session.")

        stage_session(repo, "app-1", output="first words")

        await operator.sees("1 live", "app-1 script Invoked initializing", "first words")


async def test_a_full_board_fits_80x24_with_every_fact_and_key(repo):
    for number in range(10):
        stage_session(repo, f"app-{number}")
    session = stage_session(repo, "app-10", output="latest output", pane_id="%7", activity="make")
    escalate(session, "blocker", "Which colour?")
    stage_epic(repo, "Checkout", done=["a"], running=["b"], failed=["c"])

    async with at_cockpit(repo) as operator:
        await operator.sees(
            *("11 live", "1 waiting for you", "service down", "gemba serve --detach"),
            *("1 of 3 done, 1 running, 1 failed Checkout", "! app-10", "Which colour?"),
            *("script (Invoked, provider generic), model not reported", "Backend tmux %7"),
            *("Worktree", "Cwd the worktree", "Branch bead/app-10", "Git main", "Command make"),
            *("a attach s send i interrupt r respond p peek t turns b roll back", "q quit"),
            "latest output",
        )
        await operator.press("p")
        await operator.until(lambda: "Worktree" not in operator.words)
        await operator.sees("latest output")


async def test_of_100_sessions_the_one_that_asks_comes_first_and_the_selection_stays(repo):
    sessions = [stage_session(repo, f"app-{n}", output=f"output of {n}.") for n in range(100)]

    async with at_cockpit(repo) as operator:
        await operator.sees("100 live", "output of 0.")
        await operator.press("end", "k")
        await operator.sees("output of 98.")

        escalate(sessions[99], "blocker", "Help")
        await operator.sees("1 waiting for you")
        assert operator.app.board.selected.bead == "app-98"

        await operator.press("home")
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

        await operator.press("question_mark")
        await operator.sees(*(f"Not now: {each.partition(': ')[2]}" for each in reasons.values()))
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

    async with at_cockpit(repo, (160, 40)) as operator:
        await operator.until(lambda: operator.words.count("[bold]x[/nothing]") == 6, "each place")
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
