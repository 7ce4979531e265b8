"""The policy as a profile for Seatbelt, the sandbox on macOS. The last matching rule decides."""

import json
from pathlib import Path

from gemba_tasks.sandbox.policy import Policy

_START = """\
(version 1)
(allow default)
(deny file-write*)
(allow file-write* (subpath "/dev"))
(deny appleevent-send)
(deny lsopen)
(deny signal)
(allow signal (target same-sandbox))
(deny network-outbound (remote unix-socket))
(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))"""
_ONLY_LOOPBACK = """\
(deny network-outbound (remote ip))
(allow network-outbound (remote ip "localhost:*"))"""
_RULES = {
    "hidden": "(deny file-read-data file-write* {0})",
    "read": "(allow file-read-data {0})\n(deny file-write* {0})",
    "write": "(allow file-read-data file-write* {0})",
}


def profile(policy: Policy) -> str:
    """Return the text of the profile."""
    access = dict.fromkeys(policy.hidden, "hidden") | dict.fromkeys(policy.read, "read")
    access |= dict.fromkeys(policy.write, "write")
    if repository := policy.repository:
        access |= dict.fromkeys(repository.writable(), "write")
        access |= dict.fromkeys(repository.guarded(), "read")
        access[repository.shared / "logs/refs/stash"] = "hidden"
        access[repository.shared / "packed-refs.lock"] = "write"
        if repository.ref and repository.reflog:
            del access[repository.ref.parent]
            own = (repository.ref, Path(f"{repository.ref}.lock"), repository.reflog)
            access |= dict.fromkeys(own, "write")
    ordered = sorted(access, key=lambda path: len(path.parts))
    rules = [_RULES[access[path]].format(_below(path)) for path in ordered]
    sockets = f"(allow network-outbound (remote unix-socket {_below(policy.temporary)}))"
    network = [] if policy.domains is None else [_ONLY_LOOPBACK]
    return "\n".join([_START, sockets, *network, *rules])


def _below(path: Path) -> str:
    return f"(subpath {json.dumps(str(path), ensure_ascii=False)})"
