"""The hosts that installs need: the usual registries, and those of the user's pip, uv and npm."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

USUAL_HOSTS: tuple[str, ...] = ()
LOOPBACK = ("localhost", "127.0.0.1")
_VARIABLES = re.compile(
    r"(PIP|UV)_.*(INDEX|INDEX_URL|FIND_LINKS)|(NPM_CONFIG|YARN|COREPACK)_.*REGISTRY.*|GOPROXY",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"https?://[^\s\"',|]+")


def registry_hosts(root: Path, variables: Mapping[str, str]) -> list[str]:
    """List the hosts. One on this machine comes with its port, since only that port is opened."""
    texts = [value for name, value in variables.items() if _VARIABLES.fullmatch(name)]
    for path in _settings_files(root, variables):
        with suppress(OSError):
            texts += re.findall(r"(?m)^(?!\s*[#;]).+", path.read_text(errors="replace"))
    hosts = list(USUAL_HOSTS)
    for address in _ADDRESS.findall("\n".join(texts)):
        with suppress(ValueError):
            parts = urlsplit(address)
            if parts.hostname and re.fullmatch(r"[\w.-]+", parts.hostname):
                port = f":{parts.port or 80}" if parts.hostname in LOOPBACK else ""
                hosts.append(parts.hostname + port)
    return hosts


def _settings_files(root: Path, variables: Mapping[str, str]) -> Iterator[Path]:
    """Yield the files of settings. The project's are the main checkout's, which no agent edits."""
    home = Path(variables.get("HOME") or Path.home())
    for name in ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "NPM_CONFIG_USERCONFIG"):
        if chosen := variables.get(name) or variables.get(name.lower()):
            yield Path(chosen)
    config = Path(variables.get("XDG_CONFIG_HOME") or home / ".config")
    for folder in (config, home / "Library/Application Support", Path("/etc/xdg"), Path("/etc")):
        yield from (folder / "pip/pip.conf", folder / "uv/uv.toml")
    yield from (Path("/etc/pip.conf"), home / ".pip/pip.conf", root / "uv.toml")
    for folder in (home, root):
        yield from (folder / name for name in (".npmrc", ".yarnrc", ".yarnrc.yml"))
