-- A digest of the setup command and its inputs, as of its last success in the worktree.
ALTER TABLE worktrees ADD COLUMN setup_digest TEXT;
