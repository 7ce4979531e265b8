"""A session's turns, with the diff of each."""

import asyncio
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import OptionList, Static

from gemba_tasks.cli.cockpit import render
from gemba_tasks.core.errors import explain
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.ledger.turns import Turn, list_turns
from gemba_tasks.sessions.capabilities import capability

MAX_DIFF_LINES = 2000


class Turns(ModalScreen[int]):
    """Lists a session's turns. It is dismissed with how many to roll back, if any."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape,q,t", "dismiss"),
        ("b", "roll_back"),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown,space", "page(1)", priority=True),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._turns: list[Turn] = []
        # Kept, not looked up: a read may end after closing has taken them off the screen.
        self._list = OptionList(markup=False, classes="line")
        self._turn = Static()
        self._pane = VerticalScroll(self._turn, classes="pane")

    def compose(self) -> ComposeResult:
        title = f"Turns of {self._session.bead}  {self._session.title}"
        yield Static(render.line(title, "bold"), classes="bar line")
        yield from (self._list, self._pane)
        hints = {"↑↓": "turn", "PgUp PgDn": "scroll", "b": "roll back to before it", "Esc": "close"}
        yield Static(render.hints(**hints), classes="bar")

    def on_mount(self) -> None:
        self._follow()
        self.set_interval(2, self._follow)

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        if event.option_index < len(self._turns):
            self._show(self._turns[event.option_index])

    def action_page(self, pages: int) -> None:
        self._pane.scroll_relative(y=pages * self._pane.size.height, animate=False)

    def action_roll_back(self) -> None:
        if (chosen := self._list.highlighted) is not None:
            self.dismiss(len(self._turns) - chosen)

    @work(exclusive=True, group="list")
    async def _follow(self) -> None:
        turns = await asyncio.to_thread(list_turns, self._session)
        if not turns:
            self._turn.update(render.line("No turn yet.", render.MUTED))
        if turns != self._turns:
            self._turns, chosen = turns, self._list.highlighted
            self._list.set_options(map(self._row, turns))
            self._list.highlighted = len(turns) - 1 if chosen is None else chosen

    @work(exclusive=True, group="turn")
    async def _show(self, turn: Turn) -> None:
        self._turn.update(render.line("Reading…", render.MUTED))
        self._turn.update(await asyncio.to_thread(self._describe, turn))
        self._pane.scroll_home(animate=False)

    def _row(self, turn: Turn) -> Content:
        style = {None: render.WARN, "finished": render.GOOD}.get(turn.ending, render.BAD)
        return Content.assemble(
            f"{turn.number:>3}  ",
            render.line(turn.ending or "running", style).truncate(13, pad=True),
            (f"{turn.checkpoint or '':<15}", render.MUTED),
            one_line(turn.prompt[:1000], 200),
        )

    def _describe(self, turn: Turn) -> Content:
        thread = capability(self._session, "read_thread")
        said = [_spoken(turn.prompt, 3, "> ", render.MUTED), _spoken(turn.reply, 12)]
        if not thread.available:
            said = [render.line(f"Files only: {thread.reason}.", render.MUTED)]
        return Content("\n\n").join([*filter(None, said), self._changes(turn)])

    def _changes(self, turn: Turn) -> Content:
        before, after = turn.start_checkpoint, turn.checkpoint
        if not before or (turn.ending and not after):
            return render.line("Its diff needs a checkpoint on each side of it.", render.WARN)
        try:
            patch = _patch(self._session, before, after).rstrip("\n")
        except Exception as error:
            return render.text(str(explain(error)), render.BAD)
        shown = patch.split("\n", MAX_DIFF_LINES)
        if len(shown) > MAX_DIFF_LINES:
            shown[-1] = f"\nThere is more:  gemba checkpoint diff {before} {after or ''}"
        so_far = [] if after else [render.line("So far:", render.MUTED)]
        return render.lines([*so_far, render.diff("\n".join(shown) or "No file changed.")])


def _patch(session: Session, before: str, after: str | None) -> str:
    """The diff of a turn. With no checkpoint after it, up to the files as they are now."""
    from gemba_tasks.checkpoints import capture, compare, objects
    from gemba_tasks.ledger import checkpoints

    project = session.project
    if after:
        return compare.diff_text(project, before, after)
    with objects.open_objects(project) as opened:
        now = capture.capture_part(project, opened, session.worktree)
        then = checkpoints.find_checkpoint(project, before).parts[0]
        return compare.patch_between(opened, then.snapshot, now.snapshot)


def _spoken(words: str, most: int, prefix: str = "", style: str = "") -> Content:
    lines = [each for each in words.splitlines() if each.strip()]
    if len(lines) > most:
        lines[most:] = ["… (gemba thread has all of it)"]
    return render.text("\n".join(prefix + each for each in lines), style)
