-- The blob in the checkpoint store that lists the branches, tags and stash.
ALTER TABLE checkpoints ADD COLUMN refs TEXT;
