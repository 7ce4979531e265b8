"""The main screen: it reads in threads, and paints only what has changed."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container, VerticalScroll
from textual.content import Content
from textual.screen import Screen
from textual.timer import Timer
from textual.widgets import OptionList, Static

from gemba_tasks.cli.cockpit import render
from gemba_tasks.cli.cockpit.overview import Overview, read_overview
from gemba_tasks.core.errors import explain
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sessions.transcript import recent_output

OUTPUT_LINES = 200
_PARTS = {"header": "bar line", "warning": "line", "epics": "line", "heads": "line", "keys": "bar"}
_PARTS |= {"facts": "", "output": "", "message": ""}
_EMPTY = "No session in the last day. Start one:\n\n  gemba beads ready\n  gemba dispatch BEAD"


class Shown(Static):
    """A text that is hidden while empty, and is not laid out again unless it changes."""

    def show(self, content: Content) -> None:
        self.display = bool(content)
        if not (isinstance(self.content, Content) and content.is_same(self.content)):
            self.update(content)


class SessionList(OptionList):
    BINDINGS: ClassVar[list[BindingType]] = [("j", "cursor_down"), ("k", "cursor_up")]

    def show(self, rows: list[Content], chosen: int | None) -> None:
        """Replace the rows in place, which keeps the scroll position."""
        for index, (option, row) in enumerate(zip(self.options, rows, strict=False)):
            if not (isinstance(option.prompt, Content) and row.is_same(option.prompt)):
                self.replace_option_prompt_at_index(index, row)
        while self.option_count > len(rows):
            self.remove_option_at_index(self.option_count - 1)
        self.add_options(rows[self.option_count :])
        self.highlighted = chosen


class Board(Screen[None]):
    AUTO_FOCUS = "SessionList"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]  # noqa: RUF012

    def __init__(self, project: Project) -> None:
        super().__init__()
        self.project = project
        self.overview = Overview()
        # Kept, not looked up: a read may end after quitting has taken them off the screen.
        self._shown = {name: Shown(id=name, classes=classes) for name, classes in _PARTS.items()}
        self._list = SessionList(markup=False, classes="line")
        self._facts = VerticalScroll(self._shown["facts"], id="facts-pane", classes="pane")
        self._output = VerticalScroll(self._shown["output"], id="output-pane", classes="pane")
        self._output.border_title = "Output"
        self._detail = Container(self._facts, self._output, id="detail")
        self._health: dict[Path, Content] = {}
        self._output_of: str | None = None
        self._settling: Timer | None = None
        self._wakers: dict[str, asyncio.Event] = {}
        self._faults: dict[str, Content] = {}

    @property
    def selected(self) -> Session | None:
        index = self._list.highlighted
        return None if index is None else self.overview.sessions[index]

    @property
    def waiting(self) -> list[Escalation]:
        return self.overview.waiting[self.selected.id] if self.selected else []

    def compose(self) -> ComposeResult:
        shown = self._shown
        shown["header"].show(render.line(self.project.name, "bold"))
        yield from (shown["header"], shown["warning"], shown["epics"], shown["heads"], self._list)
        yield self._detail
        yield from (shown["message"], shown["keys"])

    def on_mount(self) -> None:
        self.say("")
        self._repeat("sessions", 1, self._read_sessions)
        self._repeat("output", 0.5, self._read_output)
        self._repeat("git", 5, self._read_git)
        self._repeat("checkout", 10, self._read_checkout)

    def on_resize(self) -> None:
        self.call_after_refresh(self._paint_selected)

    def on_option_list_option_highlighted(self) -> None:
        if self.selected and self.selected.id != self._output_of:
            self._output_of = self.selected.id
            self._show("output", Content())
            self.say("")
            self._paint_selected()
            # Wait a moment, so as not to read each session that a held key passes over.
            if self._settling:
                self._settling.stop()
            self._settling = self.set_timer(0.06, lambda: self.read_again("output", "git"))

    def read_again(self, *names: str) -> None:
        for name in names or self._wakers:
            self._wakers[name].set()

    def say(self, words: str, style: str = "") -> None:
        self._show("message", render.text(words, style))
        # Behind a dialog, Textual has been seen to keep the height of the message before.
        self._shown["message"].styles.min_height = min(words.count("\n") + 1, 5)

    def toggle_output(self) -> None:
        self._detail.toggle_class("-peek")
        self._output.scroll_end(animate=False)
        self.call_after_refresh(self._paint_selected)

    def _repeat(self, name: str, seconds: float, read: Callable[[], Awaitable[None]]) -> None:
        woken = self._wakers[name] = asyncio.Event()

        async def loop() -> None:
            while True:
                woken.clear()
                started = time.monotonic()
                try:
                    await read()
                    self._faults.pop(name, None)
                except Exception as error:
                    fault = f"Cannot read the {name}: {explain(error).message}"
                    self._faults[name] = render.line(fault, render.BAD)
                self._paint_warning()
                # A slow read, such as git's in a huge worktree, is made less often.
                pause = max(seconds, min(4 * (time.monotonic() - started), 6 * seconds))
                with suppress(TimeoutError):
                    await asyncio.wait_for(woken.wait(), pause)

        self.run_worker(loop(), name=name)

    async def _read_sessions(self) -> None:
        self.show_overview(await asyncio.to_thread(read_overview, self.project))

    async def _read_output(self) -> None:
        if not (session := self.selected):
            return
        output = await asyncio.to_thread(recent_output, session, OUTPUT_LINES)
        if session.id == self._output_of:
            following = self._output.is_vertical_scroll_end
            width = self._output.scrollable_content_region.width or self.size.width
            self._show("output", render.output(output, width))
            if following:
                self._output.scroll_end(animate=False)

    async def _read_git(self) -> None:
        if session := self.selected:
            health = await asyncio.to_thread(self._health_of, session.worktree, session.base)
            self._health[session.worktree] = health
            self._paint_selected()

    async def _read_checkout(self) -> None:
        root = self.project.root
        self._health[root] = await asyncio.to_thread(self._health_of, root, None)
        self._paint_header()

    def _health_of(self, worktree: Path, base: str | None) -> Content:
        from gemba_tasks.scm.local_health import local_health

        if not worktree.is_dir():
            return render.line("there is no worktree", render.WARN)
        health = local_health(self.project, worktree, base)
        troubled = health.clean is not True or health.conflicts or health.status.operation
        return render.line(health.summary(), render.WARN if troubled else render.GOOD)

    def show_overview(self, overview: Overview) -> None:
        """Show a new overview. The selection stays on its session, wherever that moves to."""
        ids = [each.id for each in overview.sessions]
        before = self.selected.id if self.selected else None
        self.overview = overview
        heads, rows = render.session_table(overview)
        self._list.show(rows, ids.index(before) if before in ids else 0 if ids else None)
        self._show("heads", heads if rows else render.text(_EMPTY, render.MUTED))
        self._show("epics", render.epics(overview.epics))
        self._detail.visible = bool(rows)
        self.on_option_list_option_highlighted()
        self._paint_header()
        self._paint_selected()

    def _paint_header(self) -> None:
        checkout = self._health.get(self.project.root, Content())
        self._show("header", render.header(self.project.name, self.overview, checkout))

    def _paint_warning(self) -> None:
        self._show("warning", next(iter(self._faults.values()), render.warning(self.overview)))

    def _paint_selected(self) -> None:
        self._show("keys", render.key_bar(self.selected, self.waiting, self.size.width - 2))
        if session := self.selected:
            named = f"{session.id} · {session.bead} · {session.title}"
            self._facts.border_title = render.line(named, "bold")
            width = self._facts.scrollable_content_region.width
            git = self._health.get(session.worktree)
            self._show("facts", render.facts(session, self.waiting, git, width))

    def _show(self, name: str, content: Content) -> None:
        self._shown[name].show(content)
