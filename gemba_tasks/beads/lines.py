"""Reading beads from JSON Lines: a project's own file, `bd export`, or a snapshot."""

import codecs
import json
from functools import cached_property, lru_cache

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead, plain_fields, read_timestamp
from gemba_tasks.core.errors import Refused

_CONFLICT_MARKERS = ("<<<<<<<", "=======", ">>>>>>>", "|||||||")


class Lines:
    """The lines as they were written, and the bead that each holds."""

    def __init__(self, data: bytes, source: str) -> None:
        self.source = source
        self.bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        self.raw = data.removeprefix(self.bom).splitlines(keepends=True)
        self.beads: dict[str, Bead] = {}
        self.position: dict[str, int] = {}
        for index, line in enumerate(self.raw):
            try:
                if (bead := _read(line)) and self._supersedes(bead):
                    self.beads[bead.id] = bead
                    self.position[bead.id] = index
            except (ValueError, RecursionError) as error:
                raise self._refusal(index, error) from error

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.beads.values())

    def _supersedes(self, bead: Bead) -> bool:
        """Whether this line wins over one that a merge left. As in bd, the later update does."""
        earlier = self.beads.get(bead.id)
        if earlier is None or earlier.fields == bead.fields:
            return True
        if updated_at(bead) == updated_at(earlier):
            other = self.position[bead.id] + 1
            raise ValueError(f"{bead.id} is also on line {other}, and neither is newer")
        return updated_at(bead) > updated_at(earlier)

    def _refusal(self, index: int, error: Exception) -> Refused:
        cause, fix = str(error), "Correct or remove that line. Each line is one JSON object."
        if isinstance(error, UnicodeDecodeError):
            cause, fix = "the text is not UTF-8", "Save the file as UTF-8."
        elif isinstance(error, RecursionError):
            cause = "the JSON is nested too deeply"
        elif not self.beads and self.raw[index].lstrip().startswith(b"["):
            cause = "this is one JSON array, and not one bead a line"
            fix = "Convert it with:  jq -c '.[]'"
        elif isinstance(error, json.JSONDecodeError):
            cause = f"not valid JSON ({error.msg}, column {error.colno})"
            if error.doc.startswith(_CONFLICT_MARKERS):
                cause = "a merge conflict is unresolved"
                fix = "Delete the marker lines. Of two lines for one bead, the newer one counts."
        return Refused("bad_beads", f"{self.source}, line {index + 1}: {cause}.", fix)


@lru_cache(maxsize=4)
def read_lines(data: bytes, source: str) -> Lines:
    """Parse the file. It is cached, since most steps of a run find the beads unchanged."""
    return Lines(data, source)


def updated_at(bead: Bead) -> float:
    value = bead.fields.get("updated_at")
    return read_timestamp(value, "updated_at") if value else 0.0


def _read(line: bytes) -> Bead | None:
    # Files that were joined end to end have byte order marks in the middle.
    text = line.decode().strip().removeprefix("\ufeff")
    if not text:
        return None
    record = json.loads(text)
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    fields = plain_fields(record)
    return Bead(fields) if fields.get("_type", "issue") == "issue" else None
