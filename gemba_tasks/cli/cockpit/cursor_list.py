"""A list that draws only the lines in view, so its length costs nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.binding import BindingType
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.visual import Visual


class CursorList(ScrollView, can_focus=True):
    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar[set[str]] = {"cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        ("down,j", "step(1)"),
        ("up,k", "step(-1)"),
        ("pagedown,space", "page(1)"),
        ("pageup", "page(-1)"),
        ("home", "go(0)"),
        ("end", "go(-1)"),
    ]

    @dataclass
    class Moved(Message):
        list: CursorList

    def __init__(self, draw: Callable[[int], Content], id: str) -> None:
        super().__init__(id=id, classes="line")
        self._draw = draw
        self.length = self.cursor = 0

    def show(self, length: int, cursor: int) -> None:
        """Draw afresh. The view stays where it is, unless the cursor has moved."""
        before = self.length, self.cursor
        self.length, self.cursor = length, max(min(cursor, length - 1), 0)
        self.virtual_size = Size(0, length)
        self.refresh(layout=length != before[0])
        if before != (self.length, self.cursor):
            self._reveal()
            if length != before[0]:
                self.call_after_refresh(self._reveal)

    def move_to(self, index: int) -> None:
        self.show(self.length, index)
        self.post_message(self.Moved(self))

    def action_step(self, lines: int) -> None:
        self.move_to(self.cursor + lines)

    def action_page(self, pages: int) -> None:
        lines = pages * max(self.size.height - 1, 1)
        self.scroll_to(y=self.scroll_y + lines, animate=False)
        self.action_step(lines)

    def action_go(self, index: int) -> None:
        self.move_to(index % max(self.length, 1))

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            self.move_to(self.scroll_offset.y + offset.y)

    def on_resize(self) -> None:
        self._reveal()

    def render_line(self, y: int) -> Strip:
        index, width = self.scroll_offset.y + y, self.scrollable_content_region.width
        if index >= self.length or not width:
            return Strip.blank(width, self.visual_style.rich_style)
        style = self.get_visual_style("cursor") if index == self.cursor else self.visual_style
        return Visual.to_strips(self, self._draw(index), width, 1, style, pad=True)[0]

    def _reveal(self) -> None:
        if self.size.height:
            line = Region(0, self.cursor, 1, 1)
            self.scroll_to_region(line, animate=False, force=True, immediate=True, x_axis=False)
