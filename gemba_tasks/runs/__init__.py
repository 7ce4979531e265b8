"""What code inside a Prefect run needs from Prefect."""
