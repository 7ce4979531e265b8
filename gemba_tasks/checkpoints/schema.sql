CREATE TABLE checkpoints (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    created_at REAL NOT NULL,
    trigger TEXT NOT NULL,
    label TEXT,
    session_id TEXT,
    scope TEXT NOT NULL,
    beads TEXT,
    skipped TEXT NOT NULL
);

CREATE TABLE checkpoint_parts (
    checkpoint INTEGER NOT NULL,
    worktree BLOB NOT NULL,
    snapshot TEXT NOT NULL,
    head TEXT,
    branch BLOB,
    PRIMARY KEY (checkpoint, worktree)
);

-- A row is planned, then applying, then done or failed.
CREATE TABLE restores (
    nonce TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    expires_at REAL NOT NULL,
    started_at REAL,
    undo_checkpoint TEXT,
    result TEXT,
    plan TEXT NOT NULL
);
