"""A session's settings. A typo in a file that is edited at night must not end its agent."""

import json

from gemba_tasks.core import progress
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.settings import Settings, load_settings, settings_from
from gemba_tasks.ledger.sessions import Session


def session_settings(session: Session) -> Settings:
    """As they are now or, while they cannot be read, as this session last read them."""
    record = session.folder / "settings.json"
    last = record.read_bytes() if record.exists() else None
    try:
        settings = load_settings(session.project)
    except Refused as error:
        if last is None:
            raise
        progress.report(f"Going on with the settings as they were, since {error}")
        return settings_from([json.loads(last)])
    now = settings.model_dump_json(exclude={"prefect"}).encode()
    if now != last:
        write_atomically(record, now, sync=True)
    return settings
