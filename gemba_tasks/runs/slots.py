"""Prefect's concurrency limits, for each agent's `max_parallel` and for the host.

An agent outlives the process that took its slot, so slots have no lease. The ledger says who
holds them, and `reconcile` makes Prefect agree after a crash.
"""

import hashlib
import json
import os
import re
import threading
from collections import Counter
from contextlib import suppress
from functools import cache

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.responses import GlobalConcurrencyLimitResponse
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError

from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import home, state_folder
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import in_every_project
from gemba_tasks.core.settings import Settings, host_name
from gemba_tasks.ledger import escalations, sessions
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sessions import lifecycle

freed = threading.Condition()
_known_limits: dict[str, int] = {}


def try_to_take(client: SyncPrefectClient, session: Session, settings: Settings) -> bool:
    limits = {f"{_prefix()}-host": settings.host.max_sessions}
    if session.profile.max_parallel:
        agent = re.sub(r"[^\w.-]", "-", session.agent)
        limits[f"{_prefix()}-{session.project.key}-{agent}"] = session.profile.max_parallel
    with locked(state_folder() / Lock.SLOTS):
        if sessions.reload(session).slots:
            return True
        for name, limit in limits.items():
            if _known_limits.get(name) != limit:
                _apply_setting(client, name, limit)
                _known_limits[name] = limit
        try:
            client.increment_concurrency_slots(list(limits), 1, "concurrency")
        except PrefectHTTPStatusError as error:
            if error.response.status_code in (422, 423):  # The limit is 0, or it is reached.
                return False
            raise
        lifecycle.hold_slots(session, list(limits))
        return True


def _apply_setting(client: SyncPrefectClient, name: str, limit: int) -> None:
    """Make the limit, or set it if its setting has changed. Otherwise a change in the UI holds."""
    record, applied = state_folder("service") / "limits.json", {}
    with suppress(OSError, ValueError, ObjectNotFound):
        applied = json.loads(record.read_bytes())
        if applied.get(name) == limit and client.read_global_concurrency_limit_by_name(name):
            return
    client.upsert_global_concurrency_limit_by_name(name, limit)
    write_atomically(record, json.dumps(applied | {name: limit}).encode())


def give_back(client: SyncPrefectClient, session: Session) -> None:
    with locked(state_folder() / Lock.SLOTS):
        if names := sessions.reload(session).slots:
            lifecycle.hold_slots(session, [])
            client.release_concurrency_slots(names, 1, 1.0)
    with freed:
        freed.notify_all()


def hand_over(
    client: SyncPrefectClient, giver: Session, taker: Session, settings: Settings
) -> None:
    """Free one session's slots, and offer them to another before anyone else who waits."""
    with locked(state_folder() / Lock.SLOTS):
        give_back(client, giver)
        try_to_take(client, taker, settings)


def follow(client: SyncPrefectClient, session: Session, settings: Settings) -> None:
    """Give up the slots of an agent that waits for a person, and take them again after.

    An agent that has been answered goes on at once, even if its slots are not to be had yet.
    """
    if escalations.blocking_escalation(session):
        if session.slots:
            give_back(client, session)
    elif not (session.slots or session.accepted) and session.process == "running":
        try_to_take(client, session, settings)


def reconcile(client: SyncPrefectClient) -> None:
    with locked(state_folder() / Lock.SLOTS):
        held: Counter[str] = Counter()
        for session in in_every_project(sessions.sessions_with_slots):
            if session.ended_at:
                lifecycle.hold_slots(session, [])
            else:
                held.update(session.slots)
        limits: list[GlobalConcurrencyLimitResponse] = []
        while page := client.read_global_concurrency_limits(limit=200, offset=len(limits)):
            limits += page
        for limit in limits:
            if limit.name.startswith(_prefix()) and limit.active_slots != held[limit.name]:
                update = GlobalConcurrencyLimitUpdate(active_slots=held[limit.name])
                client.update_global_concurrency_limit(limit.name, update)
        for name in _known_limits.keys() - {limit.name for limit in limits}:
            del _known_limits[name]


@cache
def _prefix() -> str:
    return f"gemba-{host_name()}-{hashlib.sha256(os.fsencode(home())).hexdigest()[:4]}"
