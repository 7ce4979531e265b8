"""A bead's or an epic's whole change, a file at a time, with the operator's comments in it."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container
from textual.content import Content
from textual.screen import ModalScreen

from gemba_tasks.cli.cockpit import actions, keys, render
from gemba_tasks.cli.cockpit.board import Board, Shown
from gemba_tasks.cli.cockpit.cursor_list import CursorList
from gemba_tasks.cli.cockpit.dialogs import TextEntry
from gemba_tasks.cli.cockpit.drafts import Drafts
from gemba_tasks.cli.cockpit.overview import Row
from gemba_tasks.cli.cockpit.patch_lines import (
    Line,
    feedback,
    parse,
    place_of,
    shown_path,
    split_place,
    wrapped,
)
from gemba_tasks.core.errors import explain
from gemba_tasks.core.text import count

if TYPE_CHECKING:
    from gemba_tasks.scm.diffs import ChangedFile
    from gemba_tasks.work.change import Change

_ON_THE_WORK = ("revise", "merge", "publish")
_SIGNS = {"+": f"{render.GOOD} on $success 10%", "-": f"{render.BAD} on $error 10%"}
_SIGNS |= {"@": render.CALM, "\\": render.MUTED}
_MARKS = {"create": ("A ", render.GOOD), "delete": ("D ", render.BAD)}
_MARKS |= {"modify": ("M ", render.MUTED), "rename": ("R ", render.CALM)}
_GUTTER = 9


class Piece(NamedTuple):
    """One line of the screen: part of a patch's line, or of the comment at `place`."""

    text: str
    line: Line | None
    first: bool
    place: str = ""


