"""What an ACP agent says during a turn, turned into events and the transcript."""

import os
from dataclasses import dataclass, field
from typing import Any

from gemba_tasks.agents.acp.connection import part
from gemba_tasks.agents.acp.options import Habits
from gemba_tasks.agents.driver import pane
from gemba_tasks.agents.driver.pending_requests import Json
from gemba_tasks.agents.driver.reporter import Reporter
from gemba_tasks.core.text import one_line
from gemba_tasks.sandbox.explanation import stopped_in

MAX_TURN_CHARACTERS = 8_000_000
MAX_TURN_CALLS = 10_000
_CHANGES_FILES = ("edit", "delete", "move")
_ENDINGS = {"completed": "finished", "failed": "failed"}


@dataclass
class ToolCall:
    """A tool call, as its updates have left it."""

    fields: Json = field(default_factory=dict)
    announced: bool = False

    @property
    def kind(self) -> str:
        return part(self.fields, "kind", str) or "other"

    @property
    def input(self) -> Json:
        return part(self.fields, "rawInput", dict)

    @property
    def command(self) -> str:
        return part(self.input, "command", str) if self.kind == "execute" else ""

    @property
    def diffs(self) -> list[Any]:
        content = part(self.fields, "content", list)
        return [each for each in content if part(each, "type", str) == "diff"]

    @property
    def files(self) -> list[str]:
        places = part(self.fields, "locations", list) if self.kind in _CHANGES_FILES else []
        paths = (part(each, "path", str) for each in (*places, *self.diffs))
        return list(dict.fromkeys(it.removeprefix(os.getcwd() + os.sep) for it in paths if it))

    @property
    def summary(self) -> str:
        return self.command or ", ".join(self.files) or part(self.fields, "title", str)

    @property
    def output(self) -> str:
        blocks = (part(each, "content", dict) for each in part(self.fields, "content", list))
        return "\n".join(filter(None, (part(block, "text", str) for block in blocks)))

    def as_event(self, status: str) -> Json:
        name = {"execute": "shell", "other": "tool"}.get(self.kind, one_line(self.kind))
        return {"name": name, "summary": self.summary, "files": self.files, "status": status}


class Progress:
    def __init__(self, agent: str, reporter: Reporter, habits: Habits) -> None:
        self.replies = 0
        """It grows whenever the model is heard from."""
        self._agent, self._reporter, self._habits = agent, reporter, habits
        self._counts_tokens: bool | None = None
        self.forget_totals()
        self._begin_turn()

    @property
    def last_words(self) -> str:
        """The latest piece of a message, if no tool call has followed it."""
        return "".join(self._words[-1:])

    @property
    def excess(self) -> str | None:
        """How the agent has said more in this turn than any work needs, if it has."""
        if self._characters > MAX_TURN_CHARACTERS:
            return f"wrote over {MAX_TURN_CHARACTERS:,} characters in one turn"
        if self._call_count > MAX_TURN_CALLS:
            return f"made over {MAX_TURN_CALLS:,} tool calls in one turn"
        return None

    def hear(self, update: Json) -> None:
        kind = update.get("sessionUpdate")
        self.replies += kind in ("agent_message_chunk", "agent_thought_chunk", "tool_call")
        if kind == "agent_message_chunk":
            if text := part(part(update, "content", dict), "text", str):
                self._words.append(text)
                self._characters += len(text)
            self._count(*_tokens(part(update, "_meta", dict), "usage"))  # As Qwen Code does.
        elif kind in ("tool_call", "tool_call_update"):
            self._follow(update)
        elif kind == "usage_update":
            self._count_up_to(*_tokens(update, "cumulativeUsage"))

    def announce(self, update: Json) -> ToolCall:
        """Report the start of the call that an update is about, once, and return the call."""
        call = self._updated(update)
        if not call.announced:
            call.announced = True
            event = call.as_event("started")
            self._reporter.emit("tool", **event)
            pane.show(f"* {event['name']}: {one_line(call.summary, 2000)}")
        return call

    def end_turn(self, result: Json, *, whole: bool) -> str:
        """Return the turn's reply. One that is `whole` shows whether the agent counts tokens."""
        self._show_words()
        quota = part(part(result, "_meta", dict), "quota", dict)  # As Gemini CLI does.
        self._count(*_tokens(quota, "token_count"))
        if self._habits.usage_is_total:
            self._count_up_to(*_tokens(result, "usage"))
        if whole and self._counts_tokens is None:
            self._learn(counts_tokens=False)
        reply = self._shown
        self._begin_turn()
        return reply

    def forget_totals(self) -> None:
        """Count from nothing, as an agent does that has just started."""
        self._totals = (0, 0)

    def _begin_turn(self) -> None:
        self._words: list[str] = []
        self._shown = ""
        self._calls: dict[str, ToolCall] = {}
        self._characters = self._call_count = 0

    def _show_words(self) -> None:
        if text := "".join(self._words).strip():
            self._shown = text
            pane.show(f"{self._agent}:", text)
        self._words.clear()

    def _updated(self, update: Json) -> ToolCall:
        self._show_words()
        if (name := part(update, "toolCallId", str)) not in self._calls:
            self._calls[name] = ToolCall()
            self._call_count += 1
        self._calls[name].fields |= {key: each for key, each in update.items() if each is not None}
        return self._calls[name]

    def _follow(self, update: Json) -> None:
        call = self._updated(update)
        status = part(call.fields, "status", str)
        if call.command or status not in ("", "pending"):  # Before that it may have no input.
            self.announce(update)
        if status in _ENDINGS:
            del self._calls[part(update, "toolCallId", str)]
            self._reporter.emit("tool", **call.as_event(_ENDINGS[status]))
            if call.kind != "read" or status == "failed":
                lines = pane.last_lines(call.output) + ["(failed)"] * (status == "failed")
                if lines:
                    pane.show("", "\n".join(lines))
                if stopped := stopped_in(call.output):
                    self._reporter.emit("output", name="sandbox", text=stopped)

    def _count_up_to(self, total_in: int, total_out: int) -> None:
        if total_in or total_out:
            before_in, before_out = self._totals if total_in >= self._totals[0] else (0, 0)
            self._totals = (total_in, total_out)
            self._count(total_in - before_in, total_out - before_out)

    def _count(self, used_in: int, used_out: int) -> None:
        if used_in or used_out:
            self._learn(counts_tokens=True)
            self._reporter.emit("usage", input=used_in, output=used_out)

    def _learn(self, *, counts_tokens: bool) -> None:
        if self._counts_tokens != counts_tokens:
            self._counts_tokens = counts_tokens
            self._reporter.emit("abilities", counts_tokens=counts_tokens)


def _tokens(message: Json, key: str) -> tuple[int, int]:
    """Read the input and output tokens under a key, in any of their spellings."""
    usage = part(message, key, dict)
    used_out = part(usage, "outputTokens", int) or part(usage, "output_tokens", int)
    used_in = part(usage, "inputTokens", int) or part(usage, "input_tokens", int)
    return used_in or part(usage, "totalTokens", int) - used_out, used_out
