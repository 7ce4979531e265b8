import time


def wait_for(condition, what="the condition", timeout=90):
    """Return the first true value of `condition()`. `what` may be a function, for late detail."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.3)
    return value
