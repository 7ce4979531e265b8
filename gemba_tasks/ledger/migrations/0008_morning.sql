-- What the morning's report needs. Columns are described in model_requests.py and failed_starts.py.

CREATE TABLE model_requests (
    session TEXT NOT NULL,
    request TEXT,
    at REAL NOT NULL,
    model TEXT NOT NULL,
    tier TEXT,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    cache_write_1h INTEGER NOT NULL,
    UNIQUE (session, request)
);

CREATE TABLE failed_starts (
    bead TEXT PRIMARY KEY,
    is_epic INTEGER NOT NULL,
    flow_run_id TEXT NOT NULL,
    at REAL NOT NULL,
    cause TEXT NOT NULL
);
