"""Dialogs. Each does its own work off the UI thread, and stays open with its text if that fails."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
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
from gemba_tasks.cli.cockpit.drafts import Drafts
from gemba_tasks.core import progress
from gemba_tasks.core.errors import explain
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.sessions.provider import Decision


class Composer(TextArea):
    """A text box in which Enter submits. Pasted line breaks stay in the text."""

    class Submitted(Message):
        pass

    def __init__(self, drafts: Drafts | None, placeholder: str = "") -> None:
        super().__init__(placeholder=placeholder, highlight_cursor_line=False)
        self._drafts, self._about = drafts, ""

    def resume(self, about: str) -> None:
        """Bring back what was typed about this before, and keep what is typed from now on."""
        self._about, self.text = about, ""
        with suppress(OSError):
            self.text = self._drafts.read().get(about, "") if self._drafts else ""
        self.move_cursor(self.document.end)
        self.screen.set_focus(self)

    def keep(self) -> None:
        try:
            if self._drafts:
                self._drafts.keep(self._about, self.text)
        except OSError as error:
            dialog = cast(Dialog, self.screen)
            dialog.say(f"This text could not be saved: {error}", render.BAD)

    def sending(self, work: Callable[[str], object]) -> Callable[[], object]:
        """Return work that sends the text, and forgets the draft once that has succeeded."""
        self.keep()
        sent = {self._about: self.text}

        def send() -> object:
            result = work(*sent.values())
            if self._drafts:
                with suppress(OSError):
                    self._drafts.drop(sent)
            return result

        return send

    def on_text_area_changed(self) -> None:
        self.keep()

    def on_key(self, event: events.Key) -> None:
        if event.key in ("enter", "ctrl+j"):
            event.prevent_default().stop()
            if event.key == "enter":
                self.post_message(self.Submitted())
            else:
                self.insert("\n")


class Choice(Static):
    """Options that Tab steps through. `read` gives them, and notes, off the UI thread."""

    def __init__(self, label: str, read: Callable[[], tuple[Mapping[str, Any], list[str]]]) -> None:
        super().__init__(render.line(f"{label}  …", render.MUTED))
        self.label, self._read = label, read
        self._options: Mapping[str, Any] = {}
        self._notes: list[str] = []
        self._place = 0

    @property
    def chosen(self) -> Any:
        """None while the options are still being read."""
        return [*self._options.values()][self._place] if self._options else None

    def on_mount(self) -> None:
        self.run_worker(self._load())

    def step(self, places: int) -> None:
        self._place = (self._place + places) % max(len(self._options), 1)
        marked = (
            render.line(f"● {name}", render.KEY) if n == self._place else render.line(f"○ {name}")
            for n, name in enumerate(self._options)
        )
        options = Content("  ").join([render.line(self.label, render.MUTED), *marked])
        self.update(render.lines([*(render.text(n, render.WARN) for n in self._notes), options]))

    async def _load(self) -> None:
        try:
            self._options, self._notes = await asyncio.to_thread(self._read)
        except Exception as error:
            self._notes = [str(explain(error))]
        self.step(0)


class Dialog(ModalScreen[Any]):
    """Shows text. It is dismissed with what its work returned, or with None."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "close", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("tab", "next", priority=True),
    ]
    hints = render.hints(Esc="close")

    def __init__(
        self, title: str, body: Content | None = None, choice: Choice | None = None
    ) -> None:
        super().__init__()
        self._heading, self._body, self._choice = title, body or Content(), choice
        self._busy = False
        self._status = Static(id="status")

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as box:
            box.border_title = render.line(self._heading, "bold")
            with VerticalScroll(id="body"):
                yield Static(self._body, id="words")
            with Vertical(id="controls"):
                yield from self.controls()
                if self._choice:
                    yield self._choice
                    self.hints += Content("  ") + render.hint("Tab", self._choice.label.lower())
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

    def action_next(self) -> None:
        if self._choice and not self._busy:
            self._choice.step(1)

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

    def __init__(
        self,
        title: str,
        body: Content,
        verb: str,
        work: Callable[[], object],
        choice: Choice | None = None,
    ) -> None:
        super().__init__(title, body, choice)
        self._work = work
        self.hints = render.hints(y=verb, Esc="change nothing")

    def action_confirm(self) -> None:
        self.attempt(self._work)


class TextEntry(Dialog):
    """Takes a text. With `drafts`, it is kept there as `about` until it has been sent."""

    def __init__(
        self,
        title: str,
        body: Content,
        verb: str,
        work: Callable[[str], object],
        *,
        drafts: Drafts | None = None,
        about: str = "",
        suggestion: str = "",
        choice: Choice | None = None,
    ) -> None:
        super().__init__(title, body, choice)
        self._work, self._about, self._suggestion = work, about, suggestion
        self._composer = Composer(drafts)
        typing = {"Ctrl-J": "new line", "Esc": "keep for later"} if drafts else {"Esc": "cancel"}
        self.hints = render.hints(Enter=verb, **typing)

    def controls(self) -> ComposeResult:
        yield self._composer

    def on_mount(self) -> None:
        self._composer.resume(self._about)
        if self._suggestion:
            self._composer.text = self._suggestion
            self._composer.select_all()

    def action_close(self) -> None:
        if not self._busy:
            self._composer.keep()
            self.dismiss(None)

    def on_composer_submitted(self) -> None:
        if not self._busy:
            self.submit()

    def submit(self) -> None:
        self.attempt(self._composer.sending(self._work))


class Respond(Dialog):
    """Answers an escalation. No answer is chosen at first, so a stray Enter approves nothing."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "choose(-1)", priority=True),
        Binding("down", "choose(1)", priority=True),
    ]

    def __init__(
        self,
        waiting: Sequence[Escalation],
        work: Callable[[Escalation, Decision, str], object],
        drafts: Drafts,
    ) -> None:
        super().__init__("")
        self._waiting, self._work = list(waiting), work
        self._composer = Composer(drafts, "TEXT")
        others = {"Tab": f"next of {len(waiting)}"} if len(waiting) > 1 else {}
        self.hints = render.hints(**{"↑↓": "choose"}, Enter="answer", **others, Esc="cancel")

    @property
    def _answers(self) -> dict[Decision, str]:
        return cast(dict[Decision, str], self._waiting[0].as_json()["answers"])

    def controls(self) -> ComposeResult:
        yield OptionList(markup=False)
        yield self._composer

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
        self._composer.resume(escalation.id)

    def action_next(self) -> None:
        if not self._busy and len(self._waiting) > 1:
            self._composer.keep()
            self._waiting.append(self._waiting.pop(0))
            self.say("")
            self.on_mount()

    def action_choose(self, step: int) -> None:
        listed = self.query_one(OptionList)
        listed.action_cursor_down() if step > 0 else listed.action_cursor_up()

    def on_text_area_changed(self) -> None:
        listed, written = self.query_one(OptionList), self._composer.text
        if written and listed.highlighted is None and "modify" in self._answers:
            listed.highlighted = list(self._answers).index("modify")

    def on_composer_submitted(self) -> None:
        chosen = self.query_one(OptionList).highlighted
        if chosen is None:
            return self.say("Choose an answer with ↑ and ↓.", render.WARN)
        answer = partial(self._work, self._waiting[0], list(self._answers)[chosen])
        return None if self._busy else self.attempt(self._composer.sending(answer))
