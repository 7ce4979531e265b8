"""The real Claude Code on one bead, steered through the real `gemba` command."""

import subprocess
import time

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.backends.tmux_server import socket_path
from gemba_tasks.ledger import turns
from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.ledger.sessions import find_session
from tests.support.agent_homes import CONVERSATION, claude_env
from tests.support.model_script import Call, Shell
from tests.support.sessions import force
from tests.support.waiting import wait_for

BEAD = "app-1"
TASK = f"Your task is bead {BEAD}"
COMMIT = Shell("git add -A && git commit -m 'Do the work'")


def outside_the_sandbox(command):
    return Call("Bash", {"command": command, "dangerouslyDisableSandbox": True})


def guarded(name):
    """A command that asks to leave the sandbox, and leaves a file if it runs."""
    return outside_the_sandbox(f"sh -c 'echo ran > {name}'")


def times_heard(model, words):
    return sum(words in prompt for prompt in model.requests[-1].prompts)


class ClaudeOnBead:
    """Waiting reads the ledger, which is much cheaper than running a command for each look."""

    def __init__(self, repo, model, home):
        self.repo, self.model, self.home = repo, model, home
        repo.env |= claude_env(home, model, trusted=repo.path) | CONVERSATION

    def dispatch(self, *flags, description="", **profile):
        self.repo.add_bead(BEAD, description=description)
        self.repo.add_agent("claude", binary="claude", **profile)
        return self.repo.gemba("dispatch", BEAD, *flags)

    def gemba(self, command, *args, **options):
        return self.repo.gemba(command, BEAD, *args, **options)

    def send(self, text):
        return self.gemba("send", "-", stdin=text)["delivery"]

    def turn(self, text):
        """Send a turn to the idle agent, and see it through."""
        number = len(self.turns) + 1
        assert self.send(text) == "confirmed", self.screen
        return self.ended(number)

    @property
    def session(self):
        return find_session(self.repo.project, BEAD)

    @property
    def turns(self):
        return turns.list_turns(self.session)

    @property
    def screen(self):
        return backend_of(self.session).screen(self.session, 50)

    def until(self, condition, what):
        def report():
            return f"{what}\n{self.session.state} {self.session.notes}\n{self.turns}\n{self.screen}"

        return wait_for(condition, report)

    def shows(self, words):
        self.until(lambda: words in self.screen, f"{words!r} on the screen")

    def ended(self, number):
        def turn():
            return next((each for each in self.turns[number - 1 : number] if each.ending), None)

        return self.until(turn, f"turn {number} to end")

    def waiting(self, kind):
        return [each for each in open_escalations(self.repo.project) if each.kind == kind]

    def escalation(self, kind):
        return self.until(lambda: self.waiting(kind), f"a {kind} escalation")[0]

    def respond(self, escalation, *answer, **options):
        return self.repo.gemba("respond", escalation.id, *answer, **options)

    def skip_the_wait(self):
        force(self.session, wake_at=time.time())

    def tmux(self, command, *args):
        """What an attached operator does."""
        target = ("-t", self.session.pane_id)
        subprocess.run(["tmux", "-S", socket_path(), command, *target, *args], check=True)

    def press(self, *keys):
        self.tmux("send-keys", *keys)
