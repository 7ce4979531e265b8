"""`gemba demo`: the real commands, run on a sample project with a scripted agent."""

import json
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemba_tasks.backends.tmux_server import tmux_binary
from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import GembaError
from gemba_tasks.demo.sample import make_sample_project
from gemba_tasks.scm.git import git
from gemba_tasks.service.lifecycle import ensure_service


@dataclass
class _Tour:
    root: Path

    def say(self, text: str) -> None:
        output.note(text) if context.options.json else output.show(None, text)

    def show(self, *words: str) -> None:
        """Run a command as the user would, and let them read it."""
        self.say(f"\n$ gemba {shlex.join(words)}")
        self._run(words, sys.stderr if context.options.json else None)

    def ask(self, *words: str) -> Any:
        return json.loads(self._run(("--json", *words), subprocess.PIPE))

    def _run(self, words: tuple[str, ...], stdout: Any) -> bytes:
        command = [sys.executable, "-P", "-m", "gemba_tasks.cli", "-C", str(self.root), *words]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=stdout)
        if done.returncode:
            said = (done.stdout or b"").decode(errors="replace").strip()
            message = f"the demo stopped at: gemba {shlex.join(words)}\n{said}".strip()
            raise GembaError("demo_failed", message, "Check the machine:  gemba doctor")
        return done.stdout


def demo() -> None:
    tmux_binary()
    tour = _Tour(make_sample_project())
    tour.say(f"A sample project is in {tour.root}")
    tour.say("Its agent is scripted: it calls no model. The flows, git and tmux are real.")
    endpoint = ensure_service()
    _one_bead(tour)
    _rollback(tour)
    _epic(tour)
    beads = {bead["id"]: bead["status"] for bead in tour.ask("beads", "list")}
    output.show(
        {"project": str(tour.root), "agent": "scripted", "beads": beads, "url": endpoint.url},
        "\nThat is the demo. See its runs with `gemba ui`; stop the service with `gemba stop`.",
    )


def _one_bead(tour: _Tour) -> None:
    tour.say("\n== 1. One bead, from claim to a verified commit")
    tour.show("dispatch", "shop-1", "--agent", "scripted", "--wait")
    tour.show("evidence", "shop-1")


def _rollback(tour: _Tour) -> None:
    tour.say("\n== 2. An agent wrecks its worktree; a rollback takes that back, and can be undone")
    tour.show("dispatch", "shop-2", "--agent", "scripted")
    deadline = time.monotonic() + 60
    while (
        not (session := tour.ask("show", "shop-2"))["escalations"] and time.monotonic() < deadline
    ):
        time.sleep(0.1)
    tour.show("status")
    worktree = Path(session["worktree"])
    tour.say(f"\nThe worktree now:\n{git(worktree, 'status', '--short')}")
    for target in (session["start_checkpoint"], "undo"):
        plan = tour.ask("rollback", target, "--session", "shop-2")
        changes = "".join(f"\n  {each['action']:<8} {each['path']}" for each in plan["changes"])
        tour.say(f"\n$ gemba rollback {target} --session shop-2\nThe plan:{changes}")
        tour.show("rollback", "--confirm", plan["nonce"])
        tour.say(f"The worktree now:\n{git(worktree, 'status', '--short') or '(as committed)'}")
    tour.show("end", "shop-2")


def _epic(tour: _Tour) -> None:
    tour.say("\n== 3. An epic: a diamond of four beads, one of which fails its check at first")
    tour.show("dispatch", "shop-3", "--agent", "scripted", "--dry-run")
    tour.show("dispatch", "shop-3", "--agent", "scripted", "--wait")
    tour.show("evidence", "shop-3.2")
    tour.say(f"\nOn epic/shop-3, total.txt says: {git(tour.root, 'show', 'epic/shop-3:total.txt')}")
