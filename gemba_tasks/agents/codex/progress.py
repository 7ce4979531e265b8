"""What Codex says as it works, turned into events and the transcript."""

from gemba_tasks.agents.codex import items
from gemba_tasks.agents.driver import pane
from gemba_tasks.agents.driver.pending_requests import Json
from gemba_tasks.agents.driver.reporter import Reporter
from gemba_tasks.core.text import one_line
from gemba_tasks.sandbox.explanation import stopped_in


class Progress:
    def __init__(self, reporter: Reporter) -> None:
        self.reply = ""
        self.rate_limits: Json = {}
        self.served_by: Json = {}
        """The thread's `model` and service `tier`."""
        self.open_items: dict[str, Json] = {}
        self.calls_inside: set[str] = set()
        """The model's open calls for commands that are to stay in the sandbox."""
        self._reporter = reporter
        self._warned: set[str] = set()
        self._totals: dict[str, Json | None] = {}
        """Tokens so far, by thread and by turn."""

    def hear(self, method: str, params: Json, *, own: bool) -> None:
        """Report what a notification says. `own` is false for the threads of sub-agents."""
        try:
            self._follow(method, params, own=own)
        except LookupError, TypeError:  # Another version's wording is no reason to stop work.
            self._warn(f"Gemba could not read a {method} message from this version of Codex.")

    def forked(self, thread: str, turn: str) -> None:
        self._totals[thread] = self._totals.get(turn)

    def _follow(self, method: str, params: Json, *, own: bool) -> None:
        match method:
            case "item/started":
                self.open_items[params["item"]["id"]] = params["item"]
                self._tool(params["item"], ended=False)
            case "item/completed":
                self._finish(params["item"], own=own)
            case "rawResponseItem/completed" if items.stays_in_sandbox(params["item"]):
                self.calls_inside.add(params["item"]["call_id"])
            case "thread/tokenUsage/updated":
                self._usage(params, own=own)
            case "model/rerouted" if own:
                self.served_by = {}  # Nothing says for how long.
            case "account/rateLimits/updated":
                self.rate_limits = params["rateLimits"]
            case "error" if params["willRetry"]:
                pane.show(f"! {params['error']['message']}")
            case "warning" | "configWarning":
                self._warn(params.get("message") or params["summary"])

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            pane.show(f"! {text}")

    def _finish(self, item: Json, *, own: bool) -> None:
        self.open_items.pop(item["id"], None)
        self.calls_inside.discard(item["id"])
        if item["type"] in ("agentMessage", "plan"):
            pane.show("Codex:" if own else "A sub-agent:", item["text"])
            self.reply = item["text"] if own else self.reply
        self._tool(item, ended=True)

    def _tool(self, item: Json, *, ended: bool) -> None:
        if not (use := items.tool_use(item, ended=ended)):
            return
        self._reporter.emit("tool", **use)
        if not ended:
            pane.show(f"* {use['name']}: {one_line(use['summary'], 2000)}")
        elif outcome := items.outcome(item):
            pane.show("", outcome)
            if stopped := stopped_in(item.get("aggregatedOutput") or ""):
                self._reporter.emit("output", name="sandbox", text=stopped)

    def _usage(self, params: Json, *, own: bool) -> None:
        total, last = params["tokenUsage"]["total"], params["tokenUsage"]["last"]
        # Codex repeats the last figures whenever its rate limits change.
        if total != self._totals.get(params["threadId"]):
            self._reporter.emit(
                "usage",
                input=last["inputTokens"],
                output=last["outputTokens"],
                cache_read=last.get("cachedInputTokens") or 0,
                cache_write=last.get("cacheWriteInputTokens") or 0,
                **(self.served_by if own else {}),  # A sub-agent may have another model.
            )
        self._totals[params["threadId"]] = self._totals[params["turnId"]] = total
