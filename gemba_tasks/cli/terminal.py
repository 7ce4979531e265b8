from typing import Annotated, Literal

from cyclopts import Parameter, validators

from gemba_tasks.cli import context, desktop, output
from gemba_tasks.sessions.transcript import recent_output


def peek(
    session: str,
    /,
    *,
    lines: Annotated[
        int, Parameter(alias="-n", validator=validators.Number(gt=0, lte=100_000))
    ] = 40,
) -> None:
    """Print a session's recent output.

    Args:
        session: A session id, or a bead id for its latest session.
        lines: How many lines.
    """
    text = recent_output(context.session(session), lines)
    output.show({"text": text}, text)


def attach(
    session: str,
    /,
    *,
    window: Annotated[Literal["iterm", "terminal"] | None, Parameter(name="--in")] = None,
) -> int:
    """Enter a session's terminal. F12 leaves it running.

    Args:
        session: A session id, or a bead id for its latest session.
        window: On macOS, open it in a new window of this program.
    """
    found = context.session(session)
    command = desktop.attach_command(found)
    if window:
        desktop.attach_in_window(found, window)
    elif not context.options.json:
        return desktop.attach_here(found)
    output.show({"attach_command": command}, "")
    return 0


def open_worktree(session: str, /) -> None:
    found = context.session(session)
    opened = not context.options.json and desktop.open_worktree(found)
    output.show({"worktree": str(found.worktree), "opened": opened}, str(found.worktree))
