"""Letting a flow act for the command that asked for it."""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from prefect import get_run_logger
from prefect.states import Cancelled, Completed, Failed

from gemba_tasks.core import caller, progress
from gemba_tasks.core.errors import GembaError, Refused, UsageError, explain
from gemba_tasks.core.masking import masked
from gemba_tasks.core.text import printable
from gemba_tasks.hosts import pool
from gemba_tasks.runs import current, forms
from gemba_tasks.runs.labels import label_failed_run, label_run
from gemba_tasks.service.requests import FROM_ANOTHER_HOST, Request


class Canceled(GembaError):
    """Ends the run as Cancelled rather than Failed."""


@dataclass(frozen=True)
class Conclusion:
    """A flow's result, with what its run should say of it beside the name of its state."""

    result: Any
    text: str
    state: str = "Completed"


def with_request_context[**P](function: Callable[P, Any]) -> Callable[P, Any]:
    """Make a flow act for the command that asked for it. It goes under `@flow`.

    The flow gets its caller's environment, and the caller gets its progress and its result, which
    must be JSON. The run gets its tags and title. An error becomes the run's message, with its
    fix, in the words of the form if that is where the run came from.
    """

    @functools.wraps(function)
    def answering(*args: P.args, **kwargs: P.kwargs) -> Any:
        run, fields = current.flow_run(), inspect.signature(function).bind(*args, **kwargs)
        fields.apply_defaults()
        request = Request.find(run.idempotency_key)
        from_form = forms.is_from_form(run.idempotency_key, fields.arguments)

        def tell(message: str) -> None:
            get_run_logger().info("%s", printable(message))
            if request:
                request.tell(message)

        variables = (request and request.environment()) or own_environment()
        with caller.acting_for(variables), progress.reporting_to(tell):
            try:
                pool.require_own_run(run.tags)
                if from_form:
                    forms.require_paths(fields.arguments)
                label_run(fields.arguments)
                ending = function(*args, **kwargs)
            except Exception as error:
                shown = failure = _failure(error, request)
                bead = label_failed_run(fields.arguments)
                if from_form:
                    shown = forms.for_form(failure, function.__name__, fields.arguments, bead)
                return _failed_state(failure, printable(str(shown)))
            if request:
                request.forget_environment()
            if not isinstance(ending, Conclusion):
                _answer(request, {"result": ending})
                return ending
            _answer(request, {"result": ending.result})
            message = printable(masked(ending.text))
            return Completed(name=ending.state, message=message, data=ending.result)

    return answering


def own_environment() -> dict[str, str]:
    """The environment of a run that has no caller: the service's, less Prefect's variables."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}


def _answer(request: Request | None, reply: dict[str, Any]) -> None:
    if request:
        request.answer(reply)
    elif str(current.flow_run().idempotency_key).startswith(FROM_ANOTHER_HOST):
        pool.leave_note(current.poster(), current.run_id(), reply)


def _failure(error: Exception, request: Request | None) -> GembaError:
    """Give an error its cause and fix, and tell the caller of it."""
    failure = explain(error)
    if failure is not error:
        get_run_logger().exception("Unexpected error")
    if request and isinstance(failure, Refused):
        request.forget_environment()
    _answer(request, {"error": failure.as_json(), "exit_status": failure.exit_status})
    return failure


def _failed_state(failure: GembaError, message: str) -> Any:
    if isinstance(failure, Canceled):
        return Cancelled(message=message)
    declined = isinstance(failure, Refused | UsageError)
    return Failed(name="Refused" if declined else "Failed", message=message)
