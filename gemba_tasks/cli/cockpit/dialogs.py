"""Dialogs. Each does its own work off the UI thread, and stays open with its text if that fails."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, cast

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import OptionList, Static, TextArea

from gemba_tasks.cli.cockpit import render
from gemba_tasks.core import progress
from gemba_tasks.core.errors import explain
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.sessions.provider import Decision


class Composer(TextArea):
    """A text box in which Enter submits. Pasted line breaks stay in the text."""

    class Submitted(Message):
        pass

    def on_key(self, event: events.Key) -> None:
        if event.key in ("enter", "ctrl+j"):
            event.prevent_default().stop()
            if event.key == "enter":
                self.post_message(self.Submitted())
            else:
                self.insert("\n")


class Dialog(ModalScreen[Any]):
    """Shows text. It is dismissed with what its work returned, or with None."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "close", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]
    hints = render.hints(Esc="close")

    def __init__(self, title: str, body: Content | None = None) -> None:
        super().__init__()
        self._heading, self._body = title, body or Content()
        self._busy = False
        self._status = Static(id="status")

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as box:
            box.border_title = render.line(self._heading, "bold")
            with VerticalScroll(id="body"):
                yield Static(self._body, id="words")
            with Vertical(id="controls"):
                yield from self.controls()
                yield self._status
                yield Static(self.hints, id="hints")

    def controls(self) -> ComposeResult:
        yield from ()

    def attempt(self, work: Callable[[], object]) -> None:
        if not self._busy:
            self._busy = True
            self.say("Working…")
            self.run_worker(self._attempt(work))

    def say(self, words: str, style: str = render.MUTED) -> None:
        self._status.update(render.text(words, style))

    def action_close(self) -> None:
        if not self._busy:
            self.dismiss(None)

    def action_page(self, pages: int) -> None:
        body = self.query_one("#body")
        body.scroll_relative(y=pages * body.size.height, animate=False)

    async def _attempt(self, work: Callable[[], object]) -> None:
        loop = asyncio.get_running_loop()

        def tell(words: str) -> None:
            loop.call_soon_threadsafe(self.say, words)

        try:
            with progress.reporting_to(tell):
                result = await asyncio.to_thread(work)
        except Exception as error:
            self.say(str(explain(error)), render.BAD)
            self._busy = False
        else:
            self.dismiss(result)


class Confirm(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [("y", "confirm"), ("n", "close")]

    def __init__(self, title: str, body: Content, verb: str, work: Callable[[], object]) -> None:
        super().__init__(title, body)
        self._work = work
        self.hints = render.hints(y=verb, Esc="change nothing")

    def action_confirm(self) -> None:
        self.attempt(self._work)


class TextEntry(Dialog):
    AUTO_FOCUS = "Composer"

    def __init__(
        self, title: str, body: str, verb: str, work: Callable[[str], object], draft: str = ""
    ) -> None:
        super().__init__(title, render.text(body, render.MUTED))
        self._work, self._draft = work, draft
        self.hints = render.hints(Enter=verb, **{"Ctrl-J": "new line"}, Esc="cancel")

    def controls(self) -> ComposeResult:
        yield Composer(self._draft, highlight_cursor_line=False)

    def on_mount(self) -> None:
        self.query_one(Composer).select_all()

    def on_composer_submitted(self) -> None:
        self.attempt(partial(self._work, self.query_one(Composer).text))


class Respond(Dialog):
    """Answers an escalation. No answer is chosen at first, so a stray Enter approves nothing."""

    AUTO_FOCUS = "Composer"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "choose(-1)", priority=True),
        Binding("down", "choose(1)", priority=True),
        Binding("tab", "next", priority=True),
    ]

    def __init__(
        self, waiting: Sequence[Escalation], work: Callable[[str, Decision, str], object]
    ) -> None:
        super().__init__("")
        self._waiting, self._work = list(waiting), work
        self._drafts: dict[str, str] = {}
        others = {"Tab": f"next of {len(waiting)}"} if len(waiting) > 1 else {}
        self.hints = render.hints(**{"↑↓": "choose"}, Enter="answer", **others, Esc="cancel")

    @property
    def _answers(self) -> dict[Decision, str]:
        return cast(dict[Decision, str], self._waiting[0].as_json()["answers"])

    def controls(self) -> ComposeResult:
        yield OptionList(markup=False)
        yield Composer(placeholder="TEXT", highlight_cursor_line=False)

    def on_mount(self) -> None:
        escalation, listed = self._waiting[0], self.query_one(OptionList)
        title = render.line(f"{escalation.bead}: {render.kind(escalation)}", "bold")
        self.query_one("#dialog").border_title = title
        self.query_one("#words", Static).update(render.asked(escalation))
        listed.can_focus = False
        listed.set_options(
            Content.assemble((f"{decision:<9}", "bold"), render.line(meaning))
            for decision, meaning in self._answers.items()
        )
        listed.highlighted = None

    def action_next(self) -> None:
        if not self._busy and len(self._waiting) > 1:
            composer = self.query_one(Composer)
            self._drafts[self._waiting[0].id] = composer.text
            self._waiting.append(self._waiting.pop(0))
            composer.text = self._drafts.get(self._waiting[0].id, "")
            self.say("")
            self.on_mount()

    def action_choose(self, step: int) -> None:
        listed = self.query_one(OptionList)
        listed.action_cursor_down() if step > 0 else listed.action_cursor_up()

    def on_text_area_changed(self) -> None:
        listed, written = self.query_one(OptionList), self.query_one(Composer).text
        if written and listed.highlighted is None and "modify" in self._answers:
            listed.highlighted = list(self._answers).index("modify")

    def on_composer_submitted(self) -> None:
        chosen = self.query_one(OptionList).highlighted
        if chosen is None:
            return self.say("Choose an answer with ↑ and ↓.", render.WARN)
        answer = list(self._answers)[chosen], self.query_one(Composer).text
        return self.attempt(partial(self._work, self._waiting[0].id, *answer))
