"""One conversation with Codex: its turns, its requests and the threads that hold it."""

from contextlib import suppress
from functools import partial

from gemba_tasks.agents.codex import failures, threads
from gemba_tasks.agents.codex.app_server import AppServer, CallFailed
from gemba_tasks.agents.codex.asks import NAME, asks_in
from gemba_tasks.agents.codex.options import Options
from gemba_tasks.agents.codex.progress import Progress
from gemba_tasks.agents.driver import pane
from gemba_tasks.agents.driver.conversation import Conversation, Later, interaction_mode
from gemba_tasks.agents.driver.pending_requests import Ask, Json
from gemba_tasks.agents.driver.reporter import Reporter
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.sandbox.explanation import stopped_in


class CodexConversation(Conversation):
    def __init__(self, options: Options, reporter: Reporter, later: Later) -> None:
        super().__init__(NAME, reporter)
        self._options = options
        self._connect = partial(AppServer, options.codex, later(self._hear))
        self._server = self._connect()
        self._progress = Progress(reporter)
        self._settings: Json = {}
        self._thread = ""
        self._running: dict[str, str] = {}
        """The turn that Codex is running in each thread, those of sub-agents too."""
        self._logged_out = False

    def begin(self, task: str) -> None:
        self._open()
        super().begin(task)

    def interrupt(self) -> str:
        self._interrupting = bool(self._turn)
        for thread, turn in self._running.items():
            self._stop_turn(thread, turn)
        return self._turn

    def answer(self, request: str, decision: str, text: str, *, typed: bool) -> None:
        waiting = self.requests.find(request, decision)
        if text and waiting.ask.kind != "question":
            # A decision carries no words, so they go first, to be read with its outcome.
            try:
                self._call("turn/steer", expectedTurnId=self._turn, input=_input(text))
            except CallFailed:
                self._queue.append(text)
        self.requests.answer(waiting, decision, text, typed=typed)
        self._advance()

    def go_back(self, thread: str | None, turn: str | None) -> None:
        if self._turn or not self._settings:
            raise Refused("agent_busy", "Codex is not between turns.", "Interrupt it, and retry.")
        left = self._thread
        if thread and turn:
            self._enter("thread/fork", threadId=thread, lastTurnId=turn, excludeTurns=True)
            self._progress.forked(self._thread, turn)
        else:
            self._enter("thread/start")
        self._reporter.emit("notes", turn=turn)
        self._stop_commands(left)
        self._server.call("thread/unsubscribe", threadId=left)
        pane.show("- The conversation was rolled back")

    def close(self) -> None:
        self._server.close()

    def _hear(self, server: AppServer, message: Json | None) -> None:
        if server is not self._server:
            return  # It was replaced after a login.
        if message is None:
            raise server.gone()
        method, params = message["method"], message.get("params") or {}
        own = params.get("threadId") == self._thread
        if "id" in message:
            self._ask(message["id"], method, params)
        elif method == "serverRequest/resolved":
            self.requests.withdraw(params["requestId"])
        elif method == "turn/started":
            self._started(params["threadId"], params["turn"]["id"])
        elif method == "turn/completed":
            self._running.pop(params["threadId"], None)
            if own and params["turn"]["id"] == self._turn:
                self._ended(params["turn"])
            elif self._interrupting:
                self._stop_commands(params["threadId"])
        else:
            self._progress.hear(method, params, own=own)

    def _open(self) -> None:
        self._server.initialize()
        users = threads.users_config(self._server)
        if threads.needs_login(self._server):
            prompt = f"Codex is not logged in.\n{failures.LOGIN_FIX}\nThen approve this."
            answers = {"approve": "try again, once you have logged in"}
            login = Ask("login_required", prompt, lambda *_: {}, answers=answers)
            self.requests.open(login, None, lambda _: self._reopen())
            self._settings = {}
            return
        self._settings = threads.thread_settings(users, self._options)
        if self._thread:
            self._enter("thread/resume", threadId=self._thread, excludeTurns=True)
        else:
            self._enter("thread/start")

    def _reopen(self) -> None:
        """Start a new server, since one reads the login only as it starts."""
        self._server.close()
        self._server = self._connect()
        self._logged_out = False
        self._running.clear()
        try:
            self._open()
        except CallFailed as error:  # With no thread it cannot go on, so this is no mere refusal.
            raise GembaError(error.code, error.message, error.fix) from error

    def _enter(self, method: str, **params: object) -> None:
        opened = self._server.call(method, **params, **self._settings)
        self._thread = opened["thread"]["id"]
        self._reporter.emit("notes", thread=self._thread, model=opened["model"])
        self._progress.served_by = {"model": opened["model"], "tier": opened.get("serviceTier")}

    def _advance(self) -> None:
        if self._queue and self._logged_out:
            self._reopen()
        if self._queue and self._settings and not self._turn:
            text = self._next_turn()
            self._announce(self._call("turn/start", input=_input(text))["turn"]["id"], text)

    def _announce(self, turn: str, prompt: str) -> None:
        self._progress.reply = ""
        place = {"thread": self._thread, "turn": turn}
        self._start_turn(turn, prompt, place)
        self._reporter.emit("notes", **place)

    def _started(self, thread: str, turn: str) -> None:
        self._running[thread] = turn
        if thread == self._thread and turn != self._turn:
            self._announce(turn, "(Codex went on by itself.)")
        if self._interrupting:  # It was asked for before this turn could be stopped.
            self._stop_turn(thread, turn)

    def _ended(self, turn: Json) -> None:
        self.requests.deny_all()
        ending: Json = {"ending": "finished"}
        if turn["status"] == "interrupted" or self._interrupting:
            self._stop_commands(self._thread)
        if turn["status"] == "interrupted":
            ending = {"ending": "interrupted"}
        elif error := turn.get("error"):
            ending = failures.ending_of(error, self._progress.rate_limits)
            self._logged_out = failures.is_unauthorized(error)
        self._end_turn(self._progress.reply, ending)

    def _ask(self, request_id: int | str, method: str, params: Json) -> None:
        if decision := self._decision_of_the_sandbox(method, params):
            self._server.answer(request_id, {"decision": decision})
            return
        item = self._progress.open_items.get(params.get("itemId", ""), {})
        if not (asks := asks_in(method, params, item)):
            self._server.reject(request_id, f"Gemba does not serve {method}.")
        for ask in asks:
            self.requests.open(ask, request_id, partial(self._server.answer, request_id))
            unasked = ask.kind == "question" or not self._options.ask_for_approval
            if unasked and interaction_mode() == "dangerous":
                self.answer(ask.key, "deny", "Decide for yourself.", typed=False)

    def _decision_of_the_sandbox(self, method: str, params: Json) -> str | None:
        """Decide a request in which the model does not ask to cross the policy."""
        if not self._options.policy or method != "item/commandExecution/requestApproval":
            return None
        if network := params.get("networkApprovalContext"):
            self._reporter.emit("output", name="sandbox", text=stopped_in("", [network["host"]]))
            return "decline"
        # Codex asks before any `rm -f`, which then runs in the sandbox like the rest.
        inside = params.get("itemId") in self._progress.calls_inside and not params.get("reason")
        return "accept" if inside and self._options.ask_for_approval != "untrusted" else None

    def _stop_turn(self, thread: str, turn: str) -> None:
        with suppress(CallFailed):  # It has just ended by itself.
            self._server.call("turn/interrupt", threadId=thread, turnId=turn)

    def _stop_commands(self, thread: str) -> None:
        """Stop the commands that Codex leaves running when it ends a turn."""
        with suppress(CallFailed):  # The thread is no longer loaded.
            self._server.call("thread/backgroundTerminals/clean", threadId=thread)

    def _call(self, method: str, **params: object) -> Json:
        return self._server.call(method, threadId=self._thread, **params)


def _input(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]
