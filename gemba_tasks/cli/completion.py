from typing import Literal

from cyclopts.completion import ShellDetectionError, detect_shell

from gemba_tasks.cli import output
from gemba_tasks.cli.main import build_app
from gemba_tasks.errors import UsageError


def completion(shell: Literal["bash", "zsh", "fish"] | None = None, /) -> None:
    """Print a shell completion script. Save it where your shell looks:

    bash:  gemba completion bash > ~/.local/share/bash-completion/completions/gemba

    zsh:   gemba completion zsh > "${fpath[1]}/_gemba"

    fish:  gemba completion fish > ~/.config/fish/completions/gemba.fish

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
