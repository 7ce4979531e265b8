"""Reading the host and the repository from a remote's URL."""

import re
import subprocess
from dataclasses import dataclass

from gemba_tasks.core import caller


@dataclass(frozen=True)
class Address:
    """A repository on a host."""

    host: str
    path: str


_HOST = r"(?P<host>[a-z0-9][\w.-]*|\[[0-9a-f:]+\])"
_URL = re.compile(rf"(?P<scheme>[a-z+]+)://(?:[^/]*@)?{_HOST}(?::\d*)?/(?P<path>.+)", re.I)
_SCP = re.compile(rf"(?P<scheme>)(?:[^/@:]+@)?{_HOST}:(?!//)(?P<path>.+)", re.I)


def parse_address(url: str) -> Address | None:
    """Read the host and the path from a URL. None if it is on no host, such as a folder."""
    found = _URL.fullmatch(url.strip()) or _SCP.fullmatch(url.strip())
    if not found:
        return None
    return Address(found["host"].lower(), found["path"].strip("/").removesuffix(".git"))


def behind_alias(url: str) -> Address | None:
    """The address, with a `Host` alias from the user's SSH configuration resolved."""
    address, ssh = parse_address(url), caller.which("ssh")
    if not address or not ssh or ("://" in url and "ssh" not in url.partition("://")[0]):
        return None
    try:
        # With -G, ssh prints its settings and connects to nothing.
        settings = subprocess.run(
            [ssh, "-G", "--", address.host],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=caller.environment(),
            timeout=2,
        ).stdout.decode(errors="replace")
    except subprocess.TimeoutExpired:
        return None
    named = re.search(r"^hostname (\S+)$", settings, re.M)
    return Address(named[1].lower(), address.path) if named else None
