"""A database of bd's that `git clean -fdx` has removed."""

from gemba_tasks.beads.stores import open_store
from gemba_tasks.checkpoints.capture import checkpoint_project
from gemba_tasks.checkpoints.writer import SAVED_BEADS
from gemba_tasks.rollback.recovery import vanished
from tests.checkpoints.helpers import restore


def test_a_project_restore_brings_its_beads_back(new_bd_repo, tmp_path):
    repo, beads = new_bd_repo, open_store(new_bd_repo.project)
    repo.git("add", ".beads/metadata.json")
    repo.commit({".beads/.gitignore": "embeddeddolt/\n"})
    done, waiting = beads.add("Done").id, beads.add("Waiting").id
    beads.close(done, "It is.")
    before = checkpoint_project(repo.project, trigger="manual")
    repo.git("clean", "-fdxq")
    assert vanished(repo.project)[0].endswith(f"gemba rollback {before.id} --project")
    repo.gemba("checkpoint", "export", before.id, tmp_path / "out")
    assert "Waiting" in (tmp_path / "out" / SAVED_BEADS).read_text()
    assert restore(repo, before, whole_project=True)["counts"]["beads"] == 2
    statuses = {bead.id: bead.status for bead in beads.load().beads.values()}
    assert (statuses, vanished(repo.project)) == ({done: "closed", waiting: "open"}, [])
