"""The embedded store: `.beads/issues.jsonl`. A write changes only the lines that it must."""

import json
import re
import stat
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gemba_tasks.beads.contract import BeadStore, changed_since, child_ids, random_id
from gemba_tasks.beads.graph import Graph, claim_obstacle
from gemba_tasks.beads.lines import Lines, read_lines, updated_at
from gemba_tasks.beads.model import Bead, Draft, dependency, write_timestamp
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count

MAX_BYTES = 1024**3
_STATE = ("status", "assignee", "closed_at", "close_reason")


class JsonlStore(BeadStore):
    def __init__(self, project: Project) -> None:
        self.project = project
        self.path = project.beads / "issues.jsonl"

    def load(self) -> Graph:
        return self._lines().graph

    def stamp(self) -> object:
        try:
            found = self.path.stat()
        except FileNotFoundError:
            return None
        return found.st_ino, found.st_size, found.st_ctime_ns

    def create(self, draft: Draft) -> str:
        with self._editing() as edit:
            taken = edit.lines.beads
            if draft.parent:
                bead_id = next(child_ids(draft.parent, taken))
            else:
                bead_id = random_id(self.id_prefix(), taken)
            edges = [(draft.parent, "parent-child"), *((each, "blocks") for each in draft.blockers)]
            edges.append((draft.origin, "discovered-from"))
            fields = {
                "id": bead_id,
                "title": draft.title,
                "description": draft.description or None,
                "status": "open",
                "priority": draft.priority,
                "issue_type": draft.issue_type,
                "created_at": write_timestamp(),
                "updated_at": write_timestamp(),
                "labels": draft.labels or None,
                "dependencies": [dependency(bead_id, to, kind) for to, kind in edges if to] or None,
            }
            edit.append({name: value for name, value in fields.items() if value is not None})
        return bead_id

    def save(self, beads: Sequence[Bead]) -> None:
        with self._editing() as edit:
            for bead in beads:
                edit.put(bead)

    def id_prefix(self) -> str:
        taken = self._lines().beads
        prefixes = Counter(each.rpartition("-")[0] for each in taken if "-" in each)
        own = "-".join(re.findall("[a-z0-9]+", self.project.name.lower())) or "bead"
        return prefixes.most_common(1)[0][0] if prefixes else own

    def update(self, bead_id: str, **fields: Any) -> None:
        with self._editing() as edit:
            changes = {name: None if new in ("", []) else new for name, new in fields.items()}
            edit.update(edit.get(bead_id), **changes)

    def link(self, bead_id: str, other_id: str, kind: str = "blocks") -> None:
        with self._editing() as edit:
            bead, new = edit.get(bead_id), dependency(bead_id, other_id, kind)
            edit.update(bead, dependencies=[*bead.dependencies_but([other_id]), new])

    def unlink(self, bead_id: str, other_id: str) -> None:
        with self._editing() as edit:
            bead = edit.get(bead_id)
            edit.update(bead, dependencies=bead.dependencies_but([other_id]) or None)

    def claim(self, bead_id: str, actor: str) -> None:
        with self._editing() as edit:
            bead = edit.get(bead_id)
            if obstacle := claim_obstacle(bead, actor):
                raise obstacle
            edit.update(bead, status="in_progress", assignee=actor)

    def renew_claim(self, bead_id: str, actor: str) -> None:
        """Do nothing: a claim in the file never expires."""

    def release(self, bead_id: str, actor: str) -> None:
        with self._editing() as edit:
            bead = edit.lines.graph.beads.get(bead_id)
            if bead and bead.assignee == actor:
                edit.reopen(bead, None)

    def close(self, bead_id: str, reason: str) -> None:
        with self._editing() as edit:
            if (bead := edit.get(bead_id)).status != "closed":
                edit.update(bead, status="closed", closed_at=write_timestamp(), close_reason=reason)

    def reopen(self, bead_id: str, actor: str | None = None) -> None:
        with self._editing() as edit:
            edit.reopen(edit.get(bead_id), actor)

    def comment(self, bead_id: str, text: str) -> None:
        with self._editing() as edit:
            bead = edit.get(bead_id)
            earlier = bead.fields.get("comments") or []
            earlier = earlier if isinstance(earlier, list) else [earlier]
            new = {
                "issue_id": bead_id,
                "author": "gemba",
                "text": text,
                "created_at": write_timestamp(),
            }
            edit.update(bead, comments=[*earlier, new])

    def snapshot(self) -> bytes:
        try:
            if self.path.stat().st_size > MAX_BYTES:
                fix = "Move old, closed beads to another file."
                raise Refused("file_too_large", f"{self.path} is larger than 1 GiB.", fix)
            return self.path.read_bytes()
        except FileNotFoundError:
            return b""

    def restore_states(self, snapshot: bytes) -> None:
        with self._editing() as edit:
            for now, then in changed_since(edit.lines.graph, snapshot):
                if now:
                    edit.update(now, **{name: then.fields.get(name) for name in _STATE})
                else:
                    edit.put(then)

    def health(self) -> tuple[bool, str, str]:
        if not self.path.exists():
            return False, "this project has no beads", 'Add one:  gemba beads add "TITLE"'
        try:
            return True, f"{count(len(self.load().beads), 'bead')} in .beads/issues.jsonl", ""
        except GembaError as error:
            return False, error.message, error.fix

    def _lines(self) -> Lines:
        return read_lines(self.snapshot(), str(self.path))

    @contextmanager
    def _editing(self) -> Iterator[_Edit]:
        with locked(self.project.state / Lock.BEADS):
            edit = _Edit(self._lines())
            yield edit
            if edit.raw != edit.lines.raw:
                target = self.path.resolve()  # A link stays a link.
                target.parent.mkdir(exist_ok=True)
                mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o644
                data = edit.lines.bom + b"".join(edit.raw)
                write_atomically(target, data, mode=mode, sync=True)


