"""The cockpit: its keys, on the selected row."""

import asyncio
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

import libtmux  # noqa: F401  It reads `sys.stdout.encoding`, which a running app does not have.
from textual import events
from textual.app import App
from textual.binding import BindingType
from textual.message_pump import MessagePump

from gemba_tasks.cli import desktop
from gemba_tasks.cli.cockpit import actions, keys, render
from gemba_tasks.cli.cockpit.actions import Started
from gemba_tasks.cli.cockpit.board import Board, Job
from gemba_tasks.cli.cockpit.changes import Changes
from gemba_tasks.cli.cockpit.dialogs import Choice, Confirm, Dialog, Respond, TextEntry
from gemba_tasks.cli.cockpit.drafts import Drafts
from gemba_tasks.cli.cockpit.overview import Row
from gemba_tasks.cli.cockpit.patch_lines import feedback
from gemba_tasks.cli.cockpit.turns import Turns
from gemba_tasks.core import caller, progress
from gemba_tasks.core.errors import GembaError, explain
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.rollback.wording import changes_anything, describe_plan

# A thread is made only when none is idle. Projects that hang must leave some for the rest.
_MOST_THREADS = 256
_NEW_TASK = "What is to be done? The first line becomes the title of a new bead."
_TARGETS = """How many turns to take back. Or a checkpoint, a commit, a time such as
"20 minutes ago", or undo. Nothing changes before you have seen the plan."""
_VERBS = {"dispatch": "start it", "diff": "show a diff", "new": "start a task"}
_ON_A_SESSION = {"attach", "open", "peek", "interrupt", "send", "turns", "rollback"}


