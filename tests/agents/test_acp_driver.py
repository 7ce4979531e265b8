"""The driver with an ACP agent that misbehaves. Real CLIs are in `test_contract.py`."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from gemba_tasks.agents.driver import inbox
from gemba_tasks.backends.processes import end_all
from gemba_tasks.sessions.spool import pending_reports
from tests.support import acp_agent
from tests.support.waiting import wait_for

IMPATIENT = """
from gemba_tasks.agents.acp import connection, conversation, driver
connection.REPLY_SECONDS, conversation.CANCEL_SECONDS = {seconds}, 0.5
driver.main()
"""


class Driven:
    def __init__(self, folder):
        self.folder, self.process = folder, None

    def start(self, *faults, seconds=60, **options):
        for name in ("spool", "inbox"):
            (self.folder / name).mkdir()
        for name in faults:
            (self.folder / name).touch()
        (self.folder / "task").write_text("The task")
        files = {"SPOOL": "spool", "INBOX": "inbox", "PROMPT_FILE": "task"}
        variables = {name: str(self.folder / each) for name, each in files.items()}
        variables |= {"AGENT_TYPE": "odd"}
        agent = [sys.executable, "-S", acp_agent.__file__, self.folder]
        with (self.folder / "pane").open("w") as pane:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    IMPATIENT.format(seconds=seconds),
                    json.dumps(options),
                    "{}",
                    *agent,
                ],
                env=os.environ | {f"GEMBA_{name}": each for name, each in variables.items()},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=pane,
                stderr=pane,
            )

    @property
    def pane(self):
        return (self.folder / "pane").read_text()

    def processes(self):
        running = psutil.process_iter(["cwd"])
        return [each for each in running if each.info["cwd"] == str(self.folder)]

    def events(self, kind):
        reports = pending_reports(self.folder / "spool")
        return [data for each in reports for name, data in each.json()["events"] if name == kind]

    def event(self, kind, number):
        return wait_for(lambda: self.events(kind)[number - 1 :], lambda: self.pane[-2000:])[0]

    def heard(self, method):
        messages = map(json.loads, (self.folder / "heard").read_text().splitlines())
        return [each["params"] for each in messages if each.get("method") == method]

    def command(self, do, **fields):
        posted = inbox.post(self.folder / "inbox", {"do": do, **fields})
        wait_for(posted.with_suffix(".reply").exists, lambda: self.pane[-2000:])
        return inbox.collect_reply(posted)

    def turn(self, text, number):
        self.command("send", text=text)
        return self.event("turn_ended", number)

    def answer(self, number, decision, text=""):
        request = self.event("asked", number)["request"]
        return self.command("answer", request=request, decision=decision, text=text)


@pytest.fixture
def driven(tmp_path):
    made = Driven(tmp_path)
    yield made
    end_all(made.processes)
    made.process.wait()
    assert "Traceback" not in made.pane and "\x1b" not in made.pane


def test_an_agent_that_cannot_start_waits_with_its_task_and_says_why(driven):
    faults = {
        "broken": "odd exited with status 1.\nunknown option --acp",
        "mute": "did not answer initialize in 2 s",
        "newer": "speaks version 2 of the Agent Client Protocol, and Gemba version 1",
        "logged-out": "odd is not logged in: Authentication required\nRun odd login",
    }
    driven.start(*faults, seconds=2, login="Run odd login")
    assert driven.command("send", text="And this")["delivery"] == "queued"

    for number, (fault, said) in enumerate(faults.items(), 1):
        asked = driven.event("asked", number)
        assert said in asked["prompt"] and len(driven.processes()) == 1
        assert asked["kind"] == ("login_required" if fault == "logged-out" else "provider_error")
        (driven.folder / fault).unlink()
        driven.answer(number, "approve")

    assert driven.event("turn_ended", 2)["ending"] == "finished"
    assert [each["prompt"] for each in driven.events("turn_started")] == ["The task", "And this"]


def test_a_fault_in_a_turn_is_explained_and_the_conversation_goes_on(driven):
    faults = {
        "crash": "odd exited with status 9.\nout of memory",
        "noise": "printed 1,000 lines in a row that are not ACP messages",
        "endless": "sent a message of over 32 MiB",
        "babble": "wrote over 8,000,000 characters in one turn",
    }
    driven.start()
    for number, (fault, said) in enumerate(faults.items(), 2):
        ended = driven.turn(fault, number)
        assert ended["ending"] == "error" and said in ended["error"]
        assert len(driven.processes()) == 1
    assert driven.event("turn_ended", 2)["reply"] == "So far"

    driven.command("send", text="hang")
    driven.command("interrupt")
    ended = driven.event("turn_ended", 6)
    assert ended["ending"] == "interrupted" and "ignored an interrupt" in ended["error"]

    assert driven.turn("malformed", 7) == {"ending": "finished", "reply": "\x1b]0;title\x07-32601"}
    assert len({each["sessionId"] for each in driven.heard("session/prompt")}) == 1
    assert len(driven.heard("session/load")) == 5 and "replayed" not in driven.pane


def test_an_agent_that_cannot_resume_gets_its_task_again_and_the_queued_turns(driven):
    driven.start("forgetful")
    driven.command("send", text="ask")
    driven.command("send", text="crash")
    driven.answer(1, "modify", "Do it this way")

    driven.event("turn_ended", 4)
    text = driven.heard("session/prompt")[-1]["prompt"][0]["text"]
    assert text.startswith("The task") and text.endswith("Do it this way")
    assert driven.events("abilities")[0] == {"forks": False, "resumes": False}


def test_an_option_is_chosen_by_its_kind_and_never_one_that_lasts(driven):
    driven.start()
    for number, (word, decision, chosen) in enumerate(
        [("ask", "approve", "allow_once"), ("ask", "deny", "reject_once")], 1
    ):
        driven.command("send", text=word)
        driven.answer(number, decision)
        assert driven.event("turn_ended", number + 1)["reply"] == chosen
    asked = driven.event("asked", 1)
    assert (asked["prompt"], asked["data"]) == ("odd wants to run: rm x", {"command": "rm x"})

    driven.command("send", text="forever")
    assert driven.answer(3, "approve")["error"]["code"] == "no_such_answer"
    driven.command("interrupt")
    assert driven.event("turn_ended", 4)["reply"] == "cancelled"

    driven.command("send", text="withdraw")
    assert driven.event("settled", 4)["resolution"] == "withdrawn by the agent"
    assert driven.answer(4, "approve")["error"]["code"] == "already_answered"


def test_nobody_is_asked_in_the_sandbox(driven):
    driven.start(confined=True)
    assert driven.turn("ask", 2)["reply"] == "allow_once"
    assert driven.turn("forever", 3)["reply"] == "allow_always" and not driven.events("asked")


def test_a_fork_that_fails_costs_no_turn_and_takes_the_rollback_away(driven):
    driven.start("forks")
    driven.turn("second", 2)
    (driven.folder / "full").touch()
    assert driven.turn("third", 3)["ending"] == "finished"

    first, second, third = (each["notes"]["thread"] for each in driven.events("turn_started"))
    assert first != second == third
    assert [each["forks"] for each in driven.events("abilities") if "forks" in each] == [
        True,
        False,
    ]


def test_a_model_that_cannot_be_chosen_is_not_passed_over(driven):
    driven.start(model="large")
    assert "no way to choose the model large" in driven.event("asked", 1)["prompt"]


def test_the_driver_leaves_the_schema_and_the_ledger_unloaded():
    code = "import sys, gemba_tasks.agents.acp.driver; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert "acp.connection" in loaded
    assert not {"acp.schema", "mcp", "prefect", "rich", "sqlite3"} & set(loaded)
