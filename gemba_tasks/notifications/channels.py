"""The ways to reach the user, and how the last delivery by each went."""

import hashlib
import html
import json
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError, TransientError, explain
from gemba_tasks.core.files import read_text, write_atomically
from gemba_tasks.core.home import home, state_folder
from gemba_tasks.core.masking import masked
from gemba_tasks.core.settings import load_settings, user_config_path
from gemba_tasks.core.text import defused, one_line

_SECONDS = 30
# The words arrive as arguments, so they are never read as AppleScript.
_APPLESCRIPT = "display notification (item 2 of argv) with title (item 1 of argv)"
_DESKTOP_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY")


@dataclass(frozen=True)
class Message:
    """`notify.command` gets this as one line of JSON."""

    event: str
    project: str
    bead: str | None
    text: str

    @property
    def title(self) -> str:
        return f"Gemba: {one_line(Path(self.project).name)}"


@dataclass(frozen=True)
class Channel:
    name: str
    """What the user is shown. An address may hold a token anywhere, so it is not in this."""
    key: str
    """Changes when its setting does."""
    send: Callable[[Message], None]

    def deliver(self, message: Message) -> None:
        """Send the message, and keep the outcome for `last_failure`."""
        try:
            self.send(message)
        except Exception as error:
            write_atomically(self._record, one_line(masked(explain(error).message), 500).encode())
            raise
        self._record.unlink(missing_ok=True)

    def last_failure(self) -> str:
        """Return why the last delivery failed, or nothing if it did not."""
        return read_text(self._record)

    @property
    def _record(self) -> Path:
        return state_folder("notices") / f"{self.key}.failed"


def channels() -> list[Channel]:
    """List the caller's channels. A desktop counts only where there is one."""
    settings = load_settings().notify
    found = []
    if settings.desktop and (program := _desktop_program()):
        found.append(Channel("the desktop", "desktop", partial(_to_desktop, program)))
    for number, secret in enumerate(settings.urls, 1):
        url = secret.get_secret_value()
        found.append(Channel(f"address {number} of notify.urls", _key(url), partial(_to_url, url)))
    if command := settings.command:
        found.append(Channel("notify.command", _key(command), partial(_to_command, command)))
    return found


def send_test_message(folder: Path) -> None:
    """Try every channel once, side by side. `last_failure` then tells how it went."""
    message = Message("test", str(folder), None, "This is how Gemba will reach you.")
    with ThreadPoolExecutor() as pool:
        for channel in channels():
            pool.submit(channel.deliver, message)


def _desktop_program() -> str | None:
    if sys.platform == "darwin":
        return caller.which("osascript")
    has_desktop = any(map(caller.environment().get, _DESKTOP_VARIABLES))
    return caller.which("notify-send") if has_desktop else None


def _to_desktop(program: str, message: Message) -> None:
    """Use the system's own program. Apprise's need a package that few desktops have."""
    if program.endswith("osascript"):
        script = ["-e", "on run argv", "-e", _APPLESCRIPT, "-e", "end run"]
        _run([program, *script, message.title, message.text])
    else:
        # It reads markup and backslashes in the body.
        body = html.escape(message.text, quote=False).replace("\\", "\\\\")
        _run([program, "--app-name=Gemba", "--", message.title, body])


def _to_url(url: str, message: Message) -> None:
    import apprise

    service = apprise.Apprise()
    if not service.add(url):
        raise GembaError("bad_address", "Apprise cannot read the address.", fix())
    title, body = defused(message.title), defused(message.text)
    if not service.notify(title=title, body=body, body_format=apprise.NotifyFormat.TEXT):
        raise TransientError("not_delivered", "the address did not take the message.", fix())


def _to_command(command: str, message: Message) -> None:
    _run(["sh", "-c", command], json.dumps(asdict(message)) + "\n")


def _run(argv: list[str], stdin: str = "") -> None:
    try:
        done = subprocess.run(
            argv,
            input=stdin.encode(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd=home(),
            env=caller.environment(),
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise GembaError("not_delivered", f"it did not end in {_SECONDS} s.", fix()) from None
    if done.returncode:
        said = one_line(done.stderr.decode(errors="replace"), 300)
        raise GembaError("not_delivered", f"it exited with {done.returncode}. {said}", fix())


def fix() -> str:
    return f"Look at [notify] in {user_config_path()}\nThen try it:  gemba doctor --notify"


def _key(setting: str) -> str:
    return hashlib.sha256(setting.encode()).hexdigest()[:16]
