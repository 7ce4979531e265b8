"""Having the system start the service at login, so that the schedule outlives a reboot."""

import hashlib
import os
import plistlib
import subprocess
import sys
from pathlib import Path

from gemba_tasks.core import caller
from gemba_tasks.core.home import home
from gemba_tasks.service.endpoint import service_file
from gemba_tasks.service.lifecycle import SERVE

# Only these are written down, so no key or token ends up in the unit.
_CARRIED = ("PATH", "LANG", "TZ", "XDG_CONFIG_HOME", "DOCKER_HOST")
_UNIT = """\
[Unit]
Description=Gemba

[Service]
ExecStart={command}
{variables}
Restart=on-failure
RestartSec=30
# Agents run in a tmux server that must outlive the service.
KillMode=process

[Install]
WantedBy=default.target
"""


def install_service() -> dict[str, object]:
    """Write the unit and enable it. If that cannot be done here, `enable` says how."""
    variables = {name: os.environ[name] for name in _CARRIED if name in os.environ}
    variables["GEMBA_HOME"] = str(home())
    name = f"gemba-{hashlib.sha256(os.fsencode(home())).hexdigest()[:8]}"
    describe = _launchd if sys.platform == "darwin" else _systemd
    path, content, enable = describe(name, variables)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    enabled = (
        bool(caller.which(enable[0])) and not subprocess.run(enable, capture_output=True).returncode
    )
    return {"path": str(path), "enabled": enabled, "enable": enable}


def _systemd(name: str, variables: dict[str, str]) -> tuple[Path, bytes, list[str]]:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"
    unit = _UNIT.format(
        command=" ".join(_quoted(word).replace("$", "$$") for word in SERVE),
        variables="\n".join(f"Environment={_quoted(f'{k}={v}')}" for k, v in variables.items()),
    )
    enable = ["systemctl", "--user", "enable", f"{name}.service"]
    return folder / f"{name}.service", os.fsencode(unit), enable


def _launchd(name: str, variables: dict[str, str]) -> tuple[Path, bytes, list[str]]:
    path = Path.home() / "Library/LaunchAgents" / f"{name}.plist"
    agent = {
        "Label": name,
        "ProgramArguments": SERVE,
        "EnvironmentVariables": variables,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "AbandonProcessGroup": True,
        "StandardErrorPath": str(service_file("service.log")),
    }
    return path, plistlib.dumps(agent), ["launchctl", "bootstrap", f"gui/{os.getuid()}", str(path)]


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped.replace("%", "%%")}"'
