"""Keeping secrets out of what a container prints."""

import re
from typing import Any

MASK = b"***"
# Shorter lines, such as the braces of a JSON key file, would match ordinary output.
_SHORTEST = 6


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