class Cockpit(App[None]):
    CSS_PATH = "cockpit.tcss"
    TITLE = "Gemba"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        *((key.key, f"use('{name}')") for name, key in keys.KEYS.items()),
        ("slash", "find"),
        ("question_mark", "explain"),
        ("q,ctrl+c", "quit"),
    ]

    def __init__(self, here: Project | None) -> None:
        super().__init__()
        self.board = Board(here)
        self.animation_level = "none"
        self._typed: asyncio.Queue[events.Event] = asyncio.Queue()

    def get_default_screen(self) -> Board:
        return self.board

    def on_load(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MOST_THREADS))

    def on_mount(self) -> None:
        self.run_worker(self._take_keys())

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self._typed.put_nowait(event)
        else:
            await super().on_event(event)

    async def _take_keys(self) -> None:
        """Pass on each key once the one before has had its effect.

        Textual sends a burst to whatever has the focus, so that text typed right after the key
        that opens a dialog would be lost.
        """
        while True:
            event = await self._typed.get()
            path = (self.focused or self.screen).ancestors_with_self
            await super().on_event(event)
            for node in path * 2:  # The key goes up this path, and then what it has caused.
                await _caught_up(node)
            if isinstance(self.screen, Dialog):
                await _caught_up(self.screen)

    def action_use(self, name: str) -> None:
        row = self.screen.row if isinstance(self.screen, Changes) else self.board.selected
        if row and name in keys.ASK_GIT and keys.has_work(row):
            self._say("Looking…", render.MUTED)
            self.run_worker(self._confirm_leaving(name, row), group="leaving", exclusive=True)
        elif row := self._allowed(name, row):
            use = getattr(self, f"use_{name}")
            use(row.session if name in _ON_A_SESSION else row)

    def action_find(self) -> None:
        def found(words: str | None) -> None:
            if words is not None:
                self.board.action_find(words)

        body = render.line("Words of an id, a title, a state or a project.", render.MUTED)
        self.push_screen(TextEntry("Find", body, "find", str, suggestion=self.board.sought), found)

    def action_explain(self) -> None:
        row, width = self.board.selected, min(self.size.width, 100) - 6
        title = f"Keys for {row.id}" if row else "Keys"
        self.push_screen(Dialog(title, render.key_help(self.board.selection(row), width)))

    def use_new(self, row: Row) -> None:
        project = row.project
        agent = Choice("Agent", partial(actions.agents_for, project, None))
        dialog = TextEntry(
            f"New task in {project.name}",
            render.line(_NEW_TASK, render.MUTED),
            "start",
            lambda text: actions.start_task(project, text, agent.chosen),
            drafts=Drafts(project, "task"),
            choice=agent,
        )
        self.push_screen(dialog, self._follow)

    def use_dispatch(self, row: Row) -> None:
        chosen = self.board.selection(row)
        assert chosen and chosen.graph
        project, bead = row.project, chosen.graph.beads[row.id]
        agent = Choice("Agent", partial(actions.agents_for, project, bead))
        beads = f"\n{row.status.summary()}." if row.kind == "epic" and row.status else ""
        body, title = render.text(f"{row.title}{beads}"), f"Start {row.id} in {project.name}?"
        dialog = Confirm(
            title, body, "start", lambda: actions.dispatch(project, bead, agent.chosen), agent
        )
        self.push_screen(dialog, self._follow)

    def use_diff(self, row: Row) -> None:
        self.push_screen(Changes(self.board, row))

    def use_revise(self, row: Row) -> None:
        try:
            comments = actions.comments_on(row).read()
        except OSError as error:
            return self._say(str(explain(error)), render.BAD)
        asked = "What should change?"
        if comments:
            asked = f"{count(len(comments), 'comment')} to send. Add to that here, or just Enter."
        said = [render.line(asked, render.MUTED), render.text(feedback(comments))]
        dialog = TextEntry(
            f"Revise {row.id}",
            render.lines(filter(None, said)),
            "send",
            partial(actions.revise, row, comments),
            drafts=Drafts(row.project, "revise"),
            about=row.id,
        )

        def sent(words: str | None) -> None:
            if words and isinstance(self.screen, Changes):
                self.pop_screen()  # Its patch is about to be out of date.
            self._tell(words)

        self.push_screen(dialog, sent)
        return None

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

    def use_copy(self, row: Row) -> None:
        name = row.session.id if row.session else row.id
        self.copy_to_clipboard(name)
        # Terminal on macOS ignores the escape sequence that asks for a copy.
        if pbcopy := caller.which("pbcopy"):
            subprocess.run([pbcopy], input=name, text=True)
        self.board.say(f"Copied {name}")

    def use_peek(self, session: Session) -> None:
        self.board.toggle_output()

    def use_interrupt(self, session: Session) -> None:
        self._in_background(f"Interrupting {session.bead}…", partial(actions.interrupt, session))

    def use_pause(self, row: Row) -> None:
        self._in_background("Working…", partial(actions.pause, row))

    def use_send(self, session: Session) -> None:
        dialog = TextEntry(
            f"Send to {session.bead}",
            render.line(session.title, render.MUTED),
            "send",
            partial(actions.send, session),
            drafts=Drafts(session.project, "send"),
            about=session.bead,
        )
        self.push_screen(dialog, self._tell)

    def use_respond(self, row: Row) -> None:
        answer, drafts = partial(actions.respond, row.project), Drafts(row.project, "respond")
        self.push_screen(Respond(row.waiting, answer, drafts), self._tell)

    def use_end(self, row: Row) -> None:
        name, body = row.id, "Its agents are stopped, and no more beads start. All work is kept."
        if session := row.session:
            name, bead = session.bead, "stays closed" if session.accepted else "is open again"
            body = f"{session.agent} is stopped, and the bead {bead}. The work is kept in\n"
            body += str(session.worktree)
        dialog = Confirm(f"End {name}?", render.text(body), "end it", partial(actions.end, row))
        self.push_screen(dialog, self._tell)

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
        body = render.text(_TARGETS, render.MUTED)
        self.push_screen(TextEntry(title, body, "preview", plan, suggestion=str(turns)), preview)

    def _allowed(self, name: str, row: Row | None) -> Row | None:
        """Return the row as it is now if the key works on it. Otherwise say why not."""
        chosen = self.board.selection(row)
        why = keys.obstacle(name, chosen)
        verb = _VERBS.get(name) or keys.label(name, chosen)
        self._say(f"Cannot {verb}: {why}." if why else "", render.WARN)
        return chosen.row if chosen and not why else None

    async def _confirm_leaving(self, name: str, row: Row) -> None:
        """Show what a merge or a publication would take with it, and ask."""
        screen, describe = self.screen, actions.describe_publishing
        way = Choice("As", lambda: (actions.WAYS_TO_PUBLISH, [])) if name == "publish" else None
        await self.board.ask_git(row)
        if not self._allowed(name, row):
            return
        words, style = await asyncio.to_thread(
            _outcome, partial(describe if way else actions.describe_merge, row)
        )
        if style == render.BAD:
            self._say(words, style)
        elif self.screen is screen:  # It must not take a `y` that is meant for another dialog.
            title = f"{name.capitalize()} {row.id} of {row.project.name}?"
            work = (lambda: actions.publish(row, way.chosen)) if way else lambda: actions.merge(row)
            self.push_screen(Confirm(title, render.text(words), name, work, way), self._follow)

    def _follow(self, started: Started | None) -> None:
        """Show how a run goes, on its row. Its thread does not hold up quitting."""
        if started is None:
            return
        loop, name = asyncio.get_running_loop(), started.row[2]

        def show(busy: str, words: str, style: str) -> None:
            self.board.jobs[started.row] = Job(busy, render.text(words, style))
            if (busy, style, started.busy) == ("", render.GOOD, "starting"):
                del self.board.jobs[started.row]  # From here on its row tells.
            if not busy:
                self._tell(words if name in words else f"{name}: {words}", style)
            self.board.relist()

        def post(busy: str, words: str, style: str = render.MUTED) -> None:
            with suppress(RuntimeError):  # The cockpit has closed.
                loop.call_soon_threadsafe(self.call_later, show, busy, words, style)

        def wait() -> None:
            with progress.reporting_to(partial(post, started.busy)):
                post("", *_outcome(started.wait))

        self.board.action_find("")
        self.board.select(started.row)
        show(started.busy, f"{started.busy.capitalize()}…", render.MUTED)
        self._tell(f"{started.busy.capitalize()} {name}…", render.MUTED)
        threading.Thread(target=wait, daemon=True).start()

    def _say(self, words: str, style: str) -> None:
        self.board.say(words, style)
        for screen in self.screen_stack:
            if isinstance(screen, Changes):
                screen.message.say(words, style)

    def _tell(self, words: str | None, style: str = render.GOOD) -> None:
        self._say(words or "", style)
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


async def _caught_up(node: MessagePump) -> None:
    """Wait until the node has handled what was sent to it, or has been removed."""
    done = asyncio.Event()
    if node.call_later(done.set):
        while (node.is_dom_root or node.is_attached) and not done.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), 0.05)


def _outcome(work: Callable[[], str]) -> tuple[str, str]:
    try:
        return work(), render.GOOD
    except Exception as error:
        return str(explain(error)), render.BAD
