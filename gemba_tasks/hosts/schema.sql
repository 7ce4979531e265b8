-- Beads that this host has given to a host of the pool. Columns are described in placements.py.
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
