"""The real command in a real terminal, and handing that terminal to an agent or an editor."""

import os
import shlex
import subprocess
import sys
import tempfile

import pytest

from gemba_tasks.cli.cockpit.drafts import Drafts
from tests.support.repo import GEMBA
from tests.support.sessions import stage_session
from tests.support.waiting import wait_for

RETITLE = "\x1b]2;taken over\x07"


class Terminal:
    """The operator's own tmux, which has nothing to do with Gemba's."""

    def __init__(self, socket):
        self._socket = socket

    def tmux(self, *args):
        command = ["tmux", "-u", "-S", self._socket, "-f", "/dev/null", *args]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def sees(self, words):
        def screen():
            return self.tmux("capture-pane", "-p")

        wait_for(lambda: words in screen(), lambda: f"{words!r}:\n{screen()}")


@pytest.fixture
def terminal():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        terminal = Terminal(f"{folder}/socket")
        yield terminal
        terminal.tmux("kill-server")


@pytest.mark.slow
def test_attach_and_open_lend_the_terminal_and_come_back(service, repo, terminal, tmp_path):
    repo.add_bead("app-1", f"Plain{RETITLE} title")
    repo.add_agent("echo", r"printf 'Hello\033]2;taken over\007\n'; sed 's/^/heard: /'")
    session = repo.gemba("dispatch", "app-1")
    editor = f"sh -c 'echo \"editing $0\" > {tmp_path}/edited; echo In the editor; read _'"
    cockpit = shlex.join(["env", f"VISUAL={editor}", GEMBA, "-C", str(repo.path), "cockpit"])
    terminal.tmux("new-session", "-d", "-x80", "-y24", f"{cockpit}; echo Left with $?; read _")
    terminal.sees("Plain title")
    terminal.sees("Hello")

    terminal.press("a")
    terminal.sees("F12 or Ctrl-b d")
    terminal.press("knock", "Enter")
    terminal.sees("heard: knock")
    terminal.press("F12")
    terminal.sees("Back from app-1.")
    terminal.sees("heard: knock")

    terminal.press("o")
    terminal.sees("In the editor")
    terminal.press("Enter")
    terminal.sees("Opened")
    assert (tmp_path / "edited").read_text() == f"editing {session['worktree']}\n"

    terminal.press("q")
    terminal.sees("Left with 0")
    assert "taken over" not in terminal.tmux("display-message", "-p", "#{pane_title}")
    assert repo.gemba("show", "app-1")["ended_at"] is None


def test_text_that_comes_in_one_burst_with_its_key_is_all_kept(repo, no_service, terminal):
    stage_session(repo, "app-1")
    terminal.tmux("new-session", "-d", "-x80", "-y24", GEMBA, "-C", str(repo.path), "cockpit")
    terminal.sees("app-1")

    terminal.press("n", "eyes openx", "BSpace", ", quickly", "C-j", "and more")

    terminal.sees("and more")
    assert "eyes open, quickly" in terminal.tmux("capture-pane", "-p")
    kept = {"": "eyes open, quickly\nand more"}
    wait_for(lambda: Drafts(repo.project, "task").read() == kept, "the draft")


@pytest.fixture
def attachable(repo, no_service):
    """A session whose attach command needs quoting."""
    command = ["/opt/my tools/tmux", "-S", '/tmp/a"b', "attach-session", "-t", "=s-1"]
    session = stage_session(repo, "app-1", process="running", attach_command=command)
    os.mkfifo(session.folder / "alive")
    alive = os.open(session.folder / "alive", os.O_RDWR)  # As its pane would hold it.
    yield command
    os.close(alive)


def fake_osascript(tmp_path, script):
    (tmp_path / "osascript").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "osascript").chmod(0o755)
    return {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.parametrize(("window", "program"), [("iterm", "iTerm"), ("terminal", "Terminal")])
def test_a_new_window_gets_its_command_as_an_argument(repo, attachable, tmp_path, window, program):
    env = fake_osascript(tmp_path, f"printf '%s\\n' \"$@\" > {tmp_path}/arguments")

    repo.run("attach", "app-1", "--in", window, env=env)

    *script, command = (tmp_path / "arguments").read_text().splitlines()
    assert f'tell application "{program}"' in " ".join(script)
    assert "tmux" not in " ".join(script)
    assert shlex.split(command) == attachable


def test_attach_says_why_it_cannot(repo, attachable, tmp_path):
    assert "gemba peek" in repo.run("attach", "app-1", status=3).stderr
    if sys.platform != "darwin":
        assert repo.refused("attach", "app-1", "--in", "iterm")["code"] == "not_macos"
    env = fake_osascript(tmp_path, "echo Not authorized >&2; exit 1")
    error = repo.refused("attach", "app-1", "--in", "iterm", status=1, env=env)
    assert "Not authorized" in error["message"] and "Automation" in error["fix"]
