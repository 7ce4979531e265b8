"""Which backend runs a session. Each is imported only when it is used."""

from functools import cache

from gemba_tasks.backends.backend import Backend
from gemba_tasks.ledger.sessions import Session


def _tmux() -> Backend:
    from gemba_tasks.backends.tmux import TmuxBackend

    return TmuxBackend()


def _docker() -> Backend:
    from gemba_tasks.backends.docker.backend import DockerBackend

    return DockerBackend()


BACKENDS = {"tmux": _tmux, "docker": _docker}


@cache
def backend_named(name: str) -> Backend:
    return BACKENDS[name]()


def backend_of(session: Session) -> Backend:
    return backend_named(session.profile.backend)
