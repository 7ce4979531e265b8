"""All that touches Prefect: the steps of the flows, and what their runs show."""
