"""The parts of the Codex driver that need no Codex."""

import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest

from gemba_tasks.agents.codex.asks import asks_in
from gemba_tasks.agents.codex.failures import ending_of
from gemba_tasks.agents.codex.options import parse_options
from gemba_tasks.agents.driver import inbox, pane
from gemba_tasks.core.errors import Refused

LATER = int(time.time()) + 86400
SPENT = {
    "primary": {"usedPercent": 100, "resetsAt": LATER},
    "secondary": {"usedPercent": 40, "resetsAt": LATER + 86400},
}


@pytest.mark.parametrize(
    ("cause", "message", "limits", "ending", "retry_at"),
    [
        ("usageLimitExceeded", "You've hit your usage limit.", SPENT, "limited", LATER),
        ({"responseTooManyFailedAttempts": {"httpStatusCode": 429}}, "429", {}, "limited", None),
        ("usageLimitExceeded", "Quota exceeded. Check your plan.", {}, "error", None),
        ("internalServerError", "High demand.", SPENT, "error", None),
        (None, "Missing environment variable.", {}, "error", None),
    ],
    ids=["usage", "rate", "quota", "demand", "other"],  # A time in an id differs between workers.
)
def test_only_limits_that_lift_are_waited_for(cause, message, limits, ending, retry_at):
    data = ending_of({"codexErrorInfo": cause, "message": message}, limits)

    assert (data["ending"], data["error"], data.get("retry_at")) == (ending, message, retry_at)


def test_a_command_is_either_taken_once_or_withdrawn(tmp_path):
    first, second, third = (inbox.post(tmp_path, {"number": number}) for number in (1, 2, 3))

    assert inbox.withdraw(second)
    assert list(inbox.take_commands(tmp_path)) == [(first, {"number": 1}), (third, {"number": 3})]
    assert not inbox.withdraw(first)
    assert list(inbox.take_commands(tmp_path)) == []


@pytest.mark.parametrize("typed", [b"y\n", b"/approve\n", b"/approve 1\n", b"x" * 4095 + b"\n"])
def test_typing_that_could_be_misread_does_nothing(typed):
    with pytest.raises(Refused):
        pane.command_in(typed, {2: "key"})


def test_an_approval_shows_all_of_its_command_or_says_that_it_cannot():
    def shown(command):
        return asks_in("item/commandExecution/requestApproval", {"command": command}, {})[0].prompt

    assert shown("echo \x1b]; touch hidden \x07").endswith(r"echo \x1b]; touch hidden \x07")
    assert shown("ls a\u200bb").endswith(r"ls a\u200bb")
    assert shown("echo " + "x" * 20_000).startswith("This is too long to show whole.")


def test_options_are_read_as_codex_spells_them():
    options = parse_options(["--sandbox=Read_Only", "-a", "on-failure", "-c", "a.b=1", "-c", "c=d"])

    assert (options.sandbox, options.ask_for_approval) == ("read-only", "on-request")
    assert options.config == [("a.b", 1), ("c", "d")]


def test_outside_a_session_the_driver_says_how_to_start_one():
    driver = Path(sys.executable).with_name("gemba-codex-driver")
    done = subprocess.run([driver], capture_output=True, text=True)

    assert done.returncode == 2 and "gemba dispatch" in done.stdout


def test_the_driver_loads_no_large_library():
    code = "import sys, gemba_tasks.agents.codex.driver; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"asyncio", "mcp", "prefect", "pydantic", "rich", "sqlite3"} & set(loaded)


@pytest.mark.parametrize("written", ["%b %dth, %Y %I:%M %p", "%I:%M %p"])
def test_a_limit_with_no_window_resets_when_its_message_says(written):
    reset = time.time() + 120
    if written == "%I:%M %p":  # Codex leaves out only today's date.
        reset = datetime.now().replace(hour=23, minute=59, second=0).timestamp()
    message = f"You've hit your limit. Try again at {datetime.fromtimestamp(reset):{written}}."
    data = ending_of({"codexErrorInfo": "usageLimitExceeded", "message": message}, {})
    assert data["retry_at"] == pytest.approx(reset + 30, abs=31)
