"""One worktree at one moment. In the store it is a tree that reaches everything it needs."""

import json
from dataclasses import dataclass, field

from gemba_tasks.checkpoints import trees
from gemba_tasks.checkpoints.objects import Objects
from gemba_tasks.checkpoints.staged import Staged
from gemba_tasks.checkpoints.trees import FILE, FOLDER
from gemba_tasks.ledger import database


@dataclass(frozen=True)
class Snapshot:
    files: str
    staged: dict[str, Staged] = field(default_factory=dict)
    """By the repository's folder: "" for the worktree's own, or a nested one's."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Each path that was not saved, with the reason."""
    gitignores: dict[str, str] = field(default_factory=dict)
    """The blob of each folder's `.gitignore`, even if that is ignored itself."""
    excludes: dict[str, str] = field(default_factory=dict)
    """The blob of each repository's other ignore rules."""
    git_files: dict[str, str] = field(default_factory=dict)
    """The text of each submodule's `.git` file."""
    private: list[str] = field(default_factory=list)
    """Paths that only their owner may read, in folders that others may."""
    read_only: list[str] = field(default_factory=list)
    """Folders that their owner may not write to."""
    any_case: bool = False
    commits: str | None = None
    """A pack of the commits that the restore after this snapshot took off their branch."""

    def save(self, objects: Objects) -> str:
        blobs = [*self.gitignores.values(), *self.excludes.values(), self.commits]
        stages = [tree for staged in self.staged.values() for tree in staged.stages]
        facts = {name: value for name, value in vars(self).items() if name != "files"}
        parts = {
            "files": (FOLDER, self.files),
            "facts": (FILE, objects.add(json.dumps(facts, sort_keys=True).encode())),
            "blobs": (FOLDER, trees.write_tree(objects, {o: (FILE, o) for o in blobs if o})),
            "staged": (FOLDER, trees.write_tree(objects, {o: (FOLDER, o) for o in stages if o})),
        }
        return trees.write_tree(objects, parts)

    @classmethod
    def load(cls, objects: Objects, oid: str) -> Snapshot:
        parts = trees.read_tree(objects, oid)
        facts = json.loads(objects.read(parts["facts"][1]))
        staged = {name: Staged(tuple(s), whole) for name, (s, whole) in facts["staged"].items()}
        return database.build(cls, facts, files=parts["files"][1], staged=staged)
