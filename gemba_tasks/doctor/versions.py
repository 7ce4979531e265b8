"""Which releases of outside programs Gemba is tested with."""

import re
from collections.abc import Iterator

from gemba_tasks.core import caller
from gemba_tasks.doctor.findings import Finding
from gemba_tasks.doctor.probes import probe

# The option that prints the version, then the oldest and the newest minor release.
TESTED = {
    "tmux": ("-V", (3, 3), (3, 6)),
    "bd": ("--version", (0, 62), (1, 3)),
    "claude": ("--version", (2, 1), (2, 1)),
    "codex": ("--version", (0, 182), (0, 182)),
    "opencode": ("--version", (1, 19), (1, 19)),
    "gemini": ("--version", (0, 72), (0, 72)),
    "copilot": ("--version", (1, 0), (1, 0)),
    "qwen": ("--version", (0, 35), (0, 35)),
}


def check_version(program: str) -> Iterator[Finding]:
    """Name an installed program that is outside the tested range. Most update themselves."""
    if not (path := caller.which(program)):
        return
    option, oldest, newest = TESTED[program]
    status, printed = probe(path, option)
    found = re.search(r"(\d+)\.(\d+)[\w.]*", printed)
    if status != 0 or not found:
        fix = f"Ask it:  {program} {option}"
        yield Finding("version", "unknown", "it did not say its version", fix, program)
    elif not oldest <= (release := (int(found[1]), int(found[2]))) <= newest:
        span = " to ".join(dict.fromkeys(f"{major}.{minor}" for major, minor in (oldest, newest)))
        fix = "It may work. If not, upgrade Gemba, or install a tested release."
        message = f"{program} {found[0]} is outside the tested range, {span}."
        yield Finding(
            "version", "warning", message, "Upgrade it." if release < oldest else fix, program
        )
