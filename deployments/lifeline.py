"""Ending a child of the service when the service itself is killed."""

import os
import threading


def exit_with_parent() -> None:
    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, name="lifeline", daemon=True).start()
