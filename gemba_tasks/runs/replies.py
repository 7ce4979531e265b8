"""Letting a flow act for the command that asked for it."""

import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec

from prefect import get_run_logger
from prefect.states import Cancelled, Failed

from gemba_tasks.core import caller, progress
from gemba_tasks.core.errors import GembaError, Refused, explain
from gemba_tasks.core.text import printable
from gemba_tasks.hosts import pool
from gemba_tasks.runs import current
from gemba_tasks.service.requests import FROM_ANOTHER_HOST, Request

P = ParamSpec("P")


class Canceled(GembaError):
    """Ends the run as Cancelled rather than Failed."""


def with_request_context(function: Callable[P, Any]) -> Callable[P, Any]:
    """Make a flow act for the command that asked for it. It goes under `@flow`.

    The flow gets its caller's environment, and the caller gets its progress and its result, which
    must be JSON. An error becomes the run's message, with its fix.
    """

    @functools.wraps(function)
    def answering(*args: P.args, **kwargs: P.kwargs) -> Any:
        request = Request.find(current.flow_run().idempotency_key)

        def tell(message: str) -> None:
            get_run_logger().info("%s", printable(message))
            if request:
                request.tell(message)

        variables = (request and request.environment()) or own_environment()
        with caller.acting_for(variables), progress.reporting_to(tell):
            try:
                pool.require_own_run(current.flow_run().tags)
                result = function(*args, **kwargs)
            except Exception as error:
                return _failed(error, request)
        if request:
            request.forget_environment()
        _answer(request, {"result": result})
        return result

    return answering


def own_environment() -> dict[str, str]:
    """The environment of a run that has no caller: the service's, less Prefect's variables."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}


def _answer(request: Request | None, reply: dict[str, Any]) -> None:
    if request:
        request.answer(reply)
    elif str(current.flow_run().idempotency_key).startswith(FROM_ANOTHER_HOST):
        pool.leave_note(current.poster(), current.run_id(), reply)


def _failed(error: Exception, request: Request | None) -> Any:
    failure = explain(error)
    if failure is not error:
        get_run_logger().exception("Unexpected error")
    if request and isinstance(failure, Refused):
        request.forget_environment()
    _answer(request, {"error": failure.as_json(), "exit_status": failure.exit_status})
    message = printable(str(failure))
    if isinstance(failure, Canceled):
        return Cancelled(message=message)
    return Failed(name="Refused" if isinstance(failure, Refused) else "Failed", message=message)
