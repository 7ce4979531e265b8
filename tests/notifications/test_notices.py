"""Notices reach only the test's own server, command and stand-in for the desktop."""

import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gemba_tasks.core import caller
from gemba_tasks.ledger import escalations
from gemba_tasks.notifications import outbox
from gemba_tasks.notifications.channels import Message, channels
from tests.support.sessions import stage_session
from tests.support.waiting import wait_for

TOKEN = "made-up-token-0123456789"


class _Inbox(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.messages.append(json.loads(sent)["message"])
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def phone():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Inbox) as server:
        server.messages, server.url = [], f"json://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def dead():
    """A port of the test's own that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"json://127.0.0.1:{listener.getsockname()[1]}/{TOKEN}?rto=1"


def sent_to(*urls):
    return {"GEMBA_NOTIFY__URLS": json.dumps(urls)}


def notify_findings(repo, *options):
    checks = repo.gemba("doctor", *options, status=None)["checks"]
    return [each for each in checks if each["check"] == "notify"]


@pytest.mark.slow
def test_an_epic_of_failures_is_one_message_with_no_secret(service, repo, phone, dead, tmp_path):
    lines = tmp_path / "lines"
    repo.env |= sent_to(dead, phone.url) | {"GEMBA_NOTIFY__COMMAND": f"cat >> {lines}"}
    repo.env |= {"DEPLOY_TOKEN": TOKEN}
    repo.configure('[verify]\ncommand = "echo @all $DEPLOY_TOKEN; false"\nattempts = 1')
    repo.add_agent("writer", "touch $GEMBA_BEAD_ID")
    repo.add_bead("epic", issue_type="epic")
    for bead in "abc":
        repo.add_bead(bead, parent="epic")

    repo.run("dispatch", "epic", "--wait", status=1)

    wait_for(lambda: any("epic has stopped" in each for each in phone.messages), "a message")
    (message,) = phone.messages
    assert all(f"{bead} failed" in message for bead in "abc")
    assert "***" in message and TOKEN not in message and "@all" not in message
    line = json.loads(wait_for(lambda: lines.exists() and lines.read_text(), "the command"))
    assert (line["event"], line["project"], line["bead"]) == ("epic.failed", str(repo.path), "epic")
    wait_for(lambda: notify_findings(repo)[0]["state"] == "warning", "the dead address to show")


def test_doctor_tries_every_address_and_shows_none(repo, phone, dead):
    repo.env |= sent_to(phone.url, dead, f"nonsense://{TOKEN}")

    findings = notify_findings(repo, "--notify")

    assert [each["state"] for each in findings] == ["ok", "warning", "warning"]
    assert TOKEN not in json.dumps(findings) and len(phone.messages) == 1


def test_a_project_cannot_say_where_notices_go(repo):
    repo.configure('[notify]\ncommand = "true"')

    assert repo.refused("init")["code"] == "user_only_setting"


def test_the_desktop_is_the_default_and_gets_only_text(tmp_path):
    for name in ("notify-send", "osascript"):
        (tmp_path / name).write_text(f"#!/bin/sh\nprintf '%s\\n' \"$@\" > {tmp_path}/shown\n")
        (tmp_path / name).chmod(0o755)

    with caller.acting_for({"PATH": str(tmp_path), "DISPLAY": "none", "HOME": os.environ["HOME"]}):
        (desktop,) = channels()
        desktop.deliver(Message("session.failed", "/work/app", "a", '-u "$(x)" <b>'))

    title, body = (tmp_path / "shown").read_text().splitlines()[-2:]
    assert title == "Gemba: app" and body.startswith('-u "$(x)"')


def test_only_what_still_blocks_is_sent_and_many_are_one_message(repo, monkeypatch, tmp_path):
    monkeypatch.setenv("GEMBA_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("GEMBA_NOTIFY__COMMAND", "true")
    monkeypatch.setattr(outbox, "QUIET_SECONDS", 0)
    session = stage_session(repo, "app-1")
    escalations.escalate(session, "question", "A passing thought", urgency="advisory")
    for number in range(13):
        escalations.escalate(session, "blocker", f"Which of {number}?")
    asked = escalations.open_escalations(repo.project)
    for each in asked:
        payload = vars(each) | {"escalation": each.id}
        if notice := outbox.notice_for("escalation.opened", repo.project, payload):
            outbox.post(notice)
    escalations.close(session, asked[:1], "answered")

    (delivery,) = outbox.collect()

    first, *_, last = delivery.message.text.splitlines()
    assert first == f"app-1 waits for you: Which of 1? (gemba respond {asked[1].id})"
    assert last == "and 2 more"
    assert outbox.collect() == []
