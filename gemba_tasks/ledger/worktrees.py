"""Worktrees whose setup has run, with the files in each that are no agent's work."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database


def provided_files(project: Project, worktree: Path) -> dict[str, str | None] | None:
    """Return those files with their signatures, or None until the worktree's setup has run."""
    rows = database.query(project, "SELECT provided FROM worktrees WHERE path = ?", str(worktree))
    return json.loads(rows[0]["provided"]) if rows else None


def save_provided(project: Project, worktree: Path, provided: dict[str, str | None]) -> None:
    sql = """INSERT INTO worktrees (path, provided) VALUES (?, ?)
             ON CONFLICT (path) DO UPDATE SET provided = excluded.provided"""
    database.query(project, sql, str(worktree), json.dumps(provided))


def setup_digest(project: Project, worktree: Path) -> str | None:
    """Return the digest of the setup and its inputs, if its last run there succeeded."""
    sql = "SELECT setup_digest FROM worktrees WHERE path = ?"
    rows = database.query(project, sql, str(worktree))
    return rows[0]["setup_digest"] if rows else None


def save_setup_digest(project: Project, worktree: Path, digest: str | None) -> None:
    database.update(project, "worktrees", {"path": str(worktree)}, setup_digest=digest)


def move_paths(project: Project, moved: Callable[[Path], Path]) -> None:
    """Replace each stored path of a checkout. A setup runs again where its folder has moved."""
    columns = {"work": "worktree", "worktrees": "path", "checkpoint_parts": "worktree"}
    with database.transaction(project):
        for table, column in columns.items():
            for (old,) in database.query(project, f"SELECT DISTINCT {column} FROM {table}"):
                path = moved(Path(os.fsdecode(old)))
                if (new := os.fsencode(path) if isinstance(old, bytes) else str(path)) != old:
                    sql = f"UPDATE OR REPLACE {table} SET {column} = ? WHERE {column} = ?"
                    database.query(project, sql, new, old)
                    save_setup_digest(project, path, None)


def forget_setup(project: Project, worktree: Path) -> None:
    database.query(project, "DELETE FROM worktrees WHERE path = ?", str(worktree))
