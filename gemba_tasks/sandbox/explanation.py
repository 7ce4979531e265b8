"""Telling an agent of the sandbox, and noticing in a command's output what it stopped."""

import re
from collections.abc import Iterable

from gemba_tasks.core.text import one_line

FOR_THE_AGENT = """\
Your commands run in a sandbox, and inside it nothing needs permission. They can write this \
worktree, its branch and `$TMPDIR`, and reach package registries. The main checkout, other \
branches, git's settings and the home folder are read-only, and credentials, Docker and SSH are \
out of reach. A refused write or host is the sandbox at work: find a way \
inside it. Ask to cross it only if the task cannot be done otherwise, since the answer may take \
hours. Install into the worktree. Start a server and try it in one command. Set work aside with a \
commit rather than `git stash`. Read and file beads with `bd` or `gemba beads`."""
_STOPPED = re.compile(
    r"(?im)^.*(?:read-only file system|EROFS|deny (?:network-outbound|file-write)"
    r"|sandbox does not allow|Network access to .* was blocked).*$"
)
_MOST_LINES = 10


def stopped_in(output: str, refused_hosts: Iterable[str] = ()) -> str:
    """Return the lines that tell of something the sandbox stopped. Empty if there are none."""
    lines = [f"A connection to {host} was refused." for host in sorted(refused_hosts)]
    lines += (one_line(line, 300) for line in _STOPPED.findall(output[-200_000:]))
    return "\n".join(list(dict.fromkeys(lines))[:_MOST_LINES])


def note_on(stopped: str) -> str:
    """Return what follows the output of a command that failed after the sandbox stopped it."""
    return (
        f"\nGemba's sandbox stopped this:\n{stopped}\n"
        "The user can allow a folder with sandbox.write, and a host with sandbox.domains.\n"
    )
