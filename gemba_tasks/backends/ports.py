"""A block of ports for each session, so that no agent tests another's server."""

import socket
import zlib

from gemba_tasks.core.errors import TransientError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import state_folder
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.ledger.sessions import Session

BLOCK = 10
# Below the ports that the kernel hands out.
_FIRST_PORTS = range(20000, 30000, BLOCK)


def ports_of(session: Session) -> range:
    """Return the session's ports, which no other has until it ends."""
    record = session.folder / "port"
    if not record.exists():
        with locked(state_folder() / Lock.PORTS):
            if not record.exists():
                record.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(record, str(_reserve(session)).encode())
    first = int(record.read_text())
    return range(first, first + BLOCK)


def _reserve(session: Session) -> int:
    # Starting from the id keeps another GEMBA_HOME's sessions off the same block, most times.
    start = zlib.crc32(session.id.encode())
    for step in range(len(_FIRST_PORTS)):
        first = _FIRST_PORTS[(start + step) % len(_FIRST_PORTS)]
        # A link to a file that goes when its session ends.
        holder = state_folder("ports") / str(first)
        if not holder.exists() and all(map(_is_free, range(first, first + BLOCK))):
            holder.unlink(missing_ok=True)
            holder.symlink_to(session.folder / "environment.json")
            return first
    raise TransientError("no_ports", "all ports from 20000 to 29999 are taken.", "End a session.")


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
