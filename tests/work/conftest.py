from tests.epics.conftest import crew  # noqa: F401
