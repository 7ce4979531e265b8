from tests.support.waiting import wait_for


def await_form(service, run_id):
    """The description of the run's resume form, which is saved just after the run pauses."""

    def saved():
        state = service.run(run_id)["state"]
        keys = state["type"] == "PAUSED" and state["state_details"]["run_input_keyset"]
        query = {"prefix": "paused", "limit": 100}
        found = service.api("POST", f"/flow_runs/{run_id}/input/filter", query)
        values = {each["key"]: each["value"] for each in found}
        return keys and keys["schema"] in values and values.get(keys["description"])

    return wait_for(saved, "the resume form")
