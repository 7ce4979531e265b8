"""Checks that need no project."""

import re
from collections.abc import Iterator

from gemba_tasks.backends.tmux_server import tmux_binary
from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.settings import load_settings
from gemba_tasks.core.text import count
from gemba_tasks.doctor.findings import Finding
from gemba_tasks.doctor.probes import probe
from gemba_tasks.ledger.sessions import live_sessions_everywhere
from gemba_tasks.notifications import channels
from gemba_tasks.service.api import call_api
from gemba_tasks.service.awake import inhibitor
from gemba_tasks.service.endpoint import is_serving, ready_endpoint, service_file

OLDEST_GIT = (2, 38)
START = "gemba serve --detach"


def check_git() -> Iterator[Finding]:
    if not (git := caller.which("git")):
        yield Finding("git", "problem", "git is not on PATH.", "Install git.")
        return
    _, printed = probe(git, "--version")
    if tuple(map(int, re.findall(r"\d+", printed)[:2])) < OLDEST_GIT:
        message = f"{printed} cannot try merges, which epics and readiness need."
        yield Finding("git", "problem", message, "Install git 2.38 or later.")
    else:
        yield Finding("git", "ok", printed)


def check_tmux() -> Iterator[Finding]:
    status, printed = probe(tmux_binary(), "-V")
    if status == 0:
        yield Finding("tmux", "ok", printed)
    else:
        yield Finding("tmux", "problem", f"tmux does not run: {printed}", "Reinstall tmux.")


def check_service() -> Iterator[Finding]:
    """Check the service, without starting it."""
    restart = f"gemba stop && {START}\nIts log:  {service_file('service.log')}"
    if endpoint := ready_endpoint():
        try:
            if call_api(endpoint, "GET", f"/deployments/{endpoint.deployments['dispatch']}"):
                yield Finding("service", "ok", f"running at {endpoint.url}")
            else:
                yield Finding("service", "problem", "its deployments have been deleted.", restart)
        except GembaError as error:
            yield Finding("service", "problem", error.message, restart)
    elif is_serving():
        yield Finding("service", "warning", "it is starting. If that lasts, it is stuck.", restart)
    elif live := live_sessions_everywhere():
        message = f"it is stopped, so nobody checks or closes {count(len(live), 'live session')}."
        yield Finding("service", "problem", message, START)
    else:
        yield Finding("service", "none", "stopped; the first command that needs it starts it")


def check_notifications() -> Iterator[Finding]:
    """Say how the last delivery by each channel went. It sends nothing."""
    found = channels.channels()
    for channel in found:
        if failure := channel.last_failure():
            detail = f"the last message to {channel.name} was not delivered: {failure}"
            yield Finding("notify", "warning", detail, channels.fix())
        else:
            yield Finding("notify", "ok", f"messages go to {channel.name}")
    if not found and load_settings().notify.desktop:
        detail = "there is no desktop with notify-send here, so nothing will tell you of a stop."
        yield Finding("notify", "warning", detail, channels.fix())
    elif not found:
        yield Finding("notify", "none", "switched off")


def check_sleep() -> Iterator[Finding]:
    if not load_settings().host.keep_awake:
        yield Finding("sleep", "none", "host.keep_awake is off")
    elif command := inhibitor():
        yield Finding("sleep", "ok", f"{command[0]} holds it off while agents work")
    else:
        yield Finding("sleep", "unknown", "with no caffeinate or systemd, Gemba cannot prevent it")
