"""All that runs assume of Prefect beyond its public API. deployments/server.py has the server's.

tests/runs/test_prefect_internals.py holds each assumption. Importing this module filters Prefect's
log, so that a run's log has causes and fixes in full, and no routine.
"""

import ast
import logging
import re
from typing import Any, cast
from uuid import UUID, uuid4

from prefect import Task
from prefect._flow_run_suspension import raise_if_flow_run_suspension_requested
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, State, TaskRun
from prefect.client.schemas.responses import SetStateStatus
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.input.run_input import Keyset, RunInput, keyset_from_paused_state
from prefect.logging.handlers import APILogWorker
from prefect.logging.loggers import task_run_logger
from prefect.states import Paused, Pending

from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.masking import masked
from gemba_tasks.core.text import printable

# The timeline shows each step's end, and `log_retry` or the failed state tells of each fault.
_ROUTINE = ("Finished in state Completed()", "Task run failed with")
# Prefect logs a state's message as a `repr`, which runs the lines of a fix together.
_ENDING = re.compile(r"""Finished in state (\w+)\((['"].*['"])(?:, type=\w+)?\)""")
_PREAMBLE = re.compile(r"^Task run encountered an exception \w+: ")


def flow_context() -> tuple[FlowRun, SyncPrefectClient]:
    """The engine's own record of the current run, which may be changed in place, and its client."""
    context = FlowRunContext.get()
    assert context and context.flow_run, "this only works inside a flow"
    # Every flow of Gemba's is synchronous.
    return context.flow_run, cast(SyncPrefectClient, context.client)


def form_fields() -> list[str]:
    """The names of the current flow's parameters, given or not."""
    context = FlowRunContext.get()
    assert context and context.flow, "this only works inside a flow"
    return list(context.flow.parameters.properties)


def error_in(state: State[Any]) -> object:
    """What a task raised, from the state that its retry condition is given."""
    return state.data


def link_to_child(client: SyncPrefectClient, parent: UUID, name: str) -> UUID:
    """Make the task run through which the UI shows another run as a child of `parent`."""

    def stand_in() -> None:
        pass

    task = Task(stand_in, name=name)
    return client.create_task_run(task, parent, str(uuid4()), name=name, state=Pending()).id


def pause_with_form(
    client: SyncPrefectClient,
    run_id: UUID,
    key: str,
    message: str,
    form: type[RunInput],
    suspend: bool = False,
) -> Keyset:
    """Show a run as Paused with a resume form, while its code goes on. Use each `key` once.

    With `suspend`, a resume schedules the run again, so its code should end.
    """
    state: State = Paused(pause_key=key, message=message, reschedule=suspend)
    keyset = keyset_from_paused_state(state)
    state.state_details.run_input_keyset = {str(part): name for part, name in keyset.items()}
    # In this order: as the run pauses, the server deletes whatever is under the keys.
    if client.set_flow_run_state(run_id, state).status == SetStateStatus.ACCEPT:
        form.save(keyset)
    return keyset


def form_of(state: State[Any]) -> Keyset | None:
    """The keys of the resume form that a state was paused with."""
    return cast(Keyset | None, state.state_details.run_input_keyset)


def stop_if_suspended() -> None:
    """Raise `Pause` if the operator has paused the run, as the start of a task does."""
    raise_if_flow_run_suspension_requested()


def flush() -> None:
    """Send the events and log lines that Prefect still holds in memory."""
    EventsWorker.drain_all()
    APILogWorker.drain_all()


def log_retry(task: Task[..., Any], task_run: TaskRun, fault: GembaError) -> None:
    which = f"Retry {task_run.run_count} of {task.retries}"
    task_run_logger(task_run, task).warning("%s, because: %s", which, printable(fault.message))


def _is_news(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(_ROUTINE)


def _spell_out_ending(record: logging.LogRecord) -> bool:
    if ending := _ENDING.fullmatch(str(record.msg)):
        state, message = ending[1], _PREAMBLE.sub("", ast.literal_eval(ending[2]))
        record.msg = f"{state}: {printable(message)}"
        if state in ("Failed", "Refused"):
            record.levelno, record.levelname = logging.ERROR, "ERROR"
    return True


def _mask(record: logging.LogRecord) -> bool:
    record.msg, record.args = masked(record.getMessage()), ()
    return True


logging.getLogger("prefect.task_runs").addFilter(_is_news)
logging.getLogger("prefect.task_runs").addFilter(_spell_out_ending)
logging.getLogger("prefect.flow_runs").addFilter(_spell_out_ending)
logging.getLogger("prefect.task_runs").addFilter(_mask)
logging.getLogger("prefect.flow_runs").addFilter(_mask)
