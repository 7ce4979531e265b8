from tests.work.conftest import shop  # noqa: F401
