"""Showing a blocking escalation as a Paused run, whose resume form answers it.

`pause_flow_run` would stop watching the session, which may be answered elsewhere or die.
"""

import os
import textwrap
import time
from functools import partial
from typing import Any, Literal, NamedTuple, cast

from prefect import get_run_logger
from prefect.client.schemas.objects import State
from prefect.input.actions import read_flow_run_input
from prefect.input.run_input import Keyset, RunInput
from prefect.states import Running
from pydantic import Field, create_model

from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.masking import masked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import fenced, one_line
from gemba_tasks.ledger.escalations import Escalation, blocking_escalation
from gemba_tasks.ledger.sessions import Session, wake
from gemba_tasks.runs import current
from gemba_tasks.runs.artifacts import code
from gemba_tasks.runs.prefect_internals import pause_with_form
from gemba_tasks.sessions.provider import Decision
from gemba_tasks.work.answers import respond

# Under a stock worker nobody tells the run of a resume, so it also asks.
_ASK_SECONDS = 15
_FORM_COLUMNS = 50


class Answer(RunInput):
    decision: Decision
    text: str = Field("", description="The TEXT of your answer. Needed for modify.")
    escalation: str


class Reply(NamedTuple):
    """What came of a form's answer, or why it was not taken. Empty if there was none."""

    result: str = ""
    refusal: str = ""


class _Shown(NamedTuple):
    session: Session
    escalation: Escalation
    keyset: Keyset


class Pause:
    def __init__(self) -> None:
        self._shown: _Shown | None = None
        self._asked_at = 0.0
        self._heard = False
        self._refusals: dict[str, str] = {}

    def follow(self, session: Session) -> None:
        """Take an answer from the form, and be Paused exactly while a blocking one is open."""
        if self._shown and self._may_have_resumed():
            self._take_answer(self._shown)
        blocking = blocking_escalation(session)
        if self._shown and (not blocking or blocking.id != self._shown.escalation.id):
            self.lift()
        if blocking and not self._shown:
            current.on_resume[current.run_id()] = partial(self._hear_of_resume, session)
            self._show(session, blocking)

    def lift(self) -> None:
        if self._shown:
            client, run_id = current.client(), current.flow_run().id
            # A pause of the operator's own stays.
            if (state := client.read_flow_run(run_id).state) and asks(
                state, self._shown.escalation
            ):
                client.set_flow_run_state(run_id, Running())
            self._take_answer(self._shown)  # One may have come just before.

    def _show(self, session: Session, escalation: Escalation) -> None:
        keyset = show_form(escalation, self._refusals.pop(escalation.id, ""))
        self._shown, self._asked_at = _Shown(session, escalation, keyset), time.monotonic()

    def _hear_of_resume(self, session: Session) -> None:
        self._heard = True
        wake(session)

    def _may_have_resumed(self) -> bool:
        if not self._heard and time.monotonic() - self._asked_at < _ASK_SECONDS:
            return False
        self._heard, self._asked_at = False, time.monotonic()
        state = current.client().read_flow_run(current.flow_run().id).state
        return bool(state and state.is_running())

    def _take_answer(self, shown: _Shown) -> None:
        (session, escalation, keyset), self._shown = shown, None
        self._refusals[escalation.id] = take_answer(session.project, keyset).refusal


def show_form(escalation: Escalation, refusal: str, *, suspend: bool = False) -> Keyset:
    """Pause the current run, with the form that answers this escalation."""
    key = f"{escalation.id}-{os.urandom(3).hex()}"
    message = (
        f"{escalation.kind} {escalation.id}: {one_line(masked(escalation.prompt), 400)}"
        "\nAnswer it with Resume, in this run's menu."
    )
    form = _form(escalation, refusal)
    return pause_with_form(current.client(), current.flow_run().id, key, message, form, suspend)


def asks(state: State[Any], escalation: Escalation) -> bool:
    """Tell whether a run in this state shows the escalation's form."""
    return state.is_paused() and str(state.state_details.pause_key).startswith(escalation.id)


def take_answer(project: Project, keyset: Keyset) -> Reply:
    """Carry out the answer that was given in a form of the current run."""
    if (given := read_flow_run_input(keyset["response"])) is None:
        return Reply()
    try:
        answer = Answer.model_validate(given)
        return Reply(
            respond(project, answer.escalation, answer.decision, answer.text, "Prefect UI")
        )
    except (GembaError, ValueError) as error:
        refusal = one_line(error.message if isinstance(error, GembaError) else str(error), 300)
        get_run_logger().warning("The answer was not taken: %s", refusal)
        return Reply(refusal=refusal)


def _form(escalation: Escalation, refusal: str) -> type[RunInput]:
    """Build the resume form. It offers only the answers that this escalation takes."""
    answers = escalation.as_json()["answers"]
    offered = cast(Any, Literal)[tuple(answers)]
    decision = (offered, Field(description="Your answer."))
    # A resume names only the run, so a form left open would answer whatever is asked by then.
    only: dict[str, Any] = {"enum": [escalation.id], "default": escalation.id}
    which = (str, Field(description="The one that this form answers.", json_schema_extra=only))
    form = create_model("Answer", __base__=Answer, decision=decision, escalation=which)
    parts = [
        f"**Your last answer was not taken:** {code(masked(refusal))}" if refusal else "",
        f"{code(escalation.bead)} waits for you: {code(escalation.kind)}"
        f" (source: {escalation.source})",
        _question(escalation),
        "\n".join(f"- **{name}**: {code(masked(meaning))}" for name, meaning in answers.items()),
    ]
    return form.with_initial_data(description="\n\n".join(filter(None, parts)))


def _question(escalation: Escalation) -> str:
    """The question, wrapped: the form is narrow, and the end of a command matters too."""
    choices = [f"{number}. {choice}" for number, choice in enumerate(escalation.choices, 1)]
    question = "\n".join([escalation.prompt, *choices])
    lines = masked(question).splitlines()
    shown = "\n".join(textwrap.fill(line, _FORM_COLUMNS, subsequent_indent="  ") for line in lines)
    if masked(question) == question:
        return fenced(shown)
    return f"{fenced(shown)}\n\n**Part of this is masked.** `gemba escalations` shows all of it."
