from prefect import flow

from gemba_tasks.runs.notify_steps import collect_notices, send_all
from gemba_tasks.runs.replies import with_request_context


@flow(flow_run_name="notify")
@with_request_context
def notify() -> int:
    """Send the notices that wait, as one message for each project."""
    deliveries = collect_notices()
    send_all(deliveries)
    return len(deliveries)
