"""The store for beads that the real `bd` owns. Text goes in `--name=value`, a file or stdin."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from gemba_tasks.beads.contract import BeadStore, changed_since, described
from gemba_tasks.beads.graph import Graph, claim_obstacle
from gemba_tasks.beads.lines import read_lines, updated_at
from gemba_tasks.beads.model import Bead, Draft, write_timestamp
from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, one_line

TIMEOUT_SECONDS = 120
# A database server can change with no trace in `.beads`.
RECHECK_SECONDS = 5
_PASSING = re.compile(
    r"\block(ed)?\b|deadlock|\bbusy\b|unreachable|connection (refused|reset)|circuit breaker"
    r"|(bad|invalid|lost) connection|broken pipe|timeout|timed out|serialization|try again",
    re.IGNORECASE,
)
_FLAGS = {"acceptance_criteria": "acceptance", "issue_type": "type", "defer_until": "defer"}


class BdStore(BeadStore):
    def __init__(self, project: Project) -> None:
        self.project = project
        self.folder = project.beads

    def load(self) -> Graph:
        with self._turn():
            return self._load()

    def stamp(self) -> object:
        touched = []
        for path in (self.folder / "last-touched", self.folder / "issues.jsonl", self._written):
            with suppress(FileNotFoundError):
                touched.append(path.stat().st_mtime_ns)
        return *touched, time.monotonic() // RECHECK_SECONDS

    def create(self, draft: Draft) -> str:
        options = [f"--title={draft.title}", f"--type={draft.issue_type}"]
        options += [f"--priority={draft.priority}", "--silent"]
        options += [f"--labels={_csv(label)}" for label in draft.labels]
        options += [f"--deps={_csv(blocker)}" for blocker in draft.blockers]
        options += [f"--deps={_csv(f'discovered-from:{draft.origin}')}"] if draft.origin else []
        options += [f"--parent={draft.parent}"] if draft.parent else []
        options += ["--body-file=-"] if draft.description else []
        with self._turn():
            return self._write("create", *options, stdin=draft.description).split()[-1].decode()

    def save(self, beads: Sequence[Bead]) -> None:
        """Import the beads. That is one transaction, or in bd 1.3 one for every 250 beads."""
        with self._turn():
            stored = self._load().beads
            # An import only ever adds dependencies, and drops one that would make a cycle.
            gone = [
                (bead.id, edge)
                for bead in beads
                for edge in (stored[bead.id].edges if bead.id in stored else ())
                if edge not in bead.edges
            ]
            with ExitStack() as undo:
                for bead_id, edge in gone:
                    self.unlink(bead_id, edge.target)
                    undo.callback(self.link, bead_id, edge.target, edge.kind)
                self._import(_newer_than(stored.get(bead.id), bead) for bead in beads)
                undo.pop_all()

    def id_prefix(self) -> str:
        with self._turn():
            return str(self._json("config", "get", "issue_prefix")["value"] or "bd")

    def update(self, bead_id: str, **fields: Any) -> None:
        with self._turn():
            had = self._load().get(bead_id).labels
            labels, text = fields.pop("labels", had), fields.pop("description", None)
            options = [f"--{_FLAGS.get(name, name)}={new}" for name, new in fields.items()]
            options += [f"--add-label={_csv(each)}" for each in labels if each not in had]
            options += [f"--remove-label={_csv(each)}" for each in had if each not in labels]
            if text is not None:
                options.append("--body-file=-" if text else "--description=")
            if options:
                self._write("update", *options, "--", bead_id, stdin=text or "")

    def link(self, bead_id: str, other_id: str, kind: str = "blocks") -> None:
        with self._turn():
            self._write("dep", "add", f"--type={kind}", "--", bead_id, other_id)

    def unlink(self, bead_id: str, other_id: str) -> None:
        with self._turn():
            self._write("dep", "remove", "--", bead_id, other_id)

    def claim(self, bead_id: str, actor: str) -> None:
        with self._turn():
            bead = self._load().get(bead_id)
            if obstacle := claim_obstacle(bead, actor):
                raise obstacle
            if bead.assignee or bead.status != "open":
                self._set_state(bead, "in_progress", actor)
                return
            try:
                self._write("update", "--claim", f"--actor={actor}", "--", bead_id)
            except GembaError as error:
                raise (claim_obstacle(self._load().get(bead_id), actor) or error) from None

    def renew_claim(self, bead_id: str, actor: str) -> None:
        """Renew the claim. In bd 1.3 it is a lease of five minutes, which `bd reclaim` ends."""
        # It fails in a bd that has no leases, and once the bead is no longer the actor's.
        with self._turn(), suppress(GembaError):
            self._run("heartbeat", f"--actor={actor}", "--", bead_id)

    def release(self, bead_id: str, actor: str) -> None:
        with self._turn():
            bead = self._load().beads.get(bead_id)
            if bead and bead.assignee == actor:
                self._set_state(bead, "open", "")

    def close(self, bead_id: str, reason: str) -> None:
        with self._turn():
            if self._load().get(bead_id).status != "closed":
                # Without --force, a blocker added while the agent worked would undo its work.
                self._write("close", "--force", f"--reason={reason}", "--", bead_id)

    def reopen(self, bead_id: str, actor: str | None = None) -> None:
        with self._turn():
            self._set_state(
                self._load().get(bead_id), "in_progress" if actor else "open", actor or ""
            )

    def comment(self, bead_id: str, text: str) -> None:
        with self._turn(), self._file(text) as path:
            self._write("comments", "add", "--author=gemba", f"--file={path}", "--", bead_id)

    def snapshot(self) -> bytes:
        with self._turn():
            return self._export()

    def state_changes(self, snapshot: bytes) -> list[tuple[str, str, str]]:
        with self._turn():
            return described(changed_since(self._load_or_none(), snapshot))

    def restore_states(self, snapshot: bytes) -> None:
        with self._turn():
            changed = changed_since(self._load_or_none(), snapshot)
            if gone := [then.fields for now, then in changed if now is None]:
                self._import(gone)
            for now, then in changed:
                if now:
                    self._set_state(now, then.status, then.assignee)

    def health(self) -> tuple[bool, str, str]:
        try:
            return True, f"{count(len(self.load().beads), 'bead')} in bd", ""
        except GembaError as error:
            return False, error.message, error.fix

    def _load(self) -> Graph:
        graph = read_lines(self._export(), "bd export").graph
        if not any(bead.only_bd_can_judge for bead in graph.beads.values()):
            return graph
        ready = {each["id"] for each in self._json("ready", "--limit=0") or ()}
        # A group that is in progress is not listed, but nothing under a blocked one is ready.
        ready |= {above.id for bead_id in ready for above in graph.ancestors(bead_id)}
        return Graph(
            Bead(bead.fields, ready_in_bd=True) if bead.id in ready else bead
            for bead in graph.beads.values()
        )

    def _load_or_none(self) -> Graph:
        """Load the beads. There are none once `git clean -x` has deleted the database."""
        try:
            return self._load()
        except GembaError as error:
            if error.code != "bd_no_database":
                raise
            return Graph()

    def _export(self) -> bytes:
        return self._run("export", "--all")  # A plain export omits gates, which can block.

    def _import(self, records: Iterable[dict[str, Any]]) -> None:
        with self._file("".join(json.dumps(each) + "\n" for each in records)) as path:
            self._write("import", path)

    def _json(self, *args: str) -> Any:
        answer = json.loads(self._run(*args, "--json"))
        return answer.get("data", answer) if isinstance(answer, dict) else answer

    def _set_state(self, bead: Bead, status: str, assignee: str) -> None:
        # Only its holder may reassign a bead that is in progress.
        actor = f"--actor={bead.assignee or assignee or 'gemba'}"
        self._write("update", f"--status={status}", f"--assignee={assignee}", actor, "--", bead.id)

    def _turn(self) -> AbstractContextManager[bool]:
        """Wait for a turn at bd, whose embedded database takes one process at a time."""
        return locked(self.project.state / Lock.BEADS)

    @contextmanager
    def _file(self, text: str) -> Iterator[str]:
        with tempfile.NamedTemporaryFile(dir=self.project.state, suffix=".jsonl") as file:
            file.write(text.encode(errors="replace"))
            file.flush()
            yield file.name

    @property
    def _written(self) -> Path:
        return self.project.state / "beads.written"

    def _write(self, *args: str, stdin: str = "") -> bytes:
        try:
            return self._run(*args, stdin=stdin)
        finally:
            self._written.touch()

    def _run(self, *args: str, stdin: str = "") -> bytes:
        program = caller.which("bd")
        if program is None:
            raise Refused(
                "bd_missing",
                f"bd owns the beads in {self.folder}, and it is not on PATH.",
                "Install Beads:  https://github.com/steveyegge/beads",
            )
        variables = caller.environment() | {"BEADS_DIR": os.fspath(self.folder), "NO_COLOR": "1"}
        for name in ("BEADS_DB", "BD_DB", "BD_JSON", "BD_JSON_ENVELOPE"):
            variables.pop(name, None)
        fix = f"See what bd says:  cd {shlex.quote(str(self.folder.parent))} && bd list"
        try:
            done = subprocess.run(
                [program, *(arg.replace("\0", "") for arg in args)],
                cwd=self.folder.parent,
                env=variables,
                input=stdin.encode(errors="replace"),
                capture_output=True,
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            message = f"bd {args[0]} gave no answer in {TIMEOUT_SECONDS} s."
            raise TransientError("bd_timeout", message, fix) from error
        if done.returncode:
            cause = one_line((done.stderr or done.stdout).decode(errors="replace"), 500)
            if "no beads database found" in cause:
                fix = "See which checkpoint has the beads:  gemba doctor"
                raise GembaError("bd_no_database", f"bd has no database in {self.folder}.", fix)
            kind = TransientError if done.returncode < 0 or _PASSING.search(cause) else GembaError
            raise kind("bd_failed", f"bd {args[0]} failed: {cause}", fix)
        return done.stdout


def _newer_than(stored: Bead | None, bead: Bead) -> dict[str, Any]:
    """Date a record so that bd 1.3 imports it: later than the stored one, in whole seconds."""
    moment = max(int(time.time()), int(updated_at(stored)) + 1 if stored else 0)
    return bead.fields | {"updated_at": write_timestamp(moment)}


def _csv(value: str) -> str:
    """Write a list option as one row of CSV, which is how bd reads it."""
    return '"' + value.replace('"', '""') + '"'
