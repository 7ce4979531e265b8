"""Waiting for a condition, and outlasting a fault."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gemba_tasks.core import progress
from gemba_tasks.core.errors import explain

PATIENCE_SECONDS = 600


def wait_until[T](
    condition: Callable[[], T], seconds: float = math.inf, *, every: float = 0.02
) -> T | None:
    """Return the first true value of `condition()`, or None once `seconds` have passed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            return None
        time.sleep(every)
    return value


class Patience:
    """Lets a loop outlast these faults for `PATIENCE_SECONDS`, and tells of them once."""

    def __init__(self, *faults: type[Exception]) -> None:
        self._faults = faults
        self.failing_since: float | None = None

    @contextmanager
    def tolerate(self, *, clears: bool = True) -> Iterator[None]:
        """Swallow a fault in the block. If there is none, and `clears`, the time starts afresh."""
        try:
            yield
        except self._faults as error:
            if self.failing_since is None:
                self.failing_since = time.monotonic()
                progress.report(f"Waiting for this to be mended: {explain(error)}")
            elif time.monotonic() - self.failing_since > PATIENCE_SECONDS:
                raise
        else:
            if clears:
                self.failing_since = None
