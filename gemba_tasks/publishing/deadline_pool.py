"""Asking several slow questions at once, within one time limit."""

import contextvars
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from gemba_tasks.core.errors import TransientError

T = TypeVar("T")

# GitHub allows 100 requests at a time, shared with everything else that the user runs.
MAX_AT_ONCE = 20


class Together:
    """Not an executor: Python joins those threads at exit, so a hung server would hold Gemba."""

    def __init__(self, seconds: float, spent: float = 0) -> None:
        self.seconds = seconds
        self._deadline = time.monotonic() + seconds - spent
        self._slots = threading.Semaphore(MAX_AT_ONCE)
        self._limited: TransientError | None = None

    def remaining(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def start(self, question: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()

        def ask() -> None:
            with self._slots:
                try:
                    if self._limited:
                        raise self._limited
                    if self.remaining():
                        future.set_result(question())
                except Exception as error:
                    if isinstance(error, TransientError) and error.retry_after:
                        self._limited = error  # A server that asks for a wait gets no more.
                    future.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=[ask], daemon=True).start()
        return future

    def answer(self, future: Future[T], who: str, grace: float = 0) -> T:
        try:
            return future.result(self.remaining() + grace)
        except TimeoutError:
            raise TransientError(
                "no_answer",
                f"{who} gave no answer in {self.seconds:g} s.",
                "Check the network, or wait longer:  GEMBA_READINESS__SECONDS=60 gemba readiness",
            ) from None
