import psutil

from tests.support.waiting import wait_for


def agent_processes(folder, bead, count=1):
    """The agent's own processes below `folder`, oldest first, once there are that many.

    An agent cannot say which they are, since its sandbox numbers them afresh.
    """

    def found():
        running = psutil.process_iter(["cmdline", "cwd", "environ", "create_time"])
        own = [
            each
            for each in running
            if (each.info["environ"] or {}).get("GEMBA_BEAD_ID") == bead
            and (each.info["cwd"] or "").startswith(f"{folder}/")
            and "--json-status-fd" not in str(each.info["cmdline"])  # bwrap, and its shell
        ]
        return len(own) >= count and sorted(own, key=lambda p: (p.info["create_time"], p.pid))

    return wait_for(found, f"{count} processes of {bead}")
