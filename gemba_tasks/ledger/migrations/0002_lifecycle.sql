-- A session's row becomes three: the claim on its bead, the work, and the run of its agent.
-- Marker files become columns. Columns are described in ledger/sessions.py.

CREATE TABLE claims (
    claim_id TEXT PRIMARY KEY,
    bead TEXT NOT NULL,
    title TEXT NOT NULL,
    epic TEXT,
    ticket TEXT,
    keep INTEGER NOT NULL,
    flow_run_id TEXT,
    flow_run_url TEXT,
    settled INTEGER NOT NULL,
    released INTEGER NOT NULL
);
INSERT INTO claims
SELECT id, bead, title, epic, ticket, keep, flow_run_id, flow_run_url,
       ended_at NOTNULL OR file_exists('sessions/' || id || '/settled'), ended_at NOTNULL
FROM sessions ORDER BY rowid;
-- A bead has at most one claim at a time.
CREATE UNIQUE INDEX held_claims ON claims (bead) WHERE NOT released;
CREATE INDEX claims_by_bead ON claims (bead);
CREATE INDEX claims_by_epic ON claims (epic);
CREATE INDEX claims_by_run ON claims (flow_run_id);

CREATE TABLE work (
    work_id TEXT PRIMARY KEY,
    claim_id TEXT NOT NULL,
    worktree TEXT NOT NULL,
    branch TEXT NOT NULL,
    base TEXT NOT NULL,
    base_commit TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    waived TEXT NOT NULL,
    accepted INTEGER NOT NULL,
    verified_commit TEXT
);
INSERT INTO work
SELECT id, id, worktree, branch, base, base_commit, attempts, waived, finished, NULL
FROM sessions ORDER BY rowid;
CREATE INDEX work_by_claim ON work (claim_id);

CREATE TABLE agent_runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    work_id TEXT NOT NULL,
    role TEXT NOT NULL,
    profile TEXT NOT NULL,
    traits TEXT NOT NULL,
    created_at REAL NOT NULL,
    stage TEXT NOT NULL,
    outcome TEXT,
    ended_at REAL,
    state TEXT NOT NULL,
    phase TEXT NOT NULL,
    state_source TEXT NOT NULL,
    detail TEXT NOT NULL,
    activity TEXT NOT NULL,
    degraded TEXT,
    paused INTEGER NOT NULL,
    frozen INTEGER NOT NULL,
    process TEXT NOT NULL,
    launches INTEGER NOT NULL,
    command TEXT NOT NULL,
    attach_command TEXT NOT NULL,
    pane_id TEXT,
    container_id TEXT,
    exit_status INTEGER,
    notes TEXT NOT NULL,
    start_checkpoint TEXT,
    reported_done INTEGER NOT NULL,
    judge_at REAL,
    nudges INTEGER NOT NULL,
    follow_up TEXT NOT NULL,
    wake_at REAL,
    slots TEXT NOT NULL,
    faults INTEGER NOT NULL,
    tokens_in INTEGER NOT NULL,
    tokens_out INTEGER NOT NULL,
    active_seconds REAL NOT NULL,
    active_since REAL,
    active_boot TEXT
);
INSERT INTO agent_runs
SELECT rowid, id, id, 'author', profile, traits, created_at,
       CASE
           WHEN ended_at NOTNULL THEN 'ended'
           WHEN outcome NOTNULL AND file_exists('sessions/' || id || '/put-away') THEN 'stopped'
           WHEN outcome NOTNULL THEN 'ending'
           WHEN finished AND file_exists('sessions/' || id || '/settled') THEN 'kept'
           WHEN finished THEN 'accepted'
           WHEN launches THEN 'working'
           ELSE 'claimed'
       END,
       outcome, ended_at, state, phase, state_source, detail, activity, degraded, paused,
       ended_at ISNULL AND file_exists('sessions/' || id || '/frozen'),
       process, launches, command, attach_command, pane_id, container_id, exit_status, notes,
       start_checkpoint, done,
       CASE WHEN signals > reviewed AND (process = 'exited' OR 'finished' = (
           SELECT ending FROM turns WHERE session = sessions.id ORDER BY id DESC LIMIT 1
       )) THEN created_at END,
       0, follow_up, wake_at, slots, 0, tokens_in, tokens_out, active_seconds, active_since,
       boot_at(created_at)
FROM sessions;
CREATE INDEX live_runs ON agent_runs (number) WHERE ended_at IS NULL;
CREATE INDEX runs_by_work ON agent_runs (work_id);
CREATE INDEX runs_with_slots ON agent_runs (number) WHERE slots != '[]';

DROP TABLE sessions;
CREATE VIEW sessions AS SELECT * FROM agent_runs JOIN work USING (work_id) JOIN claims USING (claim_id);

ALTER TABLE epics RENAME COLUMN standing TO status;
ALTER TABLE epics ADD COLUMN options TEXT NOT NULL DEFAULT '{}';
ALTER TABLE epics ADD COLUMN paused INTEGER NOT NULL DEFAULT 0;
ALTER TABLE epics ADD COLUMN closing INTEGER NOT NULL DEFAULT 0;
