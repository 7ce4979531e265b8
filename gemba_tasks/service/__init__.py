"""The client side of the service. Nothing here imports Prefect."""
