-- Columns are described in model.py.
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
