from typing import Literal

from cyclopts.completion import ShellDetectionError, detect_shell

from gemba_tasks.cli import output
from gemba_tasks.cli.main import build_app
from gemba_tasks.core.errors import UsageError

_PLACES = {
    "bash": "~/.local/share/bash-completion/completions/gemba",
    "zsh": '"${fpath[1]}/_gemba"',
    "fish": "~/.config/fish/completions/gemba.fish",
}


def completion(shell: Literal["bash", "zsh", "fish"] | None = None, /) -> None:
    """Print a shell completion script.

    Parameters
    ----------
    shell
        Default: the one that you are in.
    """
    try:
        chosen = shell or detect_shell()
    except ShellDetectionError as error:
        fix = "Name it:  gemba completion bash|zsh|fish"
        raise UsageError("unknown_shell", "cannot tell which shell this is.", fix) from error
    script = build_app().generate_completion(shell=chosen)
    output.show({"shell": chosen, "script": script}, script)
    if output.interactive() and chosen in _PLACES:
        output.note(f"To install it:  gemba completion {chosen} > {_PLACES[chosen]}")
