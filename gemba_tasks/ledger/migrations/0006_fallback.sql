-- A session can pass from one agent to the next. Columns are described in ledger/sessions.py.
ALTER TABLE agent_runs ADD COLUMN leaving TEXT NOT NULL DEFAULT '';
ALTER TABLE agent_runs ADD COLUMN given_up INTEGER NOT NULL DEFAULT 0;
ALTER TABLE agent_runs ADD COLUMN earlier TEXT NOT NULL DEFAULT '[]';
