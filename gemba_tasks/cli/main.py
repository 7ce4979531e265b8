"""The entry point: global options, then one command, with one handler for its errors."""

import gc
import io
import os
import sys
from pathlib import Path
from typing import Any

from cyclopts import App, CycloptsError, Group, Parameter

from gemba_tasks.cli import output
from gemba_tasks.cli.context import options
from gemba_tasks.cli.table import COMMANDS
from gemba_tasks.core import progress
from gemba_tasks.core.errors import UsageError, explain

_EVERY_COMMAND = """Every command takes -C PATH (work on that project) and --json.
Exit status: 0 done, 1 failed, 2 usage, 3 refused with nothing changed."""


class _PlainHelp:
    """cyclopts' plain formatter, imported only for help, as it is a sixth of a command's start."""

    def __call__(self, console: Any, options: Any, panel: Any) -> None:
        self.__getattr__("__call__")(console, options, panel)

    def __getattr__(self, name: str) -> Any:
        from cyclopts.help import PlainFormatter

        return getattr(PlainFormatter(), name)


def build_app() -> App:
    app = App(
        name="gemba",
        help="Give beads to coding agents, see what they do, and take back anything they did.",
        help_epilogue=_EVERY_COMMAND,
        help_format="plaintext",
        help_formatter=_PlainHelp(),
        version=_version,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for position, (heading, commands) in enumerate(COMMANDS.items()):
        group = Group(heading, sort_key=position)
        for order, (name, (target, summary)) in enumerate(commands.items()):
            app.command(
                f"gemba_tasks.cli.{target}", name=name, help=summary, group=group, sort_key=order
            )
    return app


def main() -> int:
    """Run one command. It may return an exit status."""
    gc.set_threshold(100_000)  # A command is short, and a large graph of beads has no cycles.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        words = _take_global_options(sys.argv[1:])
        try:
            with progress.reporting_to(output.note):
                status = build_app()(words, exit_on_error=False, print_error=False)
        except CycloptsError as error:
            command = " ".join(["gemba", *(error.command_chain or ())])
            raise UsageError("usage", str(error), f"See:  {command} --help") from error
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("GEMBA_DEBUG"):
            raise
        failure = explain(error)
        output.show_error(failure)
        return failure.exit_status
    return status if isinstance(status, int) else 0


def _take_global_options(words: list[str]) -> list[str]:
    end = words.index("--") if "--" in words else len(words)
    options.json = "--json" in words[:end]
    kept = []
    remaining = iter(words[:end])
    for word in remaining:
        if word == "-C":
            if (path := next(remaining, None)) is None:
                raise UsageError("usage", "-C needs a path.", "For example:  gemba -C app status")
            options.folder /= Path(path).expanduser()
        elif word != "--json":
            kept.append(word)
    return kept + words[end:]


def _version() -> str:
    from importlib.metadata import version

    return version("gemba-flows")
