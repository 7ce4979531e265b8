"""One dispatched bead, watched and steered through the `gemba` command."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.repo import GEMBA, Repo
from tests.support.waiting import wait_for


@dataclass
class Watched:
    repo: Repo
    bead: str
    worktree: Path

    @classmethod
    def dispatch(cls, repo, bead, agent, *options):
        session = repo.gemba("dispatch", bead, "--agent", agent, *options)
        return cls(repo, bead, Path(session["worktree"]))

    def show(self):
        return self.repo.gemba("show", self.bead)

    def screen(self):
        return self.repo.gemba("peek", self.bead, "--lines", 500)["text"]

    def attach_and_see(self, words):
        """Run `gemba attach` in a terminal of the test's own, and leave again with F12."""

        def terminal(*args):
            command = ["tmux", "-f", os.devnull, "-S", "own.sock", *args]
            place = {"cwd": self.repo.path.parent, "env": os.environ | self.repo.env}
            return subprocess.run(command, capture_output=True, text=True, **place)

        attach = (GEMBA, "-C", self.repo.path, "attach", self.bead)
        try:
            terminal("new-session", "-d", "-x", "160", "-y", "49", *attach)
            self.until(lambda: words in terminal("capture-pane", "-p").stdout, f"{words!r} there")
            terminal("send-keys", "F12")
            self.until(lambda: terminal("has-session").returncode, "the attach to end")
        finally:
            terminal("kill-server")

    def thread(self):
        return self.repo.gemba("thread", self.bead)["turns"]

    def processes(self):
        """Those that run in its worktree, with `info["cmdline"]`."""
        running = psutil.process_iter(["cwd", "cmdline"], ad_value=[])
        return [each for each in running if each.info["cwd"] == str(self.worktree)]

    def send(self, text):
        return self.repo.gemba("send", self.bead, "-", stdin=text)["delivery"]

    def until(self, condition, what):
        return wait_for(condition, lambda: f"{what}\n{self.show()}\n{self.screen()}")

    def until_state(self, state):
        return self.until(lambda: (now := self.show())["state"] == state and now, state)

    def until_turn(self, number):
        """That turn, once it has ended."""

        def ended():
            return next((t for t in self.thread() if t["number"] == number and t["ending"]), None)

        return self.until(ended, f"the end of turn {number}")

    def asked(self, kind, words=""):
        """The open escalation of that kind, once there is one."""

        def find():
            waiting = self.show()["escalations"]
            return next((e for e in waiting if e["kind"] == kind and words in e["prompt"]), None)

        return self.until(find, f"a {kind} about {words!r}")

    def answer(self, kind, words, *answer):
        escalation = self.asked(kind, words)
        self.repo.gemba("respond", escalation["id"], *answer)
        return escalation
