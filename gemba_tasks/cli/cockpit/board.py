"""The main screen: it reads in threads, and paints only what has changed."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container, VerticalScroll
from textual.content import Content
from textual.screen import Screen
from textual.timer import Timer
from textual.widgets import Static

from gemba_tasks.cli.cockpit import actions, keys, render
from gemba_tasks.cli.cockpit.cursor_list import CursorList
from gemba_tasks.cli.cockpit.keys import Selection
from gemba_tasks.cli.cockpit.overview import (
    Backlog,
    Overview,
    Row,
    RowKey,
    projects_beside,
    read_backlog,
    read_overview,
)
from gemba_tasks.core.errors import explain
from gemba_tasks.core.project import Project
from gemba_tasks.service.endpoint import is_serving
from gemba_tasks.sessions.transcript import recent_output

OUTPUT_LINES = 200
_PARTS = {"header": "bar line", "warning": "line", "keys": "bar"}
_PARTS |= {"facts": "", "output": "", "message": ""}
_EMPTY = "Gemba knows no project yet. Start the cockpit in a repository, and press n for a task."


@dataclass
class Job:
    """Work that this cockpit has started on a row."""

    busy: str
    """A word such as "merging". Empty once it has ended."""
    news: Content


class Shown(Static):
    """A text that is hidden while empty, and is not laid out again unless it changes."""

    def show(self, content: Content) -> None:
        self.display = bool(content)
        if not (isinstance(self.content, Content) and content.is_same(self.content)):
            self.update(content)

    def say(self, words: str, style: str = "") -> None:
        self.show(render.text(words, style))
        # Behind a dialog, Textual has been seen to keep the height of the message before.
        self.styles.min_height = min(words.count("\n") + 1, 5)


class Board(Screen[None]):
    AUTO_FOCUS = "#rows"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        ("enter", "fold"),
        ("w", "next_waiting"),
        ("escape", "find('')"),
    ]

    def __init__(self, here: Project | None) -> None:
        super().__init__()
        self.jobs: dict[RowKey, Job] = {}
        self.sought = ""
        self._here, self._serving = here, True
        self._projects: list[Project] = []
        self._backlogs: dict[Path, Backlog] = {}
        self._overviews: dict[Path, Overview] = {}
        self._rows: list[Row] = []
        self._columns = render.Columns()
        self._folds: dict[RowKey, bool] = {}
        self._settled = False
        self._wanted: RowKey | None = None
        # Kept, not looked up: a read may end after quitting has taken them off the screen.
        self._shown = {name: Shown(id=name, classes=classes) for name, classes in _PARTS.items()}
        self._list = CursorList(self._draw, id="rows")
        self._facts = VerticalScroll(self._shown["facts"], id="facts-pane", classes="pane")
        self._output = VerticalScroll(self._shown["output"], id="output-pane", classes="pane")
        self._output.border_title = "Output"
        self._detail = Container(self._facts, self._output, id="detail")
        self._health: dict[Path, Content] = {}
        self._from_git: dict[RowKey, dict[str, str | None]] = {}
        self._asked_git: object = None
        self._detail_of: tuple[RowKey, str | None] | None = None
        self._settling: Timer | None = None
        self._wakers: dict[str, asyncio.Event] = {}
        self._faults: dict[str, Content] = {}

    @property
    def selected(self) -> Row | None:
        return self._rows[self._list.cursor] if self._rows else None

    def selection(self, row: Row | None) -> Selection | None:
        """Describe the row as it is now."""
        if row is None:
            return None
        if row is not self.selected:
            row = next((each for each in self._rows if each.key == row.key), row)
        job, backlog = self.jobs.get(row.key), self._backlogs.get(row.project.root, Backlog())
        busy = job.busy if job else ""
        return Selection(row, backlog.graph, busy, self._from_git.get(row.key, {}))

    def compose(self) -> ComposeResult:
        shown = self._shown
        shown["header"].show(render.line("Gemba", "bold"))
        yield from (shown["header"], shown["warning"], self._list, self._detail)
        yield from (shown["message"], shown["keys"])

    def on_mount(self) -> None:
        self.say("")
        self._repeat("projects", 1, self._read_projects)
        self._repeat("output", 0.5, self._read_output)
        self._repeat("git", 5, self._read_git)
        if self._here:
            self._repeat("checkout", 10, partial(self._read_health, self._here, self._here.root))

    def on_resize(self) -> None:
        self.call_after_refresh(self.relist)

    def on_cursor_list_moved(self) -> None:
        self._settled, self._wanted = True, None
        self.say("")
        self._paint_selected()

    def action_fold(self) -> None:
        if (row := self.selected) and row.children:
            self._folds[row.key], self._settled = not self._is_folded(row), True
            self.relist()

    def action_next_waiting(self) -> None:
        start = self._list.cursor + 1
        for row in self._rows[start:] + self._rows[:start]:
            if row.own_asks or (row.asks and self._is_folded(row)):
                while not row.own_asks:
                    self._folds[row.key] = False
                    row = next(each for each in row.children if each.asks)
                return self.select(row.key)
        return self.say("Nothing in the list waits for you.", render.MUTED)

    def action_find(self, words: str) -> None:
        if (words := words.strip()) != self.sought:
            self.sought = words
            self._folds = {key: False for key, folded in self._folds.items() if not folded}
            if not words and (row := self.selected):
                self._folds |= dict.fromkeys(row.holders, False)
            self.say("")
            self.relist()
            if words and (found := next(filter(self._matches, self._rows), None)):
                self.select(found.key)

    def select(self, key: RowKey) -> None:
        """Go to this row, as soon as it is listed."""
        self._wanted, self._settled = key, True
        self._folds[key[0], "project", key[0].name] = False
        self.relist()

    def read_again(self, *names: str) -> None:
        for name in names or self._wakers:
            self._wakers[name].set()

    def say(self, words: str, style: str = "") -> None:
        self._shown["message"].say(words, style)

    def toggle_output(self) -> None:
        self._detail.toggle_class("-peek")
        self._output.scroll_end(animate=False)
        self.call_after_refresh(self._paint_selected)

    async def ask_git(self, row: Row) -> None:
        """Find what keeps the row from being merged or published."""
        self._from_git[row.key] = await asyncio.to_thread(actions.obstacles_in_git, row)

    def relist(self) -> None:
        """List the rows afresh. The selection stays on its row, wherever that moves to."""
        before, projects = self.selected, self._in_order()
        self._rows = [row for each in projects for row in self._listed(each.row)]
        self._columns = render.columns(self._rows, self.size.width)
        self._list.show(len(self._rows), self._place_of(before))
        self._show("header", render.header(projects, self._serving, self.sought))
        self._paint_warning()
        self._paint_selected()

    def _in_order(self) -> list[Overview]:
        found = (self._overviews.get(each.root) for each in self._projects)
        return sorted(
            filter(None, found),
            key=lambda each: (each.project != self._here, not each.row.asks, not each.row.live),
        )

    def _listed(self, row: Row) -> list[Row]:
        """Return the row and those under it that are in view."""
        if not row.children or self._is_folded(row):
            return [row] if self._matches(row) else []
        below = [each for child in row.children for each in self._listed(child)]
        return [row, *below] if below or self._matches(row) else []

    def _matches(self, row: Row) -> bool:
        if not self.sought:
            return True
        words = f"{row.project.name} {row.id} {row.state} {row.title}".casefold()
        return all(each in words for each in self.sought.casefold().split())

    def _is_folded(self, row: Row) -> bool:
        if row.kind == "project":
            idle = row.project != self._here and not self._overviews[row.project.root].sessions
            usually = idle and len(self._projects) > 1
        else:
            usually = row.state in ("done", "unmerged") and not row.asks
        return self._folds.get(row.key, usually and not self.sought)

    def _place_of(self, before: Row | None) -> int:
        if not (self._settled and before):
            # Until every project has been read, the most pressing row may yet change.
            first = len(self._rows) > 1 and self._rows[1].kind != "project"
            self._settled = first and len(self._overviews) >= len(self._projects)
            return int(first)
        places = {row.key: index for index, row in enumerate(self._rows)}
        if self._wanted in places:
            wanted, self._wanted = self._wanted, None
            return places[wanted]
        # A row that is gone leaves the selection on what held it, and not on another bead.
        return next((places[key] for key in (before.key, *before.holders) if key in places), 0)

    def _draw(self, index: int) -> Content:
        row = self._rows[index]
        folded, root = self._is_folded(row), row.project.root
        if row.kind == "project":
            return render.project_line(self._overviews[root], folded, self._health.get(root))
        job = self.jobs.get(row.key)
        busy = job.busy if job else ""
        return _or_fault(lambda: render.row_line(row, self._columns, folded=folded, busy=busy))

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

    async def _read_projects(self) -> None:
        """Give each project readers of its own, so that one that hangs holds up no other."""
        now = await asyncio.to_thread(lambda: (projects_beside(self._here), is_serving()))
        if now != (self._projects, self._serving) or not self._projects:
            self._projects, self._serving = now
            self.relist()
        for project in self._projects:
            if project.root not in self._backlogs:
                self._backlogs[project.root] = Backlog()
                self._repeat(f"sessions of {project.root}", 1, partial(self._read_rows, project))

    async def _read_rows(self, project: Project) -> None:
        root = project.root
        if project not in self._projects:
            return
        before = self._overviews.get(root)
        overview = await asyncio.to_thread(read_overview, project, self._backlogs[root])
        if overview.sessions or overview != before:
            self._overviews[root], was = overview, self._git_facts()
            self.relist()
            if self._git_facts() != was:
                self.read_again("git")
        if before is None:
            self._repeat(f"beads of {root}", 2, partial(self._read_beads, project))

    async def _read_beads(self, project: Project) -> None:
        root, before = project.root, self._backlogs[project.root]
        if project in self._projects:
            # Each read of `bd` takes a turn from the agents, so what is out of view waits.
            hidden = self._is_folded(self._overviews[root].row)
            if not (hidden and time.time() - before.read_at < 60):
                self._backlogs[root] = await asyncio.to_thread(read_backlog, project, before)
        if self._backlogs[root] is not before:
            self.read_again(f"sessions of {root}")

    async def _read_output(self) -> None:
        if not ((row := self.selected) and (session := row.session)):
            return
        output = await asyncio.to_thread(recent_output, session, OUTPUT_LINES)
        if (row.key, session.id) == self._detail_of:
            following = self._output.is_vertical_scroll_end
            width = self._output.scrollable_content_region.width or self.size.width
            self._show("output", render.output(output, width))
            if following:
                self._output.scroll_end(animate=False)

    async def _read_git(self) -> None:
        if not (row := self.selected):
            return
        # Asking reads all the beads, so it is repeated only once something has changed.
        if keys.has_work(row) and self._git_facts() != self._asked_git:
            self._asked_git = self._git_facts()
            await self.ask_git(row)
            self._paint_selected()
        if row.session:
            await self._read_health(row.project, row.session.worktree, row.session.base)
        elif row.kind == "project":
            await self._read_health(row.project, row.project.root)

    def _git_facts(self) -> object:
        row = self.selected
        return row and (self._detail_of, row.state, self._backlogs[row.project.root].tips)

    async def _read_health(self, project: Project, folder: Path, base: str | None = None) -> None:
        health = await asyncio.to_thread(_or_fault, partial(_health_of, project, folder, base))
        if not health.is_same(self._health.get(folder, Content())):
            self._health[folder] = health
            self._list.refresh()
            self._paint_selected()

    def _paint_warning(self) -> None:
        usual = render.warning(self._in_order(), self._serving)
        self._show("warning", next(iter(self._faults.values()), usual))

    def _paint_selected(self) -> None:
        row, more = self.selected, {}
        if row and row.children:
            more["Enter"] = "unfold" if self._is_folded(row) else "fold"
        if row and not row.own_asks and any(each.row.asks for each in self._in_order()):
            more["w"] = "waiting"
        more |= {"/": "find", "?": "help", "q": "quit"}
        self._show("keys", render.key_bar(self.selection(row), more, self.size.width - 2))
        session = row and row.session
        self._detail.set_class(not session, "-no-output")
        if not row:
            self._facts.border_title = None
            empty = "No row has these words." if self.sought else "" if self._projects else _EMPTY
            self._show("facts", render.text(empty, render.MUTED))
            return
        if (shown := (row.key, session.id if session else None)) != self._detail_of:
            self._detail_of = shown
            self._show("output", Content())
            self._facts.scroll_home(animate=False)
            # Wait a moment, so as not to read each session that a held key passes over.
            if self._settling:
                self._settling.stop()
            self._settling = self.set_timer(0.06, lambda: self.read_again("output", "git"))
        named = [session.id, session.bead] if session else [row.id]
        self._facts.border_title = render.line(
            " · ".join(filter(None, [*named, row.title])), "bold"
        )
        overview, job = self._overviews[row.project.root], self.jobs.get(row.key)
        extra = {"News": job.news} if job else {}
        git = self._health.get(session.worktree if session else row.project.root)
        beside = session and self.has_class("-wide") and not self._detail.has_class("-peek")
        width = (self.size.width // 2 if beside else self.size.width) - 3
        self._show("facts", _or_fault(lambda: render.facts(row, overview, extra, git, width)))

    def _show(self, name: str, content: Content) -> None:
        self._shown[name].show(content)


def _or_fault(draw: Callable[[], Content]) -> Content:
    """Draw what reads a project's state, which may have been damaged since it was listed."""
    try:
        return draw()
    except Exception as error:
        return render.line(explain(error).message, render.BAD)


def _health_of(project: Project, worktree: Path, base: str | None) -> Content:
    from gemba_tasks.scm.local_health import local_health

    if not worktree.is_dir():
        return render.line("there is no worktree", render.WARN)
    health = local_health(project, worktree, base)
    troubled = health.clean is not True or health.conflicts or health.status.operation
    return render.line(health.summary(), render.WARN if troubled else render.GOOD)
