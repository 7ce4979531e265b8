"""Keeping credentials out of messages, logs, artifacts and pull requests."""

import re

# A token can stand in a web address as the user name, so all of that goes. SSH keeps its user.
_CREDENTIALS = re.compile(r"(?i)(https?://|://(?=[^\s/@:]*:))[^\s]{1,2000}@")


def redacted(text: str, *secrets: str | None) -> str:
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return _CREDENTIALS.sub(r"\1", text)
