from tests.checkpoints.conftest import own_home  # noqa: F401
