"""Reading Claude Code's terminal, for what no hook announces."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.waiting import wait_until
from gemba_tasks.ledger.sessions import Session

CURSOR = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}"
_LINES = 200
# A rule may carry a label, such as the place in the history.
_RULE = r"^(?:─{8}.*|─+ .* ─+)\n"
# What the user's own status line draws is indented.
_PANEL_EDGE = re.compile(r"^(?!  ).*─{8}", re.MULTILINE)
# Further lines are indented. That tells it from an old box that was drawn over after a pause.
_INPUT_BOX = re.compile(rf"{_RULE}(?P<text>[{CURSOR}!].*\n(?:  .*\n|\n)*){_RULE}", re.MULTILINE)
# With reduced motion the spinner is the same dot that begins a reply.
_SPINNER = re.compile(r"[·✢✳✶✻✽*] .*(…|[Rr]etrying|Waiting for)|● (\S+…\n|.*… \()")
_BUSY_HINT = re.compile(r"esc to interrupt|edit queued messages")
# A dialog gives way to the input box while that holds text, and says so.
_DIALOG_BEHIND_BOX = re.compile(r"Send or clear your|You can answer in")
# The history search takes the keys and leaves the box on show.
_SEARCH = "search prompts:|no matching prompt:"
_CLOSES_ON_ESCAPE = re.compile(rf"\besc\b|ctrl\+o to toggle|{_SEARCH}", re.IGNORECASE)
_KEY = re.compile(r"sk-ant-\S+")
_CHOICE = re.compile(rf"^ *(?P<cursor>{CURSOR})? *(?:\d\. )?(?P<word>Yes|No)\b", re.MULTILINE)


@dataclass(frozen=True)
class Screen:
    text: str
    above: str
    """All that is above the input box."""
    box: str | None
    """The input box with its prompt sign, or None while something else has the keys."""
    footer: str

    @classmethod
    def parse(cls, text: str) -> Screen:
        text = text.replace("\xa0", " ") + "\n"
        boxes = list(_INPUT_BOX.finditer(text))
        footer = text[boxes[-1].end() :] if boxes else ""
        if not boxes or _PANEL_EDGE.search(footer) or re.search(_SEARCH, footer):
            return cls(text, text, None, "")
        return cls(text, text[: boxes[-1].start()], boxes[-1]["text"].strip(), footer)

    @property
    def in_dialog(self) -> bool:
        return self.box is None or bool(_DIALOG_BEHIND_BOX.search(_last_lines(self.above, 4)))

    @property
    def looks_idle(self) -> bool:
        """Whether no sign of work shows. A draft or streaming can hide one, so look twice."""
        busy = _SPINNER.match(self._status) or _BUSY_HINT.search(f"{self.box}{self.footer}")
        return not (self.in_dialog or busy)

    @property
    def awaits_subagents(self) -> bool:
        return bool(re.match(r". Waiting for \d+ background agent", self._status))

    @property
    def _status(self) -> str:
        """The last item of the conversation, which is the spinner while there is one."""
        return re.split(r"(?m)^(?=\S)", self.above)[-1]

    @property
    def has_overlay(self) -> bool:
        """Help, a menu or the transcript view, which Escape closes."""
        return self.box is None and bool(_CLOSES_ON_ESCAPE.search(_last_lines(self.text, 2)))

    @property
    def suspended(self) -> bool:
        return "`fg`" in _last_lines(self.text if self.box is None else self.footer, 2)

    @property
    def dialog(self) -> str:
        """The dialog's words, wherever its cursor is, and without any part of an API key."""
        words = re.split(_RULE, self.text, flags=re.MULTILINE)[-1].replace(CURSOR, " ")
        lines = _KEY.sub("sk-ant-…", words).splitlines()
        return "\n".join(line.strip() for line in lines if line.strip())

    @property
    def asks_for_trust(self) -> bool:
        return self.dialog.lower().startswith("trust this") and "Yes" in self.choices

    @property
    def dialog_key(self) -> str:
        return hashlib.sha256("".join(self.dialog.split()).encode()).hexdigest()[:16]

    @property
    def choices(self) -> dict[str, bool]:
        """A dialog's first `Yes` and first `No` from the top, and whether each is selected."""
        found: dict[str, bool] = {}
        for choice in _CHOICE.finditer(re.split(_RULE, self.text, flags=re.MULTILINE)[-1]):
            found.setdefault(choice["word"], bool(choice["cursor"]))
        return found


def look(session: Session) -> Screen:
    return Screen.parse(backend_of(session).screen(session, _LINES))


def look_until(session: Session, wanted: Callable[[Screen], bool], seconds: float) -> Screen | None:
    """Wait for a screen that is `wanted`."""
    return wait_until(lambda: next(filter(wanted, [look(session)]), None), seconds, every=0.01)


def _last_lines(text: str, count: int) -> str:
    return "\n".join([line for line in text.splitlines() if line.strip()][-count:])
