-- The latest run of each epic. `standing` is a `Standing` as JSON, once beads have been started.
CREATE TABLE epics (
    id TEXT PRIMARY KEY,
    title TEXT NOT NULL,
    flow_run_id TEXT NOT NULL,
    flow_run_url TEXT,
    standing TEXT,
    started_at REAL NOT NULL,
    canceled INTEGER NOT NULL DEFAULT 0,
    ended_at REAL
);

-- The dispatch runs that an epic's run has started. One that completes is deleted.
CREATE TABLE epic_children (
    epic TEXT NOT NULL,
    bead TEXT NOT NULL,
    flow_run_id TEXT NOT NULL,
    failure TEXT,
    PRIMARY KEY (epic, bead)
);

-- Ready beads on their way to a session, and those whose dispatch was refused.
CREATE TABLE ready_beads (
    bead TEXT PRIMARY KEY,
    at REAL NOT NULL,
    taken_by TEXT,
    refusal TEXT
);
