"""Files that are written while a checkpoint reads them."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from gemba_tasks.checkpoints.writer import export
from tests.checkpoints.helpers import take

DATABASE = """
import random, sqlite3, sys, time
db = sqlite3.connect("dev.db")
db.executescript(f"PRAGMA synchronous = OFF; PRAGMA journal_mode = {sys.argv[1]};"
                 "CREATE TABLE t (id INTEGER PRIMARY KEY, pad, k); CREATE INDEX i ON t (k)")
db.executemany("INSERT INTO t VALUES (?, ?, 0)", [(n, bytes(300)) for n in range(10000)])
db.commit()
print(flush=True)
while True:
    rows = [(random.random(), random.randrange(10000)) for _ in range(20)]
    db.executemany("UPDATE t SET k = ? WHERE id = ?", rows)
    db.commit()
    time.sleep(0.005)
"""


@contextmanager
def running(repo, program, *args):
    command = [sys.executable, "-c", program, *args]
    with subprocess.Popen(command, cwd=repo.path, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            yield
        finally:
            writer.kill()


def skipped(checkpoint):
    return {each["path"] for each in checkpoint.skipped}


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_a_busy_database_is_saved_whole_or_listed(repo, tmp_path, journal):
    with running(repo, DATABASE, journal):
        taken = [take(repo, "turn") for _ in range(4)]
    for each in taken:
        export(repo.project, each.parts[0], out := tmp_path / each.id)
        if "dev.db" in skipped(each):
            assert list(out.glob("dev.db*")) == []
        else:
            with closing(sqlite3.connect(out / "dev.db")) as copy:
                assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                assert copy.execute("SELECT count(*) FROM t").fetchone() == (10000,)


def test_a_database_that_is_half_written_is_listed_with_its_journal_until_it_commits(repo):
    with closing(sqlite3.connect(repo.path / "dev.db")) as db:
        db.executescript("PRAGMA cache_size = 1; CREATE TABLE t (pad)")
        db.executemany("INSERT INTO t VALUES (?)", [(bytes(4000),)] * 100)
        assert skipped(take(repo, "turn")) == {"dev.db", "dev.db-journal"}
        db.commit()
        assert skipped(take(repo, "turn")) == set()


def test_a_log_that_only_grows_is_saved_as_far_as_it_had_got(repo, tmp_path):
    repo.write({"log": os.urandom(3 * 2**20)})
    program = "log = open('log', 'ab', 0); print(flush=True)\nwhile True: log.write(b'x')"
    with running(repo, program):
        taken = take(repo)
    export(repo.project, taken.parts[0], tmp_path / "out")
    saved = (tmp_path / "out/log").read_bytes()
    assert len(saved) >= 3 * 2**20 and (repo.path / "log").read_bytes().startswith(saved)
