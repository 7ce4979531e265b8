"""Keeping a run's log an account for people: causes and fixes in full, and no routine."""

import ast
import logging
import re
from typing import Any

from prefect import Task
from prefect.client.schemas.objects import TaskRun
from prefect.logging.loggers import task_run_logger

from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.text import printable

# The timeline shows each step's end, and `log_retry` or the failed state tells of each fault.
_ROUTINE = ("Finished in state Completed()", "Task run failed with")
# Prefect logs a state's message as a `repr`, which runs the lines of a fix together.
_ENDING = re.compile(r"""Finished in state (\w+)\((['"].*['"])(?:, type=\w+)?\)""")
_PREAMBLE = re.compile(r"^Task run encountered an exception \w+: ")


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


logging.getLogger("prefect.task_runs").addFilter(_is_news)
logging.getLogger("prefect.task_runs").addFilter(_spell_out_ending)
logging.getLogger("prefect.flow_runs").addFilter(_spell_out_ending)
