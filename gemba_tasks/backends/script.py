"""A launch as POSIX shell text, which has no limit of length and keeps values out of `ps`."""

import re
import shlex
from collections.abc import Mapping

from gemba_tasks.backends.backend import Launch


def exports(variables: Mapping[str, str]) -> str:
    return "".join(
        f"command export {name}={shlex.quote(value)} 2>/dev/null\n"
        for name, value in variables.items()
        if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
    )


def agent_command(launch: Launch) -> str:
    """The agent's shell command. It is a subshell, so its name is never taken for a builtin."""
    banner = f"cat {shlex.quote(str(launch.banner))}; " if launch.banner else ""
    stdin = f" < {shlex.quote(str(launch.stdin))}" if launch.stdin else ""
    return f"({banner}exec {shlex.join([*launch.driver, *launch.argv])}{stdin})"
