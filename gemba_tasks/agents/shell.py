"""A plain shell, for a person. It is shown the task, and nothing is ever typed into it."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gemba_tasks.agents.invoked import INVOKED_LACKS, Invoked
from gemba_tasks.backends.backend import Launch
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sessions import events
from gemba_tasks.sessions.events import Event
from gemba_tasks.sessions.spool import Report

_BASH_HOOK = 'gemba-command "$?" "$(HISTTIMEFORMAT= builtin history 1)"'
# Loads the user's own files from where zsh would have found them, then adds the hook.
_ZSHENV = """\
ZDOTDIR=${GEMBA_ZDOTDIR:-$HOME}
[[ -f $ZDOTDIR/.zshenv ]] && source $ZDOTDIR/.zshenv
_gemba_before() { _gemba_line=$1 }
_gemba_after() {
  local code=$?
  (( ${path[(Ie)${GEMBA_STATE_COMMAND:h}]} )) || path+=(${GEMBA_STATE_COMMAND:h})
  [[ -n $_gemba_line ]] && gemba-command $code "0  $_gemba_line"
  _gemba_line=
}
preexec_functions+=(_gemba_before)
precmd_functions+=(_gemba_after)
"""


class Shell(Invoked):
    def traits(self, profile: Profile) -> Traits:
        reports = _hooked_shell(profile) is not None
        return Traits(
            "Invoked",
            hooks="prompt_command" if reports else "none",
            mcp=False,
            lacks=INVOKED_LACKS | {"send_turn": "is a shell, where typed text would run"},
            limitations=[
                "A person does the work: attach, then finish with gemba-state bead-done or exit.",
                "It reports each command and its exit status."
                if reports
                else "Its commands are not reported; only bash and zsh can do that.",
            ],
        )

    def launch(self, session: Session, prompt: str) -> Launch:
        launch = replace(super().launch(session, prompt), banner=session.prompt_file, typed=None)
        match _hooked_shell(session.profile):
            case "bash":
                # A login shell resets PATH, which drops the helpers.
                helpers = '"${GEMBA_STATE_COMMAND%/*}"'
                restore = f'[[ $PATH == *{helpers}* ]] || PATH="$PATH":{helpers}'
                return replace(launch, env={"PROMPT_COMMAND": f"{helpers}/{_BASH_HOOK}; {restore}"})
            case "zsh":
                (session.kit / ".zshenv").write_text(_ZSHENV)
                own = session.caller_environment().get("ZDOTDIR", "")
                return replace(launch, env={"ZDOTDIR": str(session.kit), "GEMBA_ZDOTDIR": own})
        return launch

    def translate(self, session: Session, report: Report) -> Iterable[Event]:
        fields = report.fields() if report.channel == "command" else {}
        line = fields.get("line", "").strip()
        # bash repeats its last history entry at an empty prompt, and at the first one.
        if "last_line" not in session.notes and Path(session.profile.binary).name == "bash":
            yield events.Notes("hook", {"last_line": line})
        elif line and (line.startswith("0 ") or line != session.notes.get("last_line")):
            summary = f"{line.partition(' ')[2].strip()} (exit {fields.get('status')})"
            yield events.Tool("hook", "shell", summary)
            yield events.Notes("hook", {"last_line": line})


def _hooked_shell(profile: Profile) -> str | None:
    shell = Path(profile.binary).name
    return shell if profile.hooks != "none" and shell in ("bash", "zsh") else None
