"""The decorator for every Prefect task of Gemba's."""

import functools
import time
from collections.abc import Callable
from typing import Any, cast

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun

from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.runs.prefect_internals import error_in, log_retry
from gemba_tasks.work.verdict import Verdict

RETRY_DELAYS = [1.0, 3.0, 10.0]
LONGEST_RETRY_AFTER = 900


def step[**P, R](name: str, **options: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a task that always runs, and that is retried after a `TransientError`.

    `name` is what the UI shows. Pass `task_run_name` for one that depends on the arguments.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        defaults: dict[str, Any] = {
            "name": name,
            "task_run_name": name,
            "cache_policy": NO_CACHE,
            "persist_result": False,
            "retries": len(RETRY_DELAYS),
            "retry_delay_seconds": RETRY_DELAYS,
            "retry_condition_fn": _is_transient,
        }
        return cast(Callable[P, R], task(**defaults | options)(function))

    return decorate


def _is_transient(task: Task[..., Any], task_run: TaskRun, state: State[Any]) -> bool:
    fault = error_in(state)
    if not isinstance(fault, TransientError) or fault.retry_after > LONGEST_RETRY_AFTER:
        return False
    # Prefect's delays are fixed in advance, so the wait that a server asked for is added here.
    if task_run.run_count <= task.retries:
        log_retry(task, task_run, fault)
        time.sleep(fault.retry_after)
    return True


class _Failed(GembaError):
    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.kind, verdict.cause)
        self.verdict = verdict


def verdict_step[**P](
    name: str, **options: Any
) -> Callable[[Callable[P, Verdict]], Callable[P, Verdict]]:
    """Make a step that returns its verdict, and shows as a failed task if the work failed."""

    def decorate(function: Callable[P, Verdict]) -> Callable[P, Verdict]:
        @step(name, **options)
        @functools.wraps(function)
        def judge(*args: P.args, **kwargs: P.kwargs) -> Verdict:
            if (verdict := function(*args, **kwargs)).result == "failed":
                raise _Failed(verdict)
            return verdict

        def run(*args: P.args, **kwargs: P.kwargs) -> Verdict:
            try:
                return judge(*args, **kwargs)
            except _Failed as failed:
                return failed.verdict

        return run

    return decorate
