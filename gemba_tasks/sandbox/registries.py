"""The hosts that installs need: the usual registries, and those of the user's pip, uv and npm."""

import re
import runpy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

# Types of package URL. The clients of the second group use several hosts of one site.
_ONE_HOST = ("npm", "maven", "hex", "pub", "conda")
_WHOLE_SITE = ("cargo", "golang", "gem", "nuget", "composer")
LOOPBACK = ("localhost", "127.0.0.1")
_VARIABLES = re.compile(
    r"(PIP|UV)_.*(INDEX|INDEX_URL|FIND_LINKS)|(NPM_CONFIG|YARN|COREPACK)_.*REGISTRY.*|GOPROXY",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"https?://[^\s\"',|]+")
_YARN_TARBALL = re.compile(r'(?m)^  resolved "(https://[^/"]+)/[^"]+/-/')


@cache
def usual_hosts() -> tuple[str, ...]:
    """List the public registries' hosts, as pip and the package URL library know them."""
    # It is run by itself, since importing any of pip's own modules changes how Python logs.
    pypi = runpy.run_path(str(files("pip") / "_internal/models/index.py"))["PyPI"]
    hosts = [pypi.netloc, pypi.file_storage_domain, *map(_host_of, _ONE_HOST)]
    hosts.append(_host_of("conda", channel="conda-forge"))
    for kind in _WHOLE_SITE:
        site = ".".join(_host_of(kind).split(".")[-2:])
        hosts += [site, f"*.{site}"]
    return tuple(hosts)


def yarn_defaults(root: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Send Yarn 2 and later to npm's registry, which its own mirrors, unless the user chose one."""
    if any("npmRegistryServer" in line for line in _settings(root, variables)):
        return {}
    return {"YARN_NPM_REGISTRY_SERVER": f"https://{_host_of('npm')}"}


def registry_hosts(root: Path, variables: Mapping[str, str]) -> list[str]:
    """List the hosts. One on this machine comes with its port, since only that port is opened."""
    texts = [value for name, value in variables.items() if _VARIABLES.fullmatch(name)]
    texts += _settings(root, variables)
    with suppress(OSError):  # Yarn 1 fetches each package from where its lock file says.
        texts += sorted({*_YARN_TARBALL.findall((root / "yarn.lock").read_text(errors="replace"))})
    hosts = list(usual_hosts())
    for address in _ADDRESS.findall("\n".join(texts)):
        with suppress(ValueError):
            parts = urlsplit(address)
            if parts.hostname and re.fullmatch(r"[\w.-]+", parts.hostname):
                port = f":{parts.port or 80}" if parts.hostname in LOOPBACK else ""
                hosts.append(parts.hostname + port)
    return hosts


def _host_of(kind: str, channel: str = "main") -> str:
    from packageurl.contrib.purl2url import get_download_url, get_repo_url

    # Any package will do. Only conda reads the qualifiers.
    package = f"pkg:{kind}/group/name@1?channel={channel}&subdir=noarch&build=0&type=conda"
    return str(urlsplit(get_download_url(package) or get_repo_url(package)).netloc)


def _settings(root: Path, variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the lines of the installers' settings, less the comments."""
    for path in _settings_files(root, variables):
        with suppress(OSError):
            yield from re.findall(r"(?m)^(?!\s*[#;]).+", path.read_text(errors="replace"))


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
