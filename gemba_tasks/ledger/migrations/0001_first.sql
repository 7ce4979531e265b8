-- Format 1. Each table is described in the module of gemba_tasks/ledger that owns it.

CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    who TEXT NOT NULL,
    action TEXT NOT NULL,
    asked TEXT NOT NULL,
    resolved TEXT NOT NULL,
    outcome TEXT NOT NULL
);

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

-- The latest run of each epic. `standing` is an `EpicStatus` as JSON, once beads have been started.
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

-- Beads that this host has given to a host of the pool.
CREATE TABLE placements (
    ticket TEXT PRIMARY KEY,
    epic TEXT NOT NULL,
    bead TEXT NOT NULL,
    host TEXT NOT NULL,
    lease_seconds REAL NOT NULL,
    placed_at REAL NOT NULL,
    flow_run_id TEXT,
    root TEXT,
    session TEXT,
    ending TEXT,
    receipt TEXT NOT NULL DEFAULT '{}'
);
CREATE INDEX placements_by_epic ON placements (epic);
CREATE INDEX placements_by_bead ON placements (bead);

-- Restores that were planned on another host, which must also carry them out.
CREATE TABLE plans_elsewhere (nonce TEXT PRIMARY KEY, ticket TEXT NOT NULL);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    bead TEXT NOT NULL,
    title TEXT NOT NULL,
    epic TEXT,
    ticket TEXT,
    profile TEXT NOT NULL,
    traits TEXT NOT NULL,
    worktree TEXT NOT NULL,
    branch TEXT NOT NULL,
    base TEXT NOT NULL,
    base_commit TEXT NOT NULL,
    keep INTEGER NOT NULL,
    flow_run_id TEXT,
    flow_run_url TEXT,
    created_at REAL NOT NULL,
    ended_at REAL,
    state TEXT NOT NULL DEFAULT 'initializing',
    phase TEXT NOT NULL DEFAULT 'initializing',
    state_source TEXT NOT NULL DEFAULT 'backend',
    detail TEXT NOT NULL DEFAULT '',
    activity TEXT NOT NULL DEFAULT '',
    degraded TEXT,
    paused INTEGER NOT NULL DEFAULT 0,
    process TEXT NOT NULL DEFAULT 'none',
    launches INTEGER NOT NULL DEFAULT 0,
    command TEXT NOT NULL DEFAULT '[]',
    attach_command TEXT NOT NULL DEFAULT '[]',
    pane_id TEXT,
    container_id TEXT,
    exit_status INTEGER,
    notes TEXT NOT NULL DEFAULT '{}',
    start_checkpoint TEXT,
    signals INTEGER NOT NULL DEFAULT 0,
    reviewed INTEGER NOT NULL DEFAULT 0,
    done INTEGER NOT NULL DEFAULT 0,
    waived TEXT NOT NULL DEFAULT '[]',
    follow_up TEXT NOT NULL DEFAULT '',
    wake_at REAL,
    finished INTEGER NOT NULL DEFAULT 0,
    outcome TEXT,
    slots TEXT NOT NULL DEFAULT '[]',
    tokens_in INTEGER NOT NULL DEFAULT 0,
    tokens_out INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,
    active_seconds REAL NOT NULL DEFAULT 0,
    active_since REAL
);
-- The claim: a bead has at most one live session.
CREATE UNIQUE INDEX live_sessions ON sessions (bead) WHERE ended_at IS NULL;
CREATE INDEX sessions_by_bead ON sessions (bead);
CREATE INDEX sessions_by_epic ON sessions (epic);
CREATE INDEX sessions_by_run ON sessions (flow_run_id);
CREATE INDEX sessions_with_slots ON sessions (id) WHERE slots != '[]';

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    at REAL NOT NULL,
    kind TEXT NOT NULL,
    source TEXT NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX events_by_session ON events (session);

-- Reports already applied, until their files are gone.
CREATE TABLE consumed_reports (session TEXT NOT NULL, key TEXT NOT NULL, PRIMARY KEY (session, key));

CREATE TABLE turns (
    id INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    number INTEGER NOT NULL,
    prompt TEXT NOT NULL,
    reply TEXT NOT NULL DEFAULT '',
    ending TEXT,
    started_at REAL NOT NULL,
    ended_at REAL,
    checkpoint TEXT,
    checkpoint_due INTEGER NOT NULL DEFAULT 0,
    notes TEXT NOT NULL DEFAULT '{}',
    taken_back INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX turns_by_session ON turns (session);

CREATE TABLE escalations (
    id TEXT PRIMARY KEY,
    session TEXT NOT NULL,
    bead TEXT NOT NULL,
    kind TEXT NOT NULL,
    urgency TEXT NOT NULL,
    source TEXT NOT NULL,
    prompt TEXT NOT NULL,
    answers TEXT NOT NULL,
    choices TEXT NOT NULL,
    request TEXT,
    data TEXT NOT NULL,
    opened_at REAL NOT NULL,
    deferred INTEGER NOT NULL DEFAULT 0,
    announced INTEGER NOT NULL DEFAULT 0,
    closed_at REAL,
    resolution TEXT
);
CREATE INDEX escalations_by_session ON escalations (session);
CREATE INDEX open_escalations ON escalations (opened_at) WHERE closed_at IS NULL;

CREATE TABLE evidence (
    id INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    kind TEXT NOT NULL,
    source TEXT NOT NULL,
    ref TEXT NOT NULL,
    summary TEXT NOT NULL,
    detail TEXT NOT NULL,
    captured_at REAL NOT NULL,
    UNIQUE (session, kind, ref)
);

-- Each row is one more allowance of a measure, given by the operator to a bead or an epic.
CREATE TABLE grants (scope TEXT NOT NULL, measure TEXT NOT NULL, at REAL NOT NULL);

-- Worktrees whose setup has run. `provided` lists the files in them that are no agent's work.
CREATE TABLE worktrees (path TEXT PRIMARY KEY, provided TEXT NOT NULL);

CREATE TABLE walks (
    id INTEGER PRIMARY KEY,
    since REAL NOT NULL,
    started_at REAL NOT NULL,
    ended_at REAL
);
CREATE UNIQUE INDEX open_walk ON walks ((ended_at IS NULL)) WHERE ended_at IS NULL;

CREATE TABLE walk_items (
    walk INTEGER NOT NULL,
    number INTEGER NOT NULL,
    key TEXT NOT NULL,
    kind TEXT NOT NULL,
    bead TEXT NOT NULL,
    title TEXT NOT NULL,
    detail TEXT NOT NULL,
    at REAL NOT NULL,
    escalation TEXT,
    decision TEXT,
    note TEXT NOT NULL DEFAULT '',
    outcome TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (walk, number)
);
CREATE INDEX walk_items_by_bead ON walk_items (bead);