class Changes(ModalScreen[None]):
    AUTO_FOCUS = "#patch"
    HORIZONTAL_BREAKPOINTS = Board.HORIZONTAL_BREAKPOINTS
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape,q,d", "dismiss"),
        ("right,l", "file(1)"),
        ("left,h", "file(-1)"),
        ("n", "hunk(1)"),
        ("p", "hunk(-1)"),
        ("c", "comment"),
        ("enter", "focus('#patch')"),
        *((keys.KEYS[name].key, f"app.use('{name}')") for name in _ON_THE_WORK),
    ]

    def __init__(self, board: Board, row: Row) -> None:
        super().__init__()
        self.row, self._board = row, board
        self.message = Shown(id="message")
        self._drafts = actions.comments_on(row)
        self._comments: dict[str, str] = {}
        self._commented: Counter[str] = Counter()
        self._change: Change | None = None
        self._files: list[ChangedFile] = []
        self._lines: dict[str, list[Line]] = {}
        """Those of the one file that was last read."""
        self._pieces: list[Piece] = []
        self._laid_out = ("", 0)
        self._title, self._keys = Shown(classes="bar line"), Shown(classes="bar")
        self._list = CursorList(self._draw_file, id="files")
        self._patch = CursorList(self._draw_piece, id="patch")
        self._patch.add_class("pane")

    def compose(self) -> ComposeResult:
        yield self._title
        yield Container(self._list, self._patch, id="change")
        yield from (self.message, self._keys)

    def on_mount(self) -> None:
        self.message.say("Reading…", render.MUTED)
        self._paint_bars()
        self._read_change()
        self.set_interval(1, self._paint_bars)

    def on_resize(self) -> None:
        self.call_after_refresh(self._show_file)

    def on_screen_resume(self) -> None:
        self._show_file()

    def on_cursor_list_moved(self, event: CursorList.Moved) -> None:
        self.message.say("")
        if event.list is self._list:
            self._show_file()

    def action_file(self, step: int) -> None:
        self._list.action_step(step)

    def action_hunk(self, step: int) -> None:
        pieces, patch = self._pieces, self._patch
        for index in range(patch.cursor + step, len(pieces) if step > 0 else -1, step):
            if (piece := pieces[index]).first and piece.line and piece.line.sign == "@":
                patch.scroll_to(y=index, animate=False)
                return patch.move_to(index)
        return self.action_file(step)

    def action_comment(self) -> None:
        if not self._pieces:
            return
        piece = self._pieces[self._patch.cursor]
        place = piece.place or place_of(self._laid_out[0], piece.line)
        heading, _, quote = place.partition("\n")
        body = render.line(quote or "On the whole file.", render.MUTED)
        self.app.push_screen(Comment(f"Comment on {heading}", body, self._drafts, place))

    @work(exclusive=True, group="change")
    async def _read_change(self) -> None:
        try:
            self._change = change = await asyncio.to_thread(actions.change_of, self.row)
            self._files = await asyncio.to_thread(lambda: change.files)
        except Exception as error:
            return self.message.say(str(explain(error)), render.BAD)
        self.message.say("" if self._files else "No file changed.", render.MUTED)
        self._list.show(len(self._files), 0)
        self._paint_bars()
        self._show_file()
        return None

    @work(exclusive=True, group="file")
    async def _show_file(self) -> None:
        if not (self._change and self._files):
            return None
        path, patch = self._files[self._list.cursor].path, self._patch
        width = max(patch.size.width - _GUTTER - 1, 20)
        place = f"{self._list.cursor + 1:,} of {len(self._files):,}"
        patch.border_title = render.line(f"{shown_path(path)} · {place}", "bold")
        try:
            if path != self._laid_out[0]:
                self._pieces = []
                patch.show(0, 0)
                await asyncio.sleep(0.03)  # So as not to read each file that a held key passes.
            if path not in self._lines:
                read = self._change.patch
                self._lines = {path: await asyncio.to_thread(lambda: parse(read(path)))}
            self._comments = self._drafts.read()
            pieces = await asyncio.to_thread(
                _lay_out, path, self._lines[path], self._comments_in(path), width
            )
        except Exception as error:
            return self.message.say(str(explain(error)), render.BAD)
        cursor = patch.cursor
        if self._pieces and width != self._laid_out[1]:
            line = self._pieces[cursor].line
            cursor = next((n for n, each in enumerate(pieces) if each.line is line), cursor)
        self._pieces, self._laid_out = pieces, (path, width)
        self._commented = Counter(split_place(each)[0] for each in self._comments)
        patch.show(len(pieces), cursor)
        self._list.refresh()
        return self._paint_bars()

    def _comments_in(self, path: str) -> dict[str, str]:
        """Return a file's comments. The first also gets those whose file has left the change."""
        here = {shown_path(path)}
        if self._comments and not self._list.cursor:
            listed = {shown_path(each.path) for each in self._files}
            here |= {split_place(each)[0] for each in self._comments} - listed
        return {at: text for at, text in self._comments.items() if split_place(at)[0] in here}

    def _paint_bars(self) -> None:
        parts = [render.line(self.row.id, "bold")]
        if self._change and self._files:
            note = ", some uncommitted" if self._change.uncommitted else ""
            parts.append(render.line(f"{self._change.total}{note}"))
        if self._comments:
            parts.append(
                render.line(f"{count(len(self._comments), 'comment')} unsent", render.WARN)
            )
        self._title.show(render.dotted([*parts, render.line(self.row.title, render.MUTED)]))
        chosen = self._board.selection(self.row)
        hints = {"←→": "file", "n p": "hunk", "c": "comment"} if self._files else {}
        working = (keys.KEYS[name] for name in _ON_THE_WORK if not keys.obstacle(name, chosen))
        hints |= {each.key: each.label for each in working}
        self._keys.show(render.hints(**hints, Esc="close"))

    def _draw_file(self, index: int) -> Content:
        file = self._files[index]
        name = f"{file.old_path} → {file.path}" if file.old_path else file.path
        comments = self._commented[shown_path(file.path)]
        size = [(f"+{file.added}", render.GOOD), " ", (f"-{file.removed}", render.BAD)]
        tail = Content.assemble(
            (f" ✎ {comments}" if comments else "", render.WARN),
            " ",
            *([("no text", render.MUTED)] if file.added is None else size),
        )
        room = max(self._list.scrollable_content_region.width - tail.cell_length - 2, 5)
        name = shown_path(name)
        shown = render.line(name if len(name) <= room else f"…{name[1 - room :]}")
        return Content.assemble(_MARKS[file.action], shown.truncate(room, pad=True), tail)

    def _draw_piece(self, index: int) -> Content:
        text, line, first, place = self._pieces[index]
        if place or not line:
            return Content.styled(f"{'✎' if first else '':>{_GUTTER - 3}} ┃ {text}", render.WARN)
        number = first and (line.old if line.sign == "-" else line.new)
        sign = line.sign if line.new and first else " "
        body = f"{sign} {text}".ljust(self._laid_out[1] + 2 if text.isascii() else 0)
        gutter = f"{number or '':>{_GUTTER - 3}} "
        return Content.assemble((gutter, render.MUTED), (body, _SIGNS.get(line.sign, "")))


class Comment(TextEntry):
    """Edits one comment. Its draft is the comment, so every way out keeps it."""

    def __init__(self, title: str, body: Content, drafts: Drafts, place: str) -> None:
        super().__init__(title, body, "", str, drafts=drafts, about=place)
        self.hints = render.hints(Enter="keep; an empty one is removed", **{"Ctrl-J": "new line"})

    def submit(self) -> None:
        self.action_close()


def _lay_out(path: str, lines: list[Line], comments: Mapping[str, str], width: int) -> list[Piece]:
    """Wrap the lines, with each comment under its own. Those that have none come first."""
    numbers, loose = {split_place(each)[1] for each in comments} - {0}, dict(comments)

    def spoken(place: str, text: str) -> list[Piece]:
        parts = [part for each in text.strip().split("\n") for part in wrapped(each, width)]
        return [Piece(part, None, not n, place) for n, part in enumerate(parts)]

    pieces = []
    for line in lines or [Line("\\", 0, 0, "Its text has not changed.")]:
        pieces += [Piece(part, line, not n) for n, part in enumerate(wrapped(line.text, width))]
        if line.new in numbers and (place := place_of(path, line)) in loose:
            pieces += spoken(place, loose.pop(place))
    top = (spoken(place, feedback({place: text})) for place, text in loose.items())
    return [*(piece for each in top for piece in each), *pieces]
