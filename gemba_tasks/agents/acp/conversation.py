"""One conversation with an ACP agent, which outlives the agent's process."""

import itertools
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import InvalidStateError
from contextlib import suppress
from functools import partial

from gemba_tasks.agents.acp import failures, permissions
from gemba_tasks.agents.acp.connection import Agent, CallFailed, Reply, part
from gemba_tasks.agents.acp.options import Habits, Options
from gemba_tasks.agents.acp.progress import Progress
from gemba_tasks.agents.driver import pane
from gemba_tasks.agents.driver.conversation import Conversation, Later
from gemba_tasks.agents.driver.pending_requests import Ask, Json
from gemba_tasks.agents.driver.reporter import Reporter
from gemba_tasks.core.errors import Refused

RETRY_SECONDS = 60
CANCEL_SECONDS = 10
# An agent may miss a cancel that comes before its turn is under way.
_CANCELS = 5
_FORGOTTEN = (
    "## Since then\n\nWork on this task has begun; it is in your worktree. You were started again,"
    " without the conversation so far. Its next message is:\n\n"
)
_UNANSWERED = "\n\n(The request with that message failed, so it is repeated. The next is:)\n\n"


class AcpConversation(Conversation):
    """The agent is started whenever a turn needs it, and takes up the ACP session that it had.

    A fork copies a session only as it ends. So where the agent can fork, each turn goes on in a
    copy, and the session of an earlier turn stays as that turn left it.
    """

    def __init__(
        self, argv: list[str], options: Options, habits: Habits, reporter: Reporter, later: Later
    ) -> None:
        super().__init__(os.environ["GEMBA_AGENT_TYPE"], reporter)
        self._options, self._habits, self._later = options, habits, later
        self._start = partial(Agent, self.name, argv, later(self._hear), self._read_log)
        self._progress = Progress(self.name, reporter, habits)
        self._agent: Agent | None = None
        self._session = self._task = self._reminder = ""
        self._unanswered: list[str] = []
        """The messages whose turns failed before the model spoke. Gemini CLI forgets those."""
        self._is_blank = True
        self._ends_a_turn = False
        """A rollback may come back to the session as it is now."""
        self._fork_failed = False
        self._cut_short: Json | None = None
        """The ending of a turn that the driver itself is cancelling."""
        self._numbers = itertools.count(1)

    def begin(self, task: str) -> None:
        self._task = task
        super().begin(task)

    def interrupt(self) -> str:
        if self._turn and not self._interrupting:
            self._interrupting = True
            self._cancel(self._turn, _CANCELS)
        return self._turn

    def answer(self, request: str, decision: str, text: str, *, typed: bool) -> None:
        waiting = self.requests.find(request, decision)
        if text:  # A decision carries no words, and a running turn takes none.
            self._queue.append(text)
        self.requests.answer(waiting, decision, text, typed=typed)
        self._advance()

    def go_back(self, thread: str | None, turn: str | None) -> None:
        if self._turn:
            busy = f"{self.name} is not between turns."
            raise Refused("agent_busy", busy, "Interrupt it, and retry.")
        self._branch(self._running(), thread)
        self._reminder, self._unanswered = "", []
        pane.show("- The conversation was rolled back")

    def close(self) -> None:
        if self._agent:
            self._agent.close()
        self._agent = None

    def _advance(self) -> None:
        if self._turn or not self._queue or self.requests.keys_by_number():
            return
        try:
            agent = self._running()
            self._keep_last_turn(agent)
        except Refused as error:
            self.close()
            kind, prompt = failures.failed_start(self.name, error, self._options.login)
            retry = Ask(kind, prompt, lambda *_: None, answers={"approve": "start it again"})
            self.requests.open(retry, None, lambda _: None)
            return
        text = self._next_turn()
        self._start_turn(str(next(self._numbers)), text, {"thread": self._session})
        messages = [*(each for each in self._unanswered if each != text), text]
        messages[0], self._unanswered = self._reminder + messages[0], []
        call = agent.prompt(self._session, _as_text(_UNANSWERED.join(messages)))
        self._reminder, self._is_blank, self._ends_a_turn = "", False, True
        ended = partial(self._ended, agent, messages, self._progress.replies)
        call.add_done_callback(self._later(ended))

    def _running(self) -> Agent:
        """Return the agent, with its session open. Start it first if need be."""
        if self._agent and self._agent.is_running:
            return self._agent
        self.close()
        self._agent = agent = self._start()
        self._progress.forget_totals()
        try:
            agent.initialize()
            self._report_abilities(agent)
            if self._is_blank or not self._resume(agent):
                self._enter(agent, "session/new")
        except Refused:
            self.close()
            raise
        return agent

    def _resume(self, agent: Agent) -> bool:
        try:
            if method := agent.way_to_resume:
                self._enter(agent, method, sessionId=self._session)
                pane.show(f"- {self.name} was started again, and has its conversation")
                return True
        except CallFailed as error:
            if failures.needs_login(error):
                raise
        pane.show(f"! {self.name} was started again without its conversation, and gets its task")
        self._reminder = f"{self._task}\n{_FORGOTTEN}"
        return False

    def _keep_last_turn(self, agent: Agent) -> None:
        if self._ends_a_turn and agent.offers("fork") and not self._fork_failed:
            try:
                self._branch(agent, self._session)
            except CallFailed as error:
                pane.show(f"! {self.name} could not fork, so no turn can be forgotten", str(error))
                self._fork_failed = True
                self._report_abilities(agent)

    def _branch(self, agent: Agent, session: str | None) -> None:
        """Go on in a copy of a session or, given none, in a new one."""
        left = self._session
        if session:
            self._enter(agent, "session/fork", sessionId=session)
        else:
            self._enter(agent, "session/new")
        self._ends_a_turn = False
        if agent.offers("close"):
            with suppress(CallFailed):
                agent.call("session/close", sessionId=left)

    def _enter(self, agent: Agent, method: str, **params: str) -> None:
        opened = agent.call(method, **params, cwd=os.getcwd(), mcpServers=self._options.mcp_servers)
        is_new = method in ("session/new", "session/fork")
        if not (session := part(opened if is_new else params, "sessionId", str)):
            raise agent.stop(f"answered {method} with no session")
        model = self._choose_model(agent, session, opened)
        self._session, self._is_blank = session, method == "session/new"
        self._ends_a_turn &= not self._is_blank
        self._reporter.emit("notes", thread=session, model=model)

    def _choose_model(self, agent: Agent, session: str, opened: Json) -> str | None:
        """Set the profile's model, if it has one, and return the model in use."""
        settings = part(opened, "configOptions", list)
        setting = next((it for it in settings if part(it, "category", str) == "model"), None)
        current = part(setting, "currentValue", str)
        if (wanted := self._options.model) and wanted != current:
            if not setting:
                message = f"{self.name} offers no way to choose the model {wanted}."
                raise Refused("no_model_choice", message, "Name it in the profile's args instead.")
            chosen = {"configId": setting.get("id"), "value": wanted}
            agent.call("session/set_config_option", sessionId=session, **chosen)
        return wanted or current or None

    def _report_abilities(self, agent: Agent) -> None:
        forks = agent.offers("fork") and not self._fork_failed
        self._reporter.emit("abilities", forks=forks, resumes=bool(agent.way_to_resume))

    def _hear(self, agent: Agent, params: Json, reply: Reply | None) -> None:
        agent.heard()
        if agent is not self._agent:
            return
        if reply:
            self._ask(params, reply)
        elif self._turn and params.get("sessionId") == self._session:
            self._progress.hear(part(params, "update", dict))
        if self._turn and (excess := self._progress.excess):
            self._give_up(agent.stop(excess))

    def _ask(self, params: Json, reply: Reply) -> None:
        deliver = partial(_reply, reply)
        call = self._progress.announce(part(params, "toolCall", dict))
        options = part(params, "options", list)
        if self._interrupting or not self._turn:
            deliver(permissions.CANCELLED)
        elif self._options.confined:
            deliver(permissions.outcome(options, True, may_last=True))
        else:
            self.requests.open(permissions.ask(self.name, call, options), id(reply), deliver)
            reply.add_done_callback(self._later(lambda done: self.requests.withdraw(id(done))))

    def _cancel(self, turn: str, tries: int) -> None:
        if turn != self._turn or not self._agent:
            return
        if not tries:
            self._give_up(self._agent.stop(f"ignored an interrupt for {CANCEL_SECONDS} s"))
            return
        self._agent.cancel(self._session)
        self.requests.cancel_all(permissions.CANCELLED)
        self._after(CANCEL_SECONDS / _CANCELS, self._cancel, turn, tries - 1)

    def _read_log(self, line: str) -> None:
        """Pass on the failed request that a line tells of. This runs in the log's own thread."""
        if self._habits.logged_error and (found := re.search(self._habits.logged_error, line)):
            self._later(self._request_failed)(*found.groups())

    def _request_failed(self, session: str, message: str) -> None:
        """Give an agent that retries in silence some time to get past a limit, but not hours."""
        if not self._turn or session != self._session:
            return
        pane.show(f"! {message}")
        ending = failures.ending_for(message, None, self._options.login)
        if ending["ending"] == "limited" or ending.get("no_credit"):
            lifts = (ending.get("retry_at") or 0) - time.time()
            wait = 0 if ending.get("no_credit") or lifts > RETRY_SECONDS else RETRY_SECONDS
            self._after(wait, self._stop_retries, self._turn, self._progress.replies, ending)

    def _stop_retries(self, turn: str, replies: int, ending: Json) -> None:
        if (turn, replies) == (self._turn, self._progress.replies) and not self._cut_short:
            self._cut_short = ending
            self._cancel(turn, _CANCELS)

    def _after(self, seconds: float, action: Callable[..., None], *arguments: object) -> None:
        timer = threading.Timer(seconds, self._later(action), arguments)
        timer.daemon = True
        timer.start()

    def _ended(self, agent: Agent, messages: list[str], replies: int, call: Reply) -> None:
        if agent is not self._agent:
            return  # Its turn ended as it was stopped.
        try:
            result = agent.outcome(call)
        except CallFailed as error:
            if replies == self._progress.replies and not self._interrupting:
                self._unanswered = messages
            self._fail(failures.message_of(error), error.number, {})
        except Refused as error:
            self._give_up(error)
        else:
            said = self._progress.last_words
            if self._habits.says_errors and said.startswith("Error: "):
                self._fail(said.removeprefix("Error: "), None, result)
            else:
                self._finish(failures.ending_of(result), result)

    def _fail(self, message: str, code: object, result: Json) -> None:
        if failures.is_about_login(message, code):
            self.close()  # It reads its login only as it starts.
        self._finish(failures.ending_for(message, code, self._options.login), result)

    def _give_up(self, error: Refused) -> None:
        """End the turn of an agent that is gone."""
        self.close()
        again = "The work is kept, and its next turn starts it again."
        self._finish({"ending": "error", "error": f"{error.message}\n{again}"}, {})

    def _finish(self, ending: Json, result: Json) -> None:
        self.requests.cancel_all(permissions.CANCELLED)
        if self._interrupting:  # Agents answer a cancel in every way, an error included.
            ending = {"ending": "interrupted", "error": "" if self._agent else ending["error"]}
        elif self._cut_short:
            ending = self._cut_short
        self._cut_short = None
        whole = ending["ending"] == "finished" and result.get("stopReason") == "end_turn"
        reply = self._progress.end_turn(result, whole=whole)
        self._end_turn(reply, ending)


def _reply(reply: Reply, result: Json) -> None:
    with suppress(InvalidStateError):  # The agent has withdrawn its request.
        reply.set_result(result)


def _as_text(text: str) -> str:
    """Keep an agent from taking a turn for one of its own commands."""
    return f"\N{WORD JOINER}{text}" if text.lstrip().startswith(("/", "$")) else text
