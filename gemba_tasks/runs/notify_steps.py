"""The steps of sending notices."""

from typing import Any, cast

from prefect import Task

from gemba_tasks.core import caller
from gemba_tasks.notifications import outbox
from gemba_tasks.notifications.outbox import Delivery
from gemba_tasks.runs.steps import step


@step("collect the notices")
def collect_notices() -> list[Delivery]:
    return outbox.collect()


@step("send the message", task_run_name="send to {delivery.channel.name}")
def send(delivery: Delivery) -> None:
    with caller.acting_for(delivery.variables):
        delivery.channel.deliver(delivery.message)


def send_all(deliveries: list[Delivery]) -> None:
    """Send side by side, so that a dead address delays no other. Raise a failure at the end."""
    futures = [cast(Task[Any, None], send).submit(each) for each in deliveries]
    for future in futures:
        future.wait()
    for future in futures:
        future.result()
