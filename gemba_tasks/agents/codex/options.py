"""The arguments of `gemba-codex-driver`, which are spelled as Codex's own."""

import argparse
import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from gemba_tasks.core.errors import Refused

DRIVER = "gemba-codex-driver"


@dataclass
class Options:
    codex: str = "codex"
    model: str | None = None
    sandbox: str | None = None
    ask_for_approval: str | None = None
    add_dir: list[str] = field(default_factory=list)
    policy: str | None = None
    config: list[tuple[str, Any]] = field(default_factory=list)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refused(
            "bad_agent_args",
            f"{DRIVER}: {message}.",
            f"Correct args in .gemba/agents.toml. For the options:  {DRIVER} --help",
        )


def parse_options(arguments: Sequence[str], *, helpful: bool = True) -> Options:
    parser = _Parser(
        DRIVER,
        description="Drives Codex in a Gemba session. `gemba dispatch` starts it.",
        add_help=helpful,
        allow_abbrev=False,
    )
    option = parser.add_argument
    sandboxes = ("read-only", "workspace-write", "danger-full-access")
    option("-s", "--sandbox", choices=sandboxes, type=_choice, help="default: workspace-write")
    option(
        *("-a", "--ask-for-approval"),
        choices=("untrusted", "on-request", "never"),
        type=_choice,
        help="default: on-request; in dangerous mode each request is refused",
    )
    option("-m", "--model", help="default: the profile's, then Codex's own")
    option("--add-dir", action="append", type=_folder, metavar="DIR", help="also writable")
    option("-c", "--config", action="append", type=_setting, metavar="KEY=VALUE")
    option("--codex", metavar="PROGRAM", help="default: codex, on PATH")
    option("--policy", help=argparse.SUPPRESS)  # A file of settings, from Gemba.
    return parser.parse_args(arguments, Options())


def _choice(word: str) -> str:
    # Codex itself takes on-failure as an older name.
    return word.lower().replace("_", "-").replace("on-failure", "on-request")


def _folder(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _setting(pair: str) -> tuple[str, Any]:
    key, equals, value = pair.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{pair!r} is not KEY=VALUE")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value