class _Edit:
    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self.raw = list(lines.raw)

    def get(self, bead_id: str) -> Bead:
        return self.lines.graph.get(bead_id)

    def reopen(self, bead: Bead, actor: str | None) -> None:
        status = "in_progress" if actor else "open"
        self.update(bead, status=status, assignee=actor, closed_at=None, close_reason=None)

    def put(self, bead: Bead) -> None:
        """Add the bead, or replace the line of its id, even if that is a tombstone."""
        if earlier := self.lines.beads.get(bead.id):
            self.update(earlier, **(dict.fromkeys(earlier.fields) | bead.fields))
        else:
            self.append(bead.fields)

    def update(self, bead: Bead, **changes: Any) -> None:
        """Set fields of one bead. None removes a field."""
        if all(bead.fields.get(name) == value for name, value in changes.items()):
            return
        # Later than any other line for this bead, whatever the clock says.
        changes["updated_at"] = write_timestamp(max(time.time(), _last_update(bead) + 0.001))
        fields = {
            name: value
            for name, value in (bead.fields | changes).items()
            if value is not None or name not in changes
        }
        index = self.lines.position[bead.id]
        self.raw[index] = _encode(fields) + _ending(self.raw[index])

    def append(self, fields: dict[str, Any]) -> None:
        ending = _ending(self.raw[0] if self.raw else b"") or b"\n"
        if self.raw and not _ending(self.raw[-1]):
            self.raw[-1] += ending
        self.raw.append(_encode(fields) + ending)


def _last_update(bead: Bead) -> float:
    try:
        return updated_at(bead)
    except ValueError:
        return 0.0


def _ending(line: bytes) -> bytes:
    return line[len(line.rstrip(b"\r\n")) :]


def _encode(fields: dict[str, Any]) -> bytes:
    # Half a surrogate pair, which JSON allows and UTF-8 does not, goes back as its JSON escape.
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")
