"""The real Claude Code on one bead, steered through the real `gemba` command."""

import subprocess
import time

from gemba_tasks.backends.tmux_server import socket_path
from tests.support.agent_homes import CONVERSATION, claude_env
from tests.support.model_script import Call, Shell
from tests.support.on_bead import OnBead
from tests.support.sessions import force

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


class ClaudeOnBead(OnBead):
    def __init__(self, repo, model, home):
        super().__init__(repo, BEAD)
        self.model, self.home = model, home
        repo.env |= claude_env(home, model, trusted=repo.path) | CONVERSATION

    def dispatch(self, *flags, description="", **profile):
        self.repo.add_bead(BEAD, description=description)
        self.repo.add_agent("claude", binary="claude", **profile)
        return self.repo.gemba("dispatch", BEAD, *flags)

    def skip_the_wait(self):
        force(self.session, wake_at=time.time())

    def tmux(self, command, *args):
        """What an attached operator does."""
        target = ("-t", self.session.pane_id)
        subprocess.run(["tmux", "-S", socket_path(), command, *target, *args], check=True)

    def press(self, *keys):
        self.tmux("send-keys", *keys)
