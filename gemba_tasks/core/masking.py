"""Keeping secrets out of errors, Prefect, notices, pull requests and a container's output."""

import os
import re
from collections.abc import Mapping
from typing import Any

from gemba_tasks.core import caller

MASK = b"***"
ECHO = "(part of a prompt)"
_LONG_ECHO = 16
# Shorter lines, such as the braces of a JSON key file, would match ordinary output.
_SHORTEST = 6
_NAME = r"(?:TOKEN(?!S|IZ)|KEY(?!BOARD|MAP|RING)|SECRET|PASSW(?:OR)?D|CREDENTIAL)"
# A token can stand in a web address as the user name, so all of that goes. SSH keeps its user.
_LOGIN = re.compile(r"(?i)(https?://|://(?=[^\s/@:]*:))[^\s]{1,2000}@")
# As `env` and a .env file show one.
_ASSIGNED = re.compile(rf"""({_NAME}\w{{0,40}}=["']?)[^\s"'`]{{{_SHORTEST},}}""")
_KNOWN_SHAPE = re.compile(
    r"\b(?:sk-(?:ant|proj)-|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|npm_(?=[^\W_]{30})|pypi-AgE"
    r"|AKIA(?=[A-Z0-9]{16}))[\w-]{10,}"
)
# Its lines may be those of a patch, or of a JSON string.
_PRIVATE_KEY = re.compile(
    r"(BEGIN [A-Z ]{0,20}PRIVATE KEY-----)(?:(?:\s|\\n){1,80}-?[A-Za-z0-9+/=]{4,})+"
)
_CUT_SHORT = re.compile(rf"[^\s…]{{{_SHORTEST},200}}(?=…)")


def masked(text: str, *more: str | None) -> str:
    """Mask the caller's secret variables, these `more`, logins in addresses and usual tokens."""
    for secret in filter(None, more):
        text = text.replace(secret, "***")
    secrets = secret_values(caller.environment())
    lines = "\n".join(secrets).encode(errors="replace")
    text = Mask(lines).apply_to(text)
    if "…" in text:
        text = _CUT_SHORT.sub(lambda found: _without_start(found[0], secrets), text)
    text = _PRIVATE_KEY.sub(r"\1 ***", text)
    return _KNOWN_SHAPE.sub("***", _ASSIGNED.sub(r"\1***", _LOGIN.sub(r"\1", text)))


def secret_values(variables: Mapping[str, str]) -> list[str]:
    """Return the values of the variables that are named like a secret, and name no file."""
    return [
        value
        for name, value in variables.items()
        if re.search(_NAME, name.upper())
        and len(value) >= _SHORTEST
        and not (value.startswith("/") and os.path.exists(value))
        and not name.startswith("GIT_CONFIG_KEY_")
    ]


def without_echoes(output: str, prompts: list[str]) -> str:
    """Leave out the lines of a terminal that repeat a prompt, however it wrapped or framed them."""
    said = _bare("".join(prompts))
    whole_lines = {_bare(line) for prompt in prompts for line in prompt.splitlines()}
    starts = {line[:_LONG_ECHO] for line in whole_lines if len(line) >= _LONG_ECHO}
    kept: list[str] = []
    for line in output.splitlines():
        bare, continues = _bare(line), kept[-1:] == [ECHO]
        part = bare in said and (continues or len(bare) >= _LONG_ECHO or bare in whole_lines - {""})
        quotes = any(bare[at : at + _LONG_ECHO] in starts for at in range(len(bare)))
        if not (part or quotes):
            kept.append(line)
        elif not continues:
            kept.append(ECHO)
    return "\n".join(kept)


def _bare(text: str) -> str:
    return re.sub(r"\W", "", text)


def _without_start(word: str, secrets: list[str]) -> str:
    """Mask the first part of a secret, where a line was shortened in the middle of one."""
    for at in range(len(word) - _SHORTEST + 1):
        if any(secret.startswith(word[at:]) for secret in secrets):
            return f"{word[:at]}***"
    return word


class Mask:
    """Replaces each line of `secrets`, also where one is split between two chunks."""

    def __init__(self, secrets: bytes) -> None:
        lines = {line.strip() for line in secrets.splitlines() if len(line.strip()) >= _SHORTEST}
        self._values = sorted(lines, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._values)))
        self.held = b""

    def feed(self, chunk: bytes) -> bytes:
        """What is safe to show. An ending that may begin a secret is held back."""
        if not self._values:
            return chunk
        data = self.held + chunk
        starts = range(max(len(data) - len(self._values[0]), 0), len(data))
        cut = next((at for at in starts if self._begins_a_secret(data[at:])), len(data))
        spans = (found.span() for found in self._pattern.finditer(data))
        cut = next((start for start, end in spans if start < cut < end), cut)
        self.held = data[cut:]
        return self._pattern.sub(MASK, data[:cut])

    def release(self) -> bytes:
        held, self.held = self.held, b""
        return held and self._pattern.sub(MASK, held)

    def apply_to(self, value: Any) -> Any:
        """A JSON value with each of its texts masked."""
        if isinstance(value, dict):
            return {name: self.apply_to(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self.apply_to(each) for each in value]
        if isinstance(value, str) and self._values:
            return self._pattern.sub(MASK, value.encode(errors="replace")).decode(errors="replace")
        return value

    def _begins_a_secret(self, ending: bytes) -> bool:
        return any(value.startswith(ending) for value in self._values)
