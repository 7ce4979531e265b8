"""For how long a host may trust its ticket without having been heard.

The lead waits for twice the lease before it withdraws a ticket. Each side counts on its own
clock, so the clocks need not agree.
"""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.core import progress
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.core.waiting import wait_until
from gemba_tasks.ledger.sessions import Session, reload

# Labels on the run. The beat changes at each renewal, and is `OVER` once no agent can be running.
BEAT, ROOT, SESSION = "gemba.beat", "gemba.root", "gemba.session"
OVER = "over"


@dataclass(frozen=True)
class Lease:
    project: Project
    ticket: str

    @property
    def path(self) -> Path:
        return self.project.state / "leases" / self.ticket

    def extend(self, since: float, seconds: float) -> None:
        self.path.parent.mkdir(exist_ok=True)
        write_atomically(self.path, json.dumps([since, since + seconds]).encode())

    def holds(self) -> bool:
        """Whether the lease holds, by the wall clock: the monotonic one stops during sleep."""
        try:
            since, until = json.loads(self.path.read_bytes())
        except OSError, ValueError:
            return False
        return bool(since <= time.time() <= until)

    def drop(self) -> None:
        self.path.unlink(missing_ok=True)


def await_lease(session: Session) -> None:
    """Wait while the session's lease has lapsed, since its bead may be another host's by now."""
    if session.ticket:
        lease = Lease(session.project, session.ticket)
        with progress.if_slow("Waiting until this host is heard from again..."):
            wait_until(lambda: lease.holds() or reload(session).outcome, every=0.2)
