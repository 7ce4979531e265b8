import textwrap

from gemba_tasks.agents.providers import refreshed_sessions
from gemba_tasks.cli import context, output
from gemba_tasks.ledger.escalations import Escalation, find_escalation, open_escalations
from gemba_tasks.sessions.provider import Decision


def escalations() -> None:
    project = context.project()
    refreshed_sessions(project)
    waiting = open_escalations(project)
    output.show(
        [each.as_json() for each in waiting], lambda: describe_all(waiting) or "Nothing is waiting."
    )


def respond(escalation: str, decision: Decision, text: context.Text = "", /) -> None:
    """Answer an escalation.

    Args:
        escalation: Its id, from `gemba escalations`, which also says what each answer does.
        decision: Your answer.
        text: What to tell the agent. `-` reads standard input.
    """
    from gemba_tasks.work import answers

    project = context.project()
    result = answers.respond(project, escalation, decision, context.text_or_stdin(text))
    answered = find_escalation(project, escalation).as_json()
    output.show(answered | {"decision": decision, "result": result}, f"{escalation}: {result}.")


def describe_all(waiting: list[Escalation]) -> str:
    return "\n\n".join(map(_describe, waiting))


def _describe(escalation: Escalation) -> str:
    marks = [escalation.urgency, escalation.source, *(["deferred"] if escalation.deferred else [])]
    lines = [
        f"{escalation.id}  {escalation.bead}  {escalation.kind} ({', '.join(marks)})",
        textwrap.indent(escalation.prompt, "  | ", lambda _: True),
        *(f"  | {number}. {choice}" for number, choice in enumerate(escalation.choices, 1)),
        *(
            f"  gemba respond {escalation.id} {decision:<7}  {meaning}"
            for decision, meaning in escalation.answers.items()
        ),
    ]
    return "\n".join(lines)
