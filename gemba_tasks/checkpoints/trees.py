"""Git trees, read and edited without an index, so the cost follows the change."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gemba_tasks.checkpoints.objects import Objects

FOLDER, FILE, EXECUTABLE, SYMLINK, SUBMODULE = "40000", "100644", "100755", "120000", "160000"

Entry = tuple[str, str]
"""A mode and an object's name."""


class Difference(NamedTuple):
    path: str
    before: Entry | None
    after: Entry | None

    @property
    def is_folder(self) -> bool:
        return _is_folder(self.before) or _is_folder(self.after)

    @property
    def action(self) -> str:
        return "delete" if not self.after else "modify" if self.before else "create"


def read_tree(objects: Objects, oid: str | None) -> dict[str, Entry]:
    if not oid:
        return {}
    data, entries, start, width = objects.read(oid), {}, 0, len(oid) // 2
    while start < len(data):
        end = data.index(0, start)
        mode, _, name = os.fsdecode(data[start:end]).partition(" ")
        start = end + 1 + width
        entries[name] = (mode, data[end + 1 : start].hex())
    return entries


def write_tree(objects: Objects, entries: Mapping[str, Entry]) -> str:
    # Git sorts a folder as if its name ended in a slash.
    rows = sorted(
        (os.fsencode(name + "/" if mode == FOLDER else name), mode.encode(), bytes.fromhex(oid))
        for name, (mode, oid) in entries.items()
    )
    lines = (b"%b %b\0%b" % (mode, name.rstrip(b"/"), oid) for name, mode, oid in rows)
    return objects.add(b"".join(lines), "tree")


def edit_tree(objects: Objects, oid: str | None, edits: Mapping[str, Entry | None]) -> str | None:
    """Return the tree with each path set, or removed by None. Emptied folders are dropped."""
    if not edits:
        return oid
    entries = read_tree(objects, oid)
    deeper: dict[str, dict[str, Entry | None]] = defaultdict(dict)
    for path, entry in edits.items():
        name, _, rest = path.partition("/")
        if rest:
            deeper[name][rest] = entry
        elif entry:
            entries[name] = entry
        else:
            entries.pop(name, None)
    for name, inner in deeper.items():
        old = subtree(entries.get(name))
        if new := edit_tree(objects, old, inner):
            entries[name] = (FOLDER, new)
        elif old:
            del entries[name]
    return write_tree(objects, entries) if entries else None


def differences(
    objects: Objects, before: str | None, after: str | None, prefix: str = ""
) -> Iterator[Difference]:
    """Yield what differs. A file that became a folder is a deletion and a creation."""
    if before == after:
        return
    olds, news = read_tree(objects, before), read_tree(objects, after)
    for name in sorted({name for name, _ in olds.items() ^ news.items()}):
        path, old, new = prefix + name, olds.get(name), news.get(name)
        if _is_folder(old) != _is_folder(new):
            if old:
                yield Difference(path, old, None)
            if new:
                yield Difference(path, None, new)
        elif not _is_folder(old):
            yield Difference(path, old, new)
        yield from differences(objects, subtree(old), subtree(new), path + "/")


def file_differences(objects: Objects, before: str | None, after: str | None) -> list[Difference]:
    return [each for each in differences(objects, before, after) if not each.is_folder]


def files_of(objects: Objects, oid: str | None) -> dict[str, Entry]:
    return {path: entry for path, _, entry in file_differences(objects, None, oid) if entry}


class Lookup:
    """Finds paths in one tree, reading each folder once."""

    def __init__(self, objects: Objects, oid: str | None) -> None:
        self._objects = objects
        self._folders = {"": read_tree(objects, oid)}

    def get(self, path: str) -> Entry | None:
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = read_tree(self._objects, subtree(self.get(folder)))
        return self._folders[folder].get(name)

    def file(self, path: str) -> Entry | None:
        return None if _is_folder(entry := self.get(path)) else entry


def subtree(entry: Entry | None) -> str | None:
    return entry[1] if entry and entry[0] == FOLDER else None


def ancestors(path: str) -> Iterator[str]:
    """Yield the folders above `path`, nearest first, ending with the root, ""."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def is_under(path: str, prefixes: set[str] | Mapping[str, object]) -> bool:
    return path in prefixes or any(folder in prefixes for folder in ancestors(path))


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry[0] == FOLDER
