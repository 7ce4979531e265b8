"""The cockpit: its keys, on the selected session."""

import asyncio
import subprocess
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import libtmux  # noqa: F401  It reads `sys.stdout.encoding`, which a running app does not have.
from textual.app import App
from textual.binding import BindingType

from gemba_tasks.cli import desktop
from gemba_tasks.cli.cockpit import actions, keys, render
from gemba_tasks.cli.cockpit.board import Board
from gemba_tasks.cli.cockpit.dialogs import Confirm, Dialog, Respond, TextEntry
from gemba_tasks.cli.cockpit.turns import Turns
from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError, explain
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.rollback.wording import changes_anything, describe_plan

_TARGETS = """How many turns to take back. Or a checkpoint, a commit, a time such as
"20 minutes ago", or undo. Nothing changes before you have seen the plan."""


class Cockpit(App[None]):
    CSS_PATH = "cockpit.tcss"
    TITLE = "Gemba"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        *((key.key, f"use('{name}')") for name, key in keys.KEYS.items()),
        ("question_mark", "explain"),
        ("q,ctrl+c", "quit"),
    ]

    def __init__(self, project: Project) -> None:
        super().__init__()
        self.board = Board(project)
        self.animation_level = "none"

    def get_default_screen(self) -> Board:
        return self.board

    def action_use(self, name: str) -> None:
        session = self.board.selected
        able = keys.availability(name, session, self.board.waiting)
        if session and able.available:
            self.board.say("")
            getattr(self, f"use_{name}")(session)
        else:
            self.board.say(f"Cannot {keys.label(name, session)}: {able.reason}.", render.WARN)

    def action_explain(self) -> None:
        session, width = self.board.selected, min(self.size.width, 100) - 6
        title = f"Keys for {session.bead}" if session else "Keys"
        self.push_screen(Dialog(title, render.key_help(session, self.board.waiting, width)))

    def use_attach(self, session: Session) -> None:
        def attach() -> str:
            if desktop.attach_here(session):
                raise GembaError("attach_failed", f"could not attach to {session.bead}.")
            return f"Back from {session.bead}."

        self._lend_terminal(attach)

    def use_open(self, session: Session) -> None:
        def open_it() -> str:
            if not desktop.open_worktree(session):
                raise GembaError("open_failed", f"the editor failed on {session.worktree}.")
            return f"Opened {session.worktree}"

        self._lend_terminal(open_it)

    def use_copy(self, session: Session) -> None:
        self.copy_to_clipboard(session.id)
        # Terminal on macOS ignores the escape sequence that asks for a copy.
        if pbcopy := caller.which("pbcopy"):
            subprocess.run([pbcopy], input=session.id, text=True)
        self.board.say(f"Copied {session.id}")

    def use_peek(self, session: Session) -> None:
        self.board.toggle_output()

    def use_interrupt(self, session: Session) -> None:
        self._in_background(f"Interrupting {session.bead}…", partial(actions.interrupt, session))

    def use_pause(self, session: Session) -> None:
        self._in_background("Working…", partial(actions.pause, session))

    def use_send(self, session: Session) -> None:
        send = partial(actions.send, session)
        self.push_screen(
            TextEntry(f"Send to {session.bead}", session.title, "send", send), self._tell
        )

    def use_respond(self, session: Session) -> None:
        dialog = Respond(self.board.waiting, partial(actions.respond, session))
        self.push_screen(dialog, self._tell)

    def use_end(self, session: Session) -> None:
        bead = "stays closed" if session.accepted else "is open again"
        body = f"{session.agent} is stopped, and the bead {bead}. The work is kept in\n"
        words, end = render.text(f"{body}{session.worktree}"), partial(actions.end, session)
        self.push_screen(Confirm(f"End {session.bead}?", words, "end it", end), self._tell)

    def use_turns(self, session: Session) -> None:
        def closed(turns: int | None) -> None:
            if turns:
                self.use_rollback(session, turns)

        self.push_screen(Turns(session), closed)

    def use_rollback(self, session: Session, turns: int = 1) -> None:
        title = f"Roll back {session.bead}"

        def preview(plan: dict[str, Any] | None) -> None:
            if plan and changes_anything(plan):
                restore = partial(actions.restore, session, plan["nonce"])
                words = render.text(describe_plan(plan))
                self.push_screen(Confirm(title, words, "restore", restore), self._tell)
            elif plan:
                self.push_screen(Dialog(title, render.text(describe_plan(plan))))

        plan = partial(actions.plan_rollback, session)
        self.push_screen(TextEntry(title, _TARGETS, "preview", plan, str(turns)), preview)

    def _tell(self, words: str | None, style: str = render.GOOD) -> None:
        self.board.say(words or "", style)
        self.board.read_again()

    def _in_background(self, meanwhile: str, work: Callable[[], str]) -> None:
        async def run() -> None:
            self._tell(*await asyncio.to_thread(_outcome, work))

        self.board.say(meanwhile, render.MUTED)
        self.run_worker(run())

    def _lend_terminal(self, work: Callable[[], str]) -> None:
        with self.suspend():  # It takes the terminal back only if nothing is raised.
            outcome = _outcome(work)
        self._tell(*outcome)


def _outcome(work: Callable[[], str]) -> tuple[str, str]:
    try:
        return work(), render.GOOD
    except Exception as error:
        return str(explain(error)), render.BAD
