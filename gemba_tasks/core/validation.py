"""Turning pydantic's errors into lines that name the key and the fix."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator


class Table(BaseModel):
    """A TOML table. Keys may be in any letter case, with dashes or underscores."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _plain_keys(cls, table: Any) -> Any:
        return plain_keys(table) if isinstance(table, dict) else table


def plain_keys(table: dict[str, Any]) -> dict[str, Any]:
    plain = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(plain) < len(table):
        raise ValueError(f"a key is given twice, in two spellings, among {', '.join(table)}")
    return plain


def checked_domain(domain: str) -> str:
    """Return one of `sandbox.domains` in lower case, or raise `ValueError`."""
    if not re.fullmatch(r"\*|(\*\.)?[a-z0-9][\w.-]*(:[0-9]{1,5})?", domain.lower(), re.ASCII):
        raise ValueError(f'"{domain}" is no host; write example.com, *.example.com or localhost:80')
    return domain.lower()


def problems(
    error: ValidationError, model: type, mistaken: Mapping[str, str] | None = None
) -> list[str]:
    """Word each fault that pydantic found, a line for each.

    `model` is a pydantic model or a dataclass. `mistaken` maps wrong keys to right ones.
    """
    lines = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            known = _keys_at(model, problem["loc"][:-1])
            close = difflib.get_close_matches((mistaken or {}).get(key, key).split(".")[-1], known)
            advice = f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}"
            lines.append(f"{key}: unknown key; {advice}")
        elif problem["type"] == "missing":
            lines.append(f"{key}: missing; add it")
        else:
            message = problem["msg"].removeprefix("Value error, ")
            lines.append(f"{key}: {message}" if key else message)
    return lines


def _keys_at(model: type, location: Iterable[int | str]) -> list[str]:
    for step in location:
        if kind := model.__annotations__.get(str(step)):
            model = (get_args(kind) or [kind])[0]
    return [key for key in model.__annotations__ if not key.startswith("_")]
